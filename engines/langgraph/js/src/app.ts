// Serves the project's Hono app.

import type { Handler } from "./dispatch.ts";
import { blobAt, type Call, type Json, type Message } from "./link.ts";
import { load, type Reference } from "./loading.ts";

interface Route {
  method: string;
  path: string;
  handler: ((...args: unknown[]) => unknown) & { __COMPOSED_HANDLER?: Route["handler"] };
}

interface Hono {
  routes: Route[];
  fetch: (request: Request, env: Json) => Response | Promise<Response>;
}

interface Incoming {
  method: string;
  path: string;
  query: string;
  headers: [string, string][];
  has_body: boolean;
  user: Json | null;
}

export async function loadApp(reference: Reference): Promise<[Json, Record<string, Handler>]> {
  const app = Object(await load(reference)) as Hono;
  if (typeof app.fetch !== "function" || !Array.isArray(app.routes)) throw new TypeError("it is not a Hono app");
  const nothing = (): Promise<Message> => Promise.resolve({});
  // Hono has no lifespan, and its WebSockets need a server of their own.
  return [{ app: described(app.routes) }, { http: serve.bind(null, app), start_app: nothing, websocket: nothing }];
}

function described(all: Route[]): Json {
  const ownOf = (handler: Route["handler"]): Route["handler"] =>
    handler.__COMPOSED_HANDLER ? ownOf(handler.__COMPOSED_HANDLER) : handler;
  // As Hono tells them apart: middleware takes `next`.
  const routes = all.filter(({ handler }) => ownOf(handler).length < 2);
  const middleware = all.filter(
    (entry) =>
      !routes.some(
        (end) => end.method === entry.method && end.path === entry.path && (end === entry || !end.path.includes("*")),
      ),
  );
  return {
    routes: routes.map(({ method, path }) => ({
      path,
      pattern: patternOf(path),
      methods: { ALL: [], GET: ["GET", "HEAD"] }[method] ?? [method],
    })),
    middleware: middleware.map(({ path, handler }) => ({
      name: `${ownOf(handler).name || "a function"} on ${path}`,
      path,
    })),
  };
}

function patternOf(path: string): string {
  const segments = (path.match(/\/(?:\{.*?\}(?=\??(?:\/|$))|[^/])*/g) ?? []).map((segment, at, all) => {
    const parameter = /^\/:[^{?]+(?:\{(.*)\})?(\?)?$/.exec(segment);
    if (parameter) return `(?:/(?:${parameter[1] ?? "[^/]+"}))${parameter[2] ?? ""}`;
    if (segment === "/*") return at === all.length - 1 ? "(?:/.*)?" : "/[^/]+";
    return segment.replace(/[.+?^${}()|[\]\\]/g, "\\$&").replaceAll("*", ".*");
  });
  return `^${segments.join("")}$`;
}

async function serve(app: Hono, call: Call, incoming: Incoming): Promise<Message> {
  const response = await app.fetch(requestOf(call, incoming), { user: incoming.user });
  call.tell("respond", { status: response.status, headers: [...response.headers] });
  // Piping cancels the app's stream when the client leaves.
  const client = new WritableStream<Uint8Array | string>({
    write: async (part) => void (await call.ask("write", true, [Buffer.from(part)])),
  });
  await response.body?.pipeTo(client, { signal: call.signal });
  await call.ask("write", false);
  return {};
}

function requestOf(call: Call, { method, path, query, headers, has_body: hasBody }: Incoming): Request {
  const url = new URL(`http://localhost${path}`);
  url.host = headers.find(([name]) => name === "host")?.[1] ?? "";
  url.search = Buffer.from(query, "latin1").toString();
  const body = hasBody && method !== "GET" && method !== "HEAD" ? bodyOf(call) : null;
  return new Request(url, { method, headers, body, signal: call.signal, duplex: "half" });
}

function bodyOf(call: Call): ReadableStream<Uint8Array> {
  return new ReadableStream(
    {
      async pull(stream): Promise<void> {
        const part = await call.ask<boolean>("read", null);
        stream.enqueue(blobAt(part, 0));
        if (!part.args) stream.close();
      },
    },
    { highWaterMark: 0 }, // reading ahead would hold up the response
  );
}
