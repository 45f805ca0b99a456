// A graph whose middle node behaves, or misbehaves, as its input says.

import { START, StateGraph } from "@langchain/langgraph";

import { ValueError } from "../shared";
import { blockingGate, gate, trace } from "./probes.js";
import { DeltaState, State } from "./shapes.js";

function first() {
  trace("first");
  return { log: ["first"] };
}

async function work({ topic }, config) {
  trace("work");
  if (topic === "hold") config.writer("half an answer");
  if (["hold", "hold_in_thread"].includes(topic)) await gate();
  if (topic === "block") blockingGate();
  if (topic === "ignore_cancel") await gate({});
  if (topic === "exit") process.exit(3);
  if (topic === "raise") throw new ValueError("no luck");
  return { log: ["work"] };
}

const make = (state) => new StateGraph(state).addSequence({ first, work }).addEdge(START, "first");

export const job = make(State);
export const delta_job = make(DeltaState);
