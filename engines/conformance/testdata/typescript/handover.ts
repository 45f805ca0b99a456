// Graphs that are handed over. ../python/handover.py has the same ones, and says what each does.

import { setTimeout as sleep } from "node:timers/promises";

import * as library from "@langchain/langgraph";
import { Annotation, entrypoint, getConfig, interrupt, START, StateGraph, task } from "@langchain/langgraph";

const Log = Annotation.Root({
  log: Annotation<string[]>({ reducer: (log, added) => [...log, ...added], default: () => [] }),
});

async function work(name: string) {
  const { configurable: settings = {}, writer, control } = getConfig();
  const entry = settings.asking?.includes(name) ? `${name} ${interrupt(`${name}?`)}` : name;
  writer?.(name);
  if (name === settings.at) {
    while (!settings.__pregel_checkpointer.call.draining) await sleep(5);
    if (settings.act === "drain") control?.requestDrain("its own");
  }
  return { log: [entry] };
}

const node = (name: string) => () => work(name);

export const line = new StateGraph(Log).addSequence({ a: node("a"), b: node("b"), c: node("c") }).addEdge(START, "a");

const around = (inner) => new StateGraph(Log).addNode("inner", inner).addEdge(START, "inner");

export const deep = around(around(line.compile()).compile());

const subagent = line.compile();
const tool = () => subagent.invoke({ log: [] }).catch((error) => ({ log: [`the tool failed: ${error}`] }));

export const called = around(tool).addNode("d", node("d")).addEdge("inner", "d");

const workTask = task("work", work);

export const tasks = entrypoint("tasks", async () => {
  const log = [];
  for (const name of "abc") log.push(...(await workTask(name)).log);
  return { log };
});

export const beside = around(around(line.compile()).addNode("side", node("side")).addEdge(START, "side").compile());

// The oldest library does not export the channel.
const key = library.UntrackedValueChannel ? new library.UntrackedValueChannel() : Annotation();

export const untracked = new StateGraph(Annotation.Root({ ...Log.spec, key }))
  .addSequence({ set: () => ({ key: "kept" }), inner: line.compile(), use: (state) => ({ log: [state.key] }) })
  .addEdge(START, "set");

export const aroundUntracked = around(untracked.compile()).addNode("d", node("d")).addEdge("inner", "d");
