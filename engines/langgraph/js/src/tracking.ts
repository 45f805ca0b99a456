// Notes which nodes a call has started. On a cancel the library stops waiting for them, but they keep running.

import type { PregelNode } from "@langchain/langgraph";

import { wrapNodeFunctions } from "./internals.ts";
import { scope } from "./scope.ts";

/** Applies to the nodes and tasks of all graphs. `sample` is any node that was made from a function. */
export function trackNodes(sample: PregelNode): void {
  wrapNodeFunctions(
    sample,
    (invoke) =>
      function (...args) {
        const result = invoke.apply(this, args);
        const working = scope.getStore()?.working;
        if (working) {
          const forget = (): boolean => working.delete(result);
          working.add(result);
          result.then(forget, forget);
        }
        return result;
      },
  );
}
