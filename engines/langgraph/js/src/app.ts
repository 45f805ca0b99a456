// Serves the project's Hono app.

import type { Handler } from "./dispatch.ts";
import { CALL, forwardingApp, type Hono, type Route, withCaller } from "./hono.ts";
import { blobAt, type Call, type Json, type Message } from "./link.ts";
import { load, type Reference } from "./loading.ts";

interface Incoming {
  method: string;
  path: string;
  query: string;
  headers: [string, string][];
  has_body: boolean;
  user: Json | null;
  /** The request is for a built-in route, and only the middleware is to see it. */
  forwards: boolean;
}

export async function loadApp(reference: Reference): Promise<[Json, Record<string, Handler>]> {
  const app = Object(await load(reference)) as Hono;
  if (typeof app.fetch !== "function" || !Array.isArray(app.routes)) throw new TypeError("it is not a Hono app");
  const { routes, middleware } = sorted(app.routes);
  const [own, forwarding] = [withCaller(app, app.routes), forwardingApp(app, middleware)];
  const http = (call: Call, incoming: Incoming): Promise<Message> =>
    serve(incoming.forwards ? forwarding : own, call, incoming);
  const described = {
    routes: routes.map(({ method, path }) => ({
      path,
      pattern: patternOf(path),
      methods: { ALL: [], GET: ["GET", "HEAD"] }[method] ?? [method],
    })),
    middleware: middleware.map(({ path }) => path),
  };
  const nothing = (): Promise<Message> => Promise.resolve({});
  // Hono has no lifespan, and its WebSockets need a server of their own.
  return [{ app: described }, { http, start_app: nothing, websocket: nothing }];
}

/** The middleware leaves out that which belongs to one route. */
function sorted(all: Route[]): { routes: Route[]; middleware: Route[] } {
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
  return { routes, middleware };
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
  const response = await app.fetch(requestOf(call, incoming), { user: incoming.user, [CALL]: call });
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
