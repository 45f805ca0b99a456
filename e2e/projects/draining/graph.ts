// The graph of graph.py.
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { listChannel } from "../shared";

const step = (name, drains) => [
  name,
  (_, config) => {
    if (drains) config.control.requestDrain("a test");
    return { log: [`${name}${config.metadata.run_attempt}`] };
  },
];

export const graph = new StateGraph(Annotation.Root({ log: listChannel() }))
  .addSequence([step("a", true), step("b", true), step("c", false), step("d", false)])
  .addEdge(START, "a")
  .compile();
