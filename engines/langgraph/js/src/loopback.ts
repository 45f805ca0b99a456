// Points SDK clients that are made without a URL at the server, on behalf of the current call's user.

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

  const unmarking = (target: string | URL, options?: RequestInit): Promise<Response> => {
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
    [Symbol.for("langgraph_api:url")]: base,
    [Symbol.for("langgraph_api:fetch")]: unmarking,
    [Symbol.for("lg:fetch_implementation")]: namingRun,
  });
}

/** For clients with a URL. That may lead to this deployment, which must not keep a child run waiting for its parent's slot. */
function namingRun(target: string | URL, options?: RequestInit): Promise<Response> {
  const run = scope.getStore()?.logIds?.run_id;
  if (!run) return fetch(target, options);
  const headers = new Headers(options?.headers);
  headers.set("X-Cairn-Parent-Run", run);
  return fetch(target, { ...options, headers });
}
