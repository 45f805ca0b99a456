// Tells the server when a run's failure may be the graph's refusal of what the client sent.

import type { RunnableConfig } from "@langchain/core/runnables";
import { isGraphBubbleUp } from "@langchain/langgraph";

import { type Call, type Json, ServerError } from "./link.ts";
import type { Graph } from "./project.ts";
import type { Saver } from "./saver.ts";
import { START } from "./views.ts";

/** The server undoes the run if its records show that no node has run. */
export async function reportRefusal(graph: Graph, call: Call, root: RunnableConfig, error: unknown): Promise<void> {
  if (call.signal.aborted || error instanceof ServerError || isGraphBubbleUp(error as Error)) return;
  if (!(await routerFailed(graph, root)))
    call.tell("possible_refusal", { start_node: Object.hasOwn(graph.nodes, START) });
}

/** A conditional edge from START is the project's code, like a node, but runs in the task that applies the input. */
async function routerFailed(graph: Graph, root: RunnableConfig): Promise<boolean> {
  if (!(graph as { builder?: { branches?: Json } }).builder?.branches?.[START]) return false;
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
