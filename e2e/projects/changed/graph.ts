// The same graph as in graph.py.

import { interrupt, ReducedValue, START, StateGraph, StateSchema } from "@langchain/langgraph";
import { z } from "zod";

const DEPLOYED = false as boolean;

const list = () =>
  new ReducedValue(z.array(z.string()).default([]), { reducer: (old, added) => [...old, ...added.map(String)] });

const changed: object = DEPLOYED ? { notes: list(), region: z.string() } : { notes: z.string() };

export const graph = new StateGraph(new StateSchema({ log: list(), ...changed }))
  .addNode("ask", (state) => ({ log: [`${interrupt("first?")} ${interrupt("second?")} ${state.region}`] }))
  .addNode("side", () => ({ log: ["side"], notes: DEPLOYED ? ["new"] : "old" }))
  .addEdge(START, "ask")
  .addEdge(START, "side")
  .compile();
