import { Annotation, START, StateGraph } from "@langchain/langgraph";

const result: string = "cts";

export const graph = new StateGraph(Annotation.Root({ result: Annotation }))
  .addNode("only", () => ({ result }))
  .addEdge(START, "only");
