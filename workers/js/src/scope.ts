// What the project's code is doing its work for, wherever that work has gone.

import { AsyncLocalStorage } from "node:async_hooks";

export interface Scope {
  logIds?: Record<string, string>;
  /** Names the user to the server. */
  actingFor?: string;
  /** The nodes that have started and not returned. */
  working: Set<Promise<unknown>>;
}

export const scope = new AsyncLocalStorage<Scope>();
