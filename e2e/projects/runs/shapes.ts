// The graphs of shapes.py, for the same tests.

import {
  Annotation,
  DeltaChannel,
  END,
  entrypoint,
  getConfig,
  interrupt,
  Send,
  START,
  StateGraph,
  task,
} from "@langchain/langgraph";

import { listChannel } from "../shared";
import { failIfDue, gate, trace } from "./probes.js";

const Topic = Annotation.Root({ topic: Annotation });
export const State = Annotation.Root({ ...Topic.spec, log: listChannel() });
export const DeltaState = Annotation.Root({
  ...Topic.spec,
  log: () => new DeltaChannel((log, batches) => [...log, ...batches.flat()]),
});

async function work(name) {
  trace(name);
  failIfDue();
  if (getConfig().configurable.hold_at === name) await gate();
  return name;
}

function step(name, questions = 0) {
  const answers = () => Array.from({ length: questions }, (_, number) => interrupt(`${name}?${number}`));
  return [name, async () => ({ log: [await work([name, ...answers()].join(":"))] })];
}

// A subgraph that took the parent's log would hand it back twice.
const builder = (state, nested) => new StateGraph({ stateSchema: state, input: nested ? Topic : state });

function chain(steps, { state = State, ...options } = {}) {
  return (nested) => builder(state, nested).addSequence(steps).addEdge(START, steps[0][0]).compile(options);
}

function parallel(nested) {
  const graph = builder(State, nested).addNode(...step("join"));
  for (const [name, questions] of Object.entries({ left: 2, right: 1, plain: 0 })) {
    graph.addNode(...step(name, questions)).addEdge(START, name);
  }
  return graph.addEdge(["left", "right", "plain"], "join").compile();
}

function loop(nested) {
  const graph = builder(State, nested)
    .addNode(...step("again"))
    .addEdge(START, "again");
  return graph.addConditionalEdges("again", ({ log }) => (log.length < 3 ? "again" : END)).compile();
}

function fan(nested) {
  const graph = builder(State, nested).addNode("each", chain([step("a")])(true));
  return graph.addConditionalEdges(START, () => [new Send("each", {}), new Send("each", {})]).compile();
}

function calls(nested) {
  const inner = chain([step("a")])(true);
  const call = async () => ({ log: [...(await inner.invoke({})).log, ...(await inner.invoke({})).log] });
  return chain([["call", call]])(nested);
}

function tasks(questions) {
  const leaf = task("leaf", (name) => work(name));
  const branch = task("branch", (name) => leaf(name));
  const ask = task("ask", () => work(`ask:${interrupt("ask?0")}`));
  const flow = entrypoint("flow", async () => {
    const log = [await leaf("a"), ...(await Promise.all([branch("a"), branch("a")]))];
    if (questions) log.push(await ask(), await leaf(`b:${interrupt("flow?0")}`));
    return { log };
  });
  return () => flow;
}

/** Calls a subgraph that remembers its earlier calls, twice in each run. */
function memory(nested) {
  const recall = async ({ topic, log }) => ({ log: [await work(`${topic}#${log.length}`)] });
  const inner = chain([["recall", recall], step("b")], { checkpointer: true })(true);
  const call = async ({ topic }) => ({ log: [(await inner.invoke({ topic })).log.join("+")] });
  const graph = builder(State, nested)
    .addNode("call", call, { subgraphs: [inner] })
    .addEdge(START, "call");
  return graph.addConditionalEdges("call", ({ log }) => (log.length % 2 ? "call" : END)).compile();
}

const APPROVALS = [step("first", 1), step("pay"), step("second", 1)];
const LINE = [step("a"), step("b"), step("c")];
const SHAPES = {
  line: chain(LINE),
  approvals: chain(APPROVALS),
  delta: chain(APPROVALS, { state: DeltaState }),
  twice: chain([step("ask", 2)]),
  before: chain(LINE, { interruptBefore: ["b", "c"] }),
  after: chain(LINE, { interruptAfter: ["a", "b"] }),
  parallel,
  loop,
  fan,
  calls,
  tasks: tasks(false),
  asking_tasks: tasks(true),
  memory,
};

const built = {};
for (const [name, shape] of Object.entries(SHAPES)) {
  built[name] = shape(false);
  built[`${name}_nested`] = chain([["inner", shape(true)], step("end")], {
    state: name === "delta" ? DeltaState : State,
  })(false);
}

/** With `linger`, a first attempt stays here: its graph has returned, but the run has not ended. */
export async function* graph(config) {
  yield built[config.configurable.graph_id];
  if (config.configurable.linger && config.metadata?.run_attempt === 1) {
    trace("lingering", config);
    await new Promise(() => {});
  }
}
