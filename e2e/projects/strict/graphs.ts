// The twin of graphs.py.

import { existsSync, unlinkSync, writeFileSync } from "node:fs";

import { interrupt, ReducedValue, START, StateGraph, StateSchema } from "@langchain/langgraph";
import { z } from "zod";

import { ValueError } from "../shared.ts";

function addNotes(old, more) {
  if (more.crash && existsSync(more.crash)) {
    unlinkSync(more.crash);
    process.kill(process.pid, "SIGKILL");
  }
  if (!Array.isArray(more)) throw new TypeError("notes must be a list");
  return [...(old ?? []), ...more];
}

const State = new StateSchema({
  count: z.number().default(0),
  topic: z.string().default(""),
  log: new ReducedValue(
    z.array(z.string()).default(() => []),
    { reducer: (log, more) => [...log, ...more] },
  ),
  notes: new ReducedValue(z.any(), { reducer: addNotes }),
});

const probe = (name, config) => `${process.env.PROBE_DIR}/${config.configurable.thread_id}.${name}`;
const flag = (name, config) => existsSync(probe(name, config));

function add(state) {
  if (state.topic === "raise") throw new ValueError("no luck");
  return { count: state.topic === "spoil" ? "many" : state.count + 1 };
}

function route(state) {
  if (state.topic === "lost") throw new ValueError("no route");
  return "add";
}

function asking(name, questions = 1) {
  return () => {
    const answers = [];
    for (let number = 0; number < questions; number++) {
      answers.push(interrupt(`${name}?${number}`));
      if (answers.at(-1) === "raise") throw new ValueError("no such answer");
    }
    return { log: [[name, ...answers].join(":")] };
  };
}

function pay(_, config) {
  if (flag("broke", config)) throw new ValueError("no money");
  return { log: ["pay"] };
}

async function hold(state, config) {
  if (state.topic === "hold") {
    writeFileSync(probe("held", config), "");
    await new Promise((_, reject) => config.signal.addEventListener("abort", () => reject(config.signal.reason)));
  }
  return { log: ["work"] };
}

async function confirm() {
  const inner = await tools.once.invoke({});
  return { log: [...inner.log, interrupt("outer?0")] };
}

function line(nodes) {
  const builder = new StateGraph(State);
  let previous = START;
  for (const [name, node] of Object.entries(nodes)) {
    builder.addNode(name, node).addEdge(previous, name);
    previous = name;
  }
  return builder;
}

export const counter = line({ add, done: () => ({ log: ["done"] }) });
export const routed = new StateGraph(State).addNode("add", add).addConditionalEdges(START, route);
export const approval = line({ ask: asking("ask", 2), pay });
export const nested = line({ inner: approval.compile() });
// The library cannot find this subgraph, as with one that a tool calls.
const tools = { approval: approval.compile(), once: line({ ask: asking("ask") }).compile() };
export const hidden = line({ inner: (state) => tools.approval.invoke(state) });
export const nested_counter = line({ inner: counter.compile() });
export const remembering = line({ inner: counter.compile({ checkpointer: true }) });
export const survey = line({ ask: asking("ask", 5) });
export const confirming = line({ outer: confirm });
export const parallel = line({ left: asking("left") })
  .addNode("right", asking("right"))
  .addEdge(START, "right");

export function hurried(config) {
  async function work(state, { signal }) {
    if (state.topic === "ask") interrupt("work?0");
    if (flag("slow", config)) await new Promise((resolve) => signal.addEventListener("abort", resolve));
    return { log: ["work"] };
  }
  const graph = line({ work }).compile();
  if (flag("slow", config)) graph.stepTimeout = 1000;
  return graph;
}

export function deployed_inside(config) {
  const inner = line({ draft: () => ({}), [flag("v2", config) ? "ask_v2" : "ask"]: asking("ask") });
  return line({ inner: inner.compile(), pay })
    .addNode("aside", () => ({}))
    .addConditionalEdges("pay", () => [], ["aside"]);
}

export function deployed(config) {
  const suffix = flag("v3", config) ? "_v3" : flag("v2", config) ? "_v2" : "";
  const nodes = { first: asking("first"), work: hold, second: asking("second", 2) };
  return line(Object.fromEntries(Object.entries(nodes).map(([name, node]) => [name + suffix, node])));
}
