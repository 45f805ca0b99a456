// Points SDK clients that are made without a URL at the server, on behalf of the current call's user.

import { Checks, DEFAULT_FETCH, DEFAULT_URL, FETCH_OVERRIDE } from "./internals.ts";
import { scope } from "./scope.ts";

export interface Loopback {
  url: string;
  token: string;
}

const MARK = /^\/~for~([^/]*)/;

/** It must come before the project's imports, which may make clients. */
export function connectClients({ url, token }: Loopback): void {
  // A client queues its requests, and sends one in the async context of whichever ended before it, perhaps another
  // user's. Its base URL is read in the caller's own, so that carries the user as far as the fetch.
  const base = Object.assign(new String(url), {
    [Symbol.toPrimitive]: () => `${url}/~for~${encodeURIComponent(scope.getStore()?.actingFor ?? "")}`,
  });
  const { origin, pathname } = new URL(url);
  const prefix = pathname.replace(/\/$/, "");

  const fetchAsUser = (target: string | URL, options?: RequestInit): Promise<Response> => {
    const address = new URL(target);
    if (address.origin !== origin) return fetch(target, options);
    const path = address.pathname.slice(prefix.length);
    const actingFor = MARK.exec(path)?.[1];
    const headers = new Headers(options?.headers);
    headers.set("X-Cairn-Loopback", token);
    if (actingFor) headers.set("X-Cairn-Acting-For", decodeURIComponent(actingFor));
    address.pathname = prefix + path.replace(MARK, "");
    return fetch(address, { ...options, headers });
  };
  Object.assign(globalThis, {
    [DEFAULT_URL]: base,
    [DEFAULT_FETCH]: fetchAsUser,
    [FETCH_OVERRIDE]: fetchWithParentRun,
  });
}

/** Checks that the SDK reads the globals that connectClients has set. */
export async function checkClients(files: string[]): Promise<void> {
  const globals = globalThis as Record<symbol, unknown>;
  if (globals[DEFAULT_URL] === undefined) return;
  const { Client, overrideFetchImplementation } = await import("@langchain/langgraph-sdk");
  const checks = new Checks("@langchain/langgraph-sdk", files);
  // Each check restores the global without an await in between, so no other code sees the change.
  for (const key of [DEFAULT_URL, DEFAULT_FETCH]) {
    await checks.required(String(key), "that a graph's SDK client acts as its user", () => {
      const value = globals[key];
      let wasRead = false;
      const get = (): unknown => {
        wasRead = true;
        return value;
      };
      Object.defineProperty(globals, key, { get });
      try {
        new Client();
      } finally {
        Object.defineProperty(globals, key, { value, writable: true });
      }
      return wasRead;
    });
  }
  await checks.optional(String(FETCH_OVERRIDE), "a child run may have to wait for its parent's slot", () => {
    const [own, marker] = [globals[FETCH_OVERRIDE] as typeof fetch, (): void => undefined];
    overrideFetchImplementation(marker);
    const wasSet = globals[FETCH_OVERRIDE] === marker;
    overrideFetchImplementation(own);
    return wasSet;
  });
}

/** For clients with a URL. That may lead to this deployment, which must not keep a child run waiting for its parent's slot. */
function fetchWithParentRun(target: string | URL, options?: RequestInit): Promise<Response> {
  const run = scope.getStore()?.logIds?.run_id;
  if (!run) return fetch(target, options);
  const headers = new Headers(options?.headers);
  headers.set("X-Cairn-Parent-Run", run);
  return fetch(target, { ...options, headers });
}
