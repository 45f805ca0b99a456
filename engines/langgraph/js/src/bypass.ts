// The streams that the library wraps around a graph's own drop their last chunks on an error, and on an abort
// return before the graph has saved its last step. So this passes errors and the signal directly.

import { wrapStreamIterator } from "./internals.ts";
import type { Graph } from "./project.ts";

export type Options = NonNullable<Parameters<Graph["stream"]>[1]>;

/** Runs `consume`, which streams the graph. With `divert`, the chunks go there instead, at less cost. */
export async function bypassing(
  graph: Graph,
  signal: AbortSignal,
  consume: () => Promise<unknown>,
  divert?: (chunk: unknown[]) => void,
): Promise<void> {
  const failures: unknown[] = [];
  wrapStreamIterator(
    graph,
    (iterate) =>
      async function* (input, options) {
        try {
          for await (const chunk of iterate(input, { ...options, signal })) {
            if (divert) divert(chunk as unknown[]);
            else yield chunk;
          }
        } catch (error) {
          failures.push(error);
        }
      },
  );
  signal.throwIfAborted();
  await consume();
  if (failures.length > 0) throw failures[0];
}
