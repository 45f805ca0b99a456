// The graph `approval` of graphs.py, and its upgrades.
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { z } from "zod";

const NEW = process.env.VERSION === "new";
const State = Annotation.Root({ [NEW ? "subject" : "topic"]: Annotation() });
const Context = z.object({ limit: (NEW ? z.number() : z.string()).optional() });

export async function approval(config) {
  await config.store.get(["notes"], "kept");
  await config.store.put(["notes"], process.env.VERSION, {});
  const name = NEW ? "approve_order" : "approve";
  return new StateGraph(State, Context)
    .addNode(name, () => void interrupt("Approve?"))
    .addEdge(START, name)
    .compile();
}

export const upgrade = (values) => ("topic" in values ? { subject: values.topic } : values);

export function failing() {
  throw new RangeError("not this one");
}
