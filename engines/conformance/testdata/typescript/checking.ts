// A graph in two versions. ../python/checking.py has the same one, and says what changes.

import * as library from "@langchain/langgraph";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { z } from "zod";

// The oldest libraries have no untracked channel.
const { UntrackedValueChannel } = library;
const Old = Annotation.Root({
  euros: Annotation(),
  __memo: Annotation(),
  ...(UntrackedValueChannel && { scratch: new UntrackedValueChannel() }),
});
const New = z.object({ euros: z.number(), cents: z.number(), note: z.string().optional() });

const payment = (state, ask: string) =>
  new StateGraph(state)
    .addNode(ask, () => void interrupt("pay?"))
    .addNode("pay", () => ({}))
    .addEdge(START, ask)
    .addEdge(ask, "pay");

export const payment1 = payment(Old, "approve")
  .addNode("tidy", () => ({}), { defer: true })
  .addEdge("pay", "tidy");
export const payment2 = payment(New, "review");
