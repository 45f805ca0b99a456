// Refuses to go on with a thread that waits at a node which its graph has lost. The library would just finish.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointTuple } from "@langchain/langgraph-checkpoint";

import type { Json } from "./link.ts";
import type { Graph } from "./project.ts";
import { addressOf, COMMAND_TASK, configOf, type Saver, SENDS } from "./saver.ts";

const TRIGGER = "branch:to:";

/** The server knows this by its name, and leaves the thread as it was. */
class MissingNodeError extends Error {
  override name = "MissingNodeError";
}

/** Checks the root checkpoint that a run with this config goes on from, and the subgraphs that wait there. */
export function requireNodes(graph: Graph, config: { configurable: Json }, saver: Saver): Promise<void> {
  const { thread, namespace, id } = addressOf(config);
  const pinned = namespace ? (config.configurable.checkpoint_map as Record<string, string> | undefined)?.[""] : id;
  return requireAt(graph, configOf({ thread, namespace: "", id: pinned ?? "" }), saver);
}

async function requireAt(graph: Graph, config: RunnableConfig, saver: Saver): Promise<void> {
  const saved = await saver.getTuple(config);
  if (saved === undefined || isRedirected(saved)) return;
  const at = addressOf(saved.config);
  const waiting = Object.entries(saved.checkpoint.channel_values).flatMap(([name, value]) => triggeredBy(name, value));
  const [missing] = waiting.filter((node) => node !== "__end__" && !Object.hasOwn(graph.nodes, node)).sort();
  if (missing !== undefined) {
    const where = at.namespace ? `the subgraph '${at.namespace}'` : "the graph";
    throw new MissingNodeError(
      `checkpoint ${at.id} waits at node '${missing}', which ${where} no longer has:` +
        " bring the node back, send new input or a command with goto, or restore an earlier checkpoint",
    );
  }
  const subgraphs = new Map<string, Graph>();
  for await (const [name, inner] of graph.getSubgraphsAsync())
    if (waiting.includes(name) && !subgraphs.has(name)) subgraphs.set(name, inner as Graph);
  if (subgraphs.size === 0) return;
  const state = await graph.getState({ configurable: { ...saved.config.configurable, __pregel_checkpointer: saver } });
  for (const task of state.tasks) {
    const inner = subgraphs.get(task.name);
    if (!inner?.nodes || task.state === undefined || saver.finishedTasks.has(task.id)) continue;
    const { namespace } = addressOf(task.state as RunnableConfig);
    // A subgraph that keeps its state between calls has no task ids in its namespace.
    await requireAt(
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

/** An earlier command's goto stays among the checkpoint's writes until the step ends. */
function isRedirected({ pendingWrites = [] }: CheckpointTuple): boolean {
  return pendingWrites.some(([task, name]) => task === COMMAND_TASK && (name === SENDS || name.startsWith(TRIGGER)));
}

function triggeredBy(channel: string, value: unknown): string[] {
  if (channel.startsWith(TRIGGER)) return [channel.slice(TRIGGER.length)];
  // These may be stored within a list, beside a flag or what was seen before.
  const items = [value].flat(2) as unknown[];
  if (channel === SENDS)
    return items.map((send) => (Object(send) as Json).node).filter((node) => typeof node === "string");
  const [, sources, node] = /^join:(.*):([^:]*)$/.exec(channel) ?? [];
  return node !== undefined && sources?.split("+").every((source) => items.includes(source)) ? [node] : [];
}
