// Finds out whether the step that a thread waits in fits the graph, in the root and in each subgraph.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { StateSnapshot } from "@langchain/langgraph";
import type { CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { describeError } from "./encoding.ts";
import { forgiving, type Refused } from "./forgiving.ts";
import { isCompiledGraph, NODE_RUNNABLE, NOT_OUTPUT, subgraphsOf, withCheckpointer } from "./internals.ts";
import { ServerError } from "./link.ts";
import type { Graph } from "./project.ts";
import type { Run } from "./running.ts";
import { addressOf, configOf, type Saver } from "./saver.ts";
import { view } from "./views.ts";

/** The newest checkpoint of a graph, with those of the subgraphs that wait there. */
export interface Step {
  graph: Graph;
  namespace: string;
  saved: CheckpointTuple;
  snapshot: StateSnapshot;
  /** Whether the graph is a node of its parent, and so shares the keys that both have. */
  isNode: boolean;
  refused: Refused;
  finished: Set<string>;
  /** The state functions whose result has taken the place of the stored state. */
  functions: string[];
  inner: Step[];
}

export async function readStep(
  graph: Graph,
  config: RunnableConfig,
  saver: Saver,
  isNode = false,
): Promise<Step | undefined> {
  const at = addressOf(config);
  const saved = await saver.getTuple(config);
  if (saved === undefined) return undefined;
  const refused: Refused = new Map();
  const viewed = forgiving(at.namespace ? graph : view(graph), refused);
  const snapshot = await viewed.getState(at.namespace ? withCheckpointer(config, saver) : config);
  const outputs = (saved.pendingWrites ?? []).filter(([, channel]) => !NOT_OUTPUT.includes(channel));
  const finished = new Set(outputs.map(([task]) => task));
  const subgraphs = new Map(subgraphsOf(graph).reverse());
  const inner = [];
  for (const task of snapshot.tasks) {
    const subgraph = subgraphs.get(task.name);
    if (!subgraph || subgraph.checkpointer === false || finished.has(task.id)) continue;
    const namespace = namespaceFor(subgraph, [at.namespace, `${task.name}:${task.id}`].filter(Boolean).join("|"));
    const isOwnNode = isCompiledGraph(graph.nodes[task.name]?.[NODE_RUNNABLE]);
    inner.push((await readStep(subgraph, configOf({ ...at, namespace, id: "" }), saver, isOwnNode)) ?? []);
  }
  const functions = saver.upgrading?.functionsIn(saved) ?? [];
  return { graph, namespace: at.namespace, saved, snapshot, isNode, refused, finished, functions, inner: inner.flat() };
}

/** A subgraph that keeps its state between calls has no task ids in its namespace. */
export function namespaceFor(subgraph: Graph, namespace: string): string {
  return subgraph.checkpointer === true ? namespace.replace(/:[^|]*/g, "") : namespace;
}

export function walk(step: Step): Step[] {
  return [step, ...step.inner.flatMap(walk)];
}

export function doesNotLoad(step: Step): boolean {
  return step.refused.size > 0 && !step.saved.pendingWrites?.length;
}

class UnfitStateError extends Error {
  override name = "UnfitStateError";
}

/** For an attempt that began no node. Throws an error that says what to do, if the stored state was the cause. */
export async function explain(graph: Graph, run: Run, error: unknown): Promise<void> {
  if (error instanceof ServerError) return;
  const onlyAnswers = run.command?.resume != null && run.command.update == null;
  const root = await readStep(graph, run.start, graph.checkpointer as Saver).catch(() => undefined);
  const thrown = describeError(error).error;
  for (const step of root ? walk(root) : []) {
    const [key] = [...step.refused].find(([, cause]) => describeError(cause).error === thrown) ?? [];
    if (key === undefined || !(onlyAnswers || doesNotLoad(step))) continue;
    const where = step.namespace ? `the subgraph '${step.namespace}'` : "the graph";
    // Only the name of the cause's class is quoted, as its text may not be for every client.
    throw new UnfitStateError(
      `the thread's state does not fit ${where} (${key}: its channel or reducer threw ${thrown} on the stored value):` +
        " mend it with a state update that has no as_node",
      { cause: error },
    );
  }
}
