// Refuses to go on with a thread that waits at a node which its graph has lost. The library would just finish.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { COMMAND_TASK, JOIN, SENDS, TRIGGER, triggeredNodes, withCheckpointer } from "./internals.ts";
import type { Graph } from "./project.ts";
import { pathOf } from "./renames.ts";
import { addressOf, configOf, type Saver } from "./saver.ts";

/** The server recognizes this class by its name, and then leaves a paused thread unchanged. */
class MissingNodeError extends Error {
  override name = "MissingNodeError";
}

/**
 * Checks the root checkpoint that a run goes on from, and the subgraphs that wait there.
 * `viewed` is the graph's view. A run that redirects with a goto abandons the root's lost nodes, but not a subgraph's.
 */
export function requireNodes(graph: Graph, viewed: Graph, start: RunnableConfig, redirects = false): Promise<void> {
  return requireAt(graph, viewed, start, viewed.checkpointer as Saver, redirects);
}

/** The nodes that a checkpoint waits at and the graph lacks. Once a goto has led elsewhere, only its targets count. */
export function lostNodes(graph: Graph, saved: CheckpointTuple): string[] {
  const targets = triggeredNodes(gotosOf(saved));
  const has = (node: string): boolean => Object.hasOwn(graph.nodes, node);
  if (targets.some(has)) return [];
  const waiting = targets.length > 0 ? targets : triggeredNodes(saved.checkpoint.channel_values);
  return [...new Set(waiting)].filter((node) => node !== "__end__" && !has(node)).sort();
}

/** A command's goto stays among the checkpoint's writes until the step ends. These are its writes, by channel. */
export function gotosOf({ pendingWrites = [] }: CheckpointTuple): Record<string, unknown[]> {
  const found: Record<string, unknown[]> = {};
  for (const [task, name, value] of pendingWrites)
    if (task === COMMAND_TASK && (name === SENDS || name.startsWith(TRIGGER))) (found[name] ??= []).push(value);
  return found;
}

/** A join's source signs its write. Any other lost node is known by its task, which only the root's view has. */
async function finishedNodes(viewed: Graph, saved: CheckpointTuple, saver: Saver): Promise<unknown[]> {
  // The state may not load either.
  const state = addressOf(saved.config).namespace
    ? undefined
    : await viewed.getState(saved.config).catch(() => undefined);
  if (!state) return (saved.pendingWrites ?? []).filter(([, to]) => to.startsWith(JOIN)).map(([, , node]) => node);
  const waiting = state.tasks.filter(({ id }) => !saver.finishedTasks.has(id)).map(({ name }) => name);
  return state.tasks.map(({ name }) => name).filter((name) => !waiting.includes(name));
}

async function requireAt(
  graph: Graph,
  viewed: Graph,
  config: RunnableConfig,
  saver: Saver,
  redirects = false,
): Promise<void> {
  const saved = await saver.getTuple(config);
  if (saved === undefined) return;
  const at = addressOf(saved.config);
  const lost = redirects ? [] : lostNodes(graph, saved);
  if (lost[0] !== undefined) {
    const finished = await finishedNodes(viewed, saved, saver);
    const missing = lost.find((node) => !finished.includes(node)) ?? lost[0];
    const stands = finished.includes(missing) ? "holds the result of" : "waits at";
    const where = at.namespace ? `the subgraph '${at.namespace}'` : "the graph";
    const goto = at.namespace ? "" : " or a command with goto";
    const key = [...pathOf(at.namespace), missing].join(":");
    throw new MissingNodeError(
      `checkpoint ${at.id} ${stands} node '${missing}', which ${where} no longer has:` +
        ` bring the node back, send new input${goto}, or restore an earlier checkpoint.` +
        ` If it was renamed, declare "renamed_nodes": {"${key}": "<its new name>"} in cairn.upgrades.<graph id>`,
    );
  }
  const waiting = triggeredNodes(saved.checkpoint.channel_values);
  const subgraphs = new Map<string, Graph>();
  for await (const [name, inner] of graph.getSubgraphsAsync())
    if (waiting.includes(name) && !subgraphs.has(name)) subgraphs.set(name, inner as Graph);
  if (subgraphs.size === 0) return;
  const state = await viewed.getState(withCheckpointer(saved.config, saver));
  for (const task of state.tasks) {
    const inner = subgraphs.get(task.name);
    if (!inner?.nodes || task.state === undefined || saver.finishedTasks.has(task.id)) continue;
    const { namespace } = addressOf(task.state as RunnableConfig);
    // A subgraph that keeps its state between calls has no task ids in its namespace.
    await requireAt(
      inner,
      inner,
      configOf({
        ...at,
        id: "",
        namespace: inner.checkpointer === true ? namespace.replace(/:[^|]*/g, "") : namespace,
      }),
      saver,
    );
  }
}
