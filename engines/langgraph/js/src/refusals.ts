// Tells the server when a run may have failed because the graph rejected the client's input.

import type { RunnableConfig } from "@langchain/core/runnables";
import { isGraphBubbleUp, type PregelNode } from "@langchain/langgraph";

import { hasRouterAt, wrapNode } from "./internals.ts";
import { type Call, type Json, ServerError } from "./link.ts";
import type { Graph } from "./project.ts";
import type { Saver } from "./saver.ts";
import { START } from "./views.ts";

/**
 * Returns a function that tells whether a node has begun. `graph` is the run's own copy.
 * Checkpoints do not always show that: a step that times out may leave no write.
 */
export function watchNodes(graph: Graph): () => boolean {
  let began = false;
  // A callback handler would do, but the library is slower with any than with none.
  const watched = (node: PregelNode): PregelNode =>
    wrapNode(node, (runnable) => {
      if (runnable === undefined || began) return runnable;
      return overriding(runnable, {
        invoke(...args) {
          began = true;
          return runnable.invoke(...args);
        },
      });
    });
  graph.nodes = Object.fromEntries(
    Object.entries(graph.nodes).map(([name, node]) => [name, name === START ? node : watched(node)]),
  );
  return () => began;
}

export function overriding<T extends object>(original: T, members: Partial<T>): T {
  return Object.assign(Object.create(original) as T, members);
}

/** For an attempt that began no node. The server undoes the run unless an earlier attempt got further. */
export async function reportRefusal(graph: Graph, call: Call, root: RunnableConfig, error: unknown): Promise<void> {
  if (call.signal.aborted || error instanceof ServerError || isGraphBubbleUp(error as Error)) return;
  if (!(await routerFailed(graph, root)))
    call.tell("possible_refusal", { start_node: Object.hasOwn(graph.nodes, START) });
}

/** A conditional edge from START is the project's code, like a node, but runs in the task that applies the input. */
async function routerFailed(graph: Graph, root: RunnableConfig): Promise<boolean> {
  if (!hasRouterAt(graph, START)) return false;
  const saved = await (graph.checkpointer as Saver).getTuple(root);
  const input = saved?.checkpoint.channel_values[START];
  if (saved === undefined || typeof input !== "object" || input === null || Array.isArray(input)) return false;
  try {
    // A schema has checked the input before it was stored, which leaves the reducers.
    const values = (await graph.getState(saved.config)).values as Json;
    for (const [key, value] of Object.entries(input))
      if (Object.hasOwn(graph.channels, key)) graph.channels[key]?.fromCheckpoint(values[key]).update([value]);
    return true;
  } catch {
    return false;
  }
}
