// The streams that the library wraps around a graph's own drop their last chunks on an error, and on an abort
// return before the graph has saved its last step. So errors and the signal go around them.

import type { Graph } from "./project.ts";

export type Options = NonNullable<Parameters<Graph["stream"]>[1]>;

/** Runs `consume`, which streams the graph. With `divert`, the chunks go there instead, at less cost. */
export async function bypassing(
  graph: Graph,
  signal: AbortSignal,
  consume: () => Promise<unknown>,
  divert?: (chunk: unknown[]) => void,
): Promise<void> {
  const iterate = graph._streamIterator.bind(graph);
  const failures: unknown[] = [];
  graph._streamIterator = async function* (input, options) {
    try {
      for await (const chunk of iterate(input, { ...options, signal })) {
        if (divert) divert(chunk as unknown[]);
        else yield chunk;
      }
    } catch (error) {
      failures.push(error);
    }
  };
  signal.throwIfAborted();
  await consume();
  if (failures.length > 0) throw failures[0];
}
