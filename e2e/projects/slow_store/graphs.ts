// The twin of graphs.py.

import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Annotation, START, StateGraph } from "@langchain/langgraph";

const State = Annotation.Root({ key: Annotation, text: Annotation, in_background: Annotation, fails: Annotation });

export async function embed(texts) {
  for (const gate of texts.filter((text) => text.startsWith("/"))) {
    writeFileSync(`${gate}.reached`, "");
    while (!existsSync(gate)) await sleep(20);
  }
  return texts.map(() => [1]);
}

function remembering(storeOf) {
  async function remember(state, config) {
    if (state.fails) throw new Error("as asked");
    const put = storeOf(config).put(["notes"], state.key, { text: state.text });
    await (state.in_background ? sleep(100) : put);
    return {};
  }
  return new StateGraph(State).addNode("remember", remember).addEdge(START, "remember").compile();
}

export const plain = remembering((config) => config.store);
const made = {};

export function cached(config, { accessContext, store }) {
  if (accessContext !== "threads.create_run") return plain;
  return (made[config.configurable.thread_id] ??= remembering(() => store));
}
