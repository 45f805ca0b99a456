// A graph that makes runs of itself and waits for them, in each of the ways that a project can. See family.py.

import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { RemoteGraph } from "@langchain/langgraph/remote";
import { Client } from "@langchain/langgraph-sdk";

const client = new Client();
const keys = ["below", "width", "way", "gate", "leaf_gate", "graph", "url", "thread", "run", "size"];
const State = Annotation.Root(Object.fromEntries(keys.map((key) => [key, Annotation()])));

async function passGate(name, { configurable, signal }) {
  if (!name) return;
  const path = `${process.env.PROBE_DIR}/${name}`;
  writeFileSync(`${path}.at.${configurable.run_id}`, "");
  while (!existsSync(path)) await sleep(20, undefined, { signal });
}

async function child({ below, width, way = "wait", url, leaf_gate, graph = "family", thread = null, run }) {
  const input = { below: below - 1, width, way, url, leaf_gate };
  switch (way) {
    case "wait":
      return client.runs.wait(thread, graph, { input });
    case "poll": {
      const { thread_id } = await client.threads.create();
      const { run_id } = await client.runs.create(thread_id, graph, { input });
      while ((await client.runs.get(thread_id, run_id)).status !== "success") await sleep(20);
      return (await client.threads.get(thread_id)).values;
    }
    case "join":
      return client.runs.join(thread, run);
    case "url":
      return new Client({ apiUrl: url, apiKey: null }).runs.wait(null, graph, { input });
    case "remote": {
      const { thread_id } = await client.threads.create();
      return new RemoteGraph({ graphId: graph, url }).invoke(input, { configurable: { thread_id } });
    }
  }
}

async function work(state, config) {
  await passGate(state.gate, config);
  if (!state.below) {
    await passGate(state.leaf_gate, config);
    return { size: 1 };
  }
  const children = await Promise.all(Array.from({ length: state.width ?? 1 }, () => child(state)));
  return { size: children.reduce((size, result) => size + result.size, 1) };
}

export const graph = new StateGraph(State).addNode("work", work).addEdge(START, "work").compile();
