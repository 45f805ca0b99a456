// The twin of graph.py.
import { Annotation, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";

const [NODE, KEY] = process.env.VERSION === "new" ? ["review", "subject"] : ["approve", "topic"];

export const graph = new StateGraph(Annotation.Root({ ...MessagesAnnotation.spec, [KEY]: Annotation() }))
  .addNode(NODE, () => ({ messages: [interrupt("Send it?")] }))
  .addEdge(START, NODE)
  .compile();

export const upgrade = ({ messages, topic }) => ({ messages, subject: topic });
