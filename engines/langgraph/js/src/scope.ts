// The state of the current call, which follows the project's code through promises and timers.

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";

import type { Call } from "./link.ts";

export interface Scope {
  logIds?: Record<string, string>;
  /** The line that is being written to a standard stream. Absent once the call has ended. */
  unfinished?: string;
  /** Names the user to the server. */
  actingFor?: string;
  /** The call under which any store asks the server. Absent once its graph has ended. */
  currentCall?: Call;
  /** The nodes that have started and not returned. */
  working: Set<Promise<unknown>>;
}

export const scope = new AsyncLocalStorage<Scope>();

export async function waitForNodes(): Promise<void> {
  const working = scope.getStore()?.working ?? new Set();
  do {
    await Promise.allSettled(working);
    await nextTurn(); // a subgraph saves its last step after its nodes have ended
  } while (working.size > 0);
}
