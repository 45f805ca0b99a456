import { Annotation, START, StateGraph } from "@langchain/langgraph";

const State = Annotation.Root({ code: Annotation, result: Annotation });

export const single = (node) => new StateGraph(State).addNode("only", node).addEdge(START, "only");
export const giving = (result) => single(() => ({ result }));
