// The floors of python/floor.py, for the TypeScript graphs.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";

import { MemorySaver } from "@langchain/langgraph";
import type { Pregel } from "@langchain/langgraph/pregel";

import * as graphs from "./graphs.js";

const STEPS = 100;
const TOKENS = 2000;

type Graph = Pregel<never, never>;
type Figures = Record<string, number>;

const saved = (graph: object) => Object.assign(graph, { checkpointer: new MemorySaver() }) as Graph;
const newThread = () => ({ configurable: { thread_id: randomUUID() }, recursionLimit: STEPS + 10 });
const say = (content: string) => ({ messages: [{ type: "human", content }] });
const median = (times: number[]) => times.toSorted((a, b) => a - b)[Math.ceil(times.length / 2) - 1];

async function milliseconds(count: number, work: (i: number) => Promise<unknown>): Promise<number[]> {
  const times = [];
  for (let i = 0; i < count; i++) {
    const began = performance.now();
    await work(i);
    times.push(performance.now() - began);
  }
  return times;
}

async function runLatency(): Promise<Figures> {
  const graph = saved(graphs.echo);
  const times = await milliseconds(1020, (i) => graph.invoke(say(`hello ${i}`), newThread()));
  return { p50_ms: median(times.slice(20)) };
}

async function steps(): Promise<Figures> {
  const graph = saved(graphs.steps);
  const times = await milliseconds(15, () => graph.invoke({ n: STEPS }, newThread()));
  return { async_ms_per_step: median(times) / STEPS };
}

async function stream(): Promise<Figures> {
  const graph = saved(graphs.tokens);
  const times = await milliseconds(9, async () => {
    let seen = 0;
    for await (const [chunk] of await graph.stream({ n: TOKENS }, { ...newThread(), streamMode: "messages" })) {
      if (chunk.content) seen++;
    }
    assert.equal(seen, TOKENS);
  });
  return { tokens_per_s: (TOKENS * 1000) / median(times) };
}

async function converse(unsaved: object, turns: number): Promise<Figures> {
  const [graph, thread] = [saved(unsaved), newThread()];
  const times = await milliseconds(turns, (i) => graph.invoke(say(`Question ${i + 1}: what happened next?`), thread));
  assert.equal((await graph.getState(thread)).values.messages.length, 4 * turns);
  return { first20_p50_ms: median(times.slice(0, 20)), last20_p50_ms: median(times.slice(-20)) };
}

const workloads: Record<string, () => Promise<Figures>> = {
  "run-latency": runLatency,
  steps,
  stream,
  conversation: () => converse(graphs.chat, 200),
  agent: () => converse(graphs.agent, 50),
};

for (const workload of process.argv.slice(2)) {
  console.log(JSON.stringify({ ...(await workloads[workload]()), workload, ok: true }));
}
