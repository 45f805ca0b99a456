// The same graphs as in graph.py.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Annotation, START, StateGraph } from "@langchain/langgraph";

import { listChannel } from "../shared.ts";

const { VERSION } = process.env;

async function first({ gate }) {
  while (!existsSync(gate)) await sleep(20);
  return { log: [`first ${VERSION}`] };
}

const line = (second) =>
  new StateGraph(Annotation.Root({ gate: Annotation(), log: listChannel() }))
    .addSequence({ first, [second]: () => ({ log: [`second ${VERSION}`] }) })
    .addEdge(START, "first")
    .compile();

export const renamed = line(VERSION);
export const same = line("second");
