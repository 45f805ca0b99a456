package engines

import "errors"

// DrainedError is the class of the Exception for a run that its own code stopped between two steps,
// with RunControl. Its checkpoints are complete, so another attempt can go on from them.
const DrainedError = "GraphDrained"

// ErrHandedOver is the result of an attempt that stopped between two steps because its request's HandOver was closed.
var ErrHandedOver = errors.New("the run stopped between two steps")
