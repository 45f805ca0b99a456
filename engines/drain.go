package engines

// DrainedError is the class of the Exception for a run that its own code stopped between two steps,
// with RunControl. Its checkpoints are complete, so another attempt can go on from them.
const DrainedError = "GraphDrained"
