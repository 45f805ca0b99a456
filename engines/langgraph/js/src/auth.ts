// Runs the handlers of the project's Auth object. The server picks the handler and applies what it returns.

import type { Handler } from "./dispatch.ts";
import { encode } from "./encoding.ts";
import { blobAt, type Call, type Json, type Message } from "./link.ts";
import { load, type Reference } from "./loading.ts";

/** Where the SDK's Auth keeps what it was given. */
interface Registered {
  authenticate?: (request: Request) => unknown;
  callbacks?: Record<string, (event: Json) => unknown>;
}

interface Incoming {
  method: string;
  url: string;
  headers: [string, string][];
}

interface Event {
  handler: string;
  resource: string;
  action: string;
  user: Json;
  value: Json;
}

export async function loadAuth(
  reference: Reference,
): Promise<{ names: string[]; operations: Record<string, Handler> }> {
  const registered = (Object(await load(reference)) as Json)["~handlerCache"] as Registered | undefined;
  if (registered === undefined) throw new TypeError("it is not an Auth of @langchain/langgraph-sdk/auth");
  const { authenticate, callbacks = {} } = registered;
  if (authenticate === undefined) throw new TypeError("it has no authenticate handler, so it could let nobody in");
  const byName = new Map(
    Object.entries(callbacks).map(([event, handler]) => [event.includes(":") ? event : `${event}:*`, handler]),
  );

  const authorize = async ({ handler, resource, action, user, value }: Event): Promise<Json> => {
    const decide = byName.get(handler);
    if (decide === undefined) throw new Error(`the Auth object has no handler for ${handler}`);
    const result = await decide({
      event: `${resource}:${action}`,
      resource,
      action,
      value,
      user,
      permissions: user.permissions,
    });
    if (result !== undefined) requireJson(result, "the result");
    return { result: result ?? null };
  };
  return {
    names: [...byName.keys()],
    operations: {
      authenticate: (call, args: Incoming) =>
        answer(async () => ({ user: (await authenticate(requestOf(call, args))) ?? null })),
      // The value also goes with a refusal, which does not hold for a graph's store while the rewriting before it does.
      authorize: (_, args: Event) => answer(() => authorize(args), args.value),
    },
  };
}

/** JSON leaves out what it has no form for, and a filter with less in it lets more through. */
function requireJson(value: unknown, where: string): void {
  if (["undefined", "function", "symbol"].includes(typeof value))
    throw new TypeError(`in an authorization handler, ${where} is ${typeof value}`);
  if (typeof value !== "object" || value === null) return;
  for (const [key, member] of Object.entries(value)) requireJson(member, `the filter's ${JSON.stringify(key)}`);
}

function requestOf(call: Call, { method, url, headers }: Incoming): Request {
  const pull = async (body: ReadableStreamDefaultController): Promise<void> => {
    body.enqueue(blobAt(await call.ask("body", null), 0));
    body.close();
  };
  return new Request(url, {
    method,
    // A header's value is bytes there.
    headers: headers.map(([name, value]): [string, string] => [name, Buffer.from(value).toString("latin1")]),
    // The server reads the body only if the handler does.
    body: ["GET", "HEAD"].includes(method) ? null : new ReadableStream({ pull }, { highWaterMark: 0 }),
    duplex: "half",
  } as RequestInit);
}

async function answer(decide: () => Promise<Json>, value?: Json): Promise<Message> {
  try {
    return { blobs: [encode({ ...(await decide()), value })] };
  } catch (error) {
    if (!isRefusal(error)) throw error;
    const headers = Object.fromEntries(new Headers(error.headers ?? error.res?.headers));
    return { blobs: [encode({ refusal: { status: error.status, detail: error.message, headers }, value })] };
  }
}

/** The SDK's HTTPException, or Hono's. Another library's error with a status is about some other request. */
function isRefusal(
  error: unknown,
): error is Error & { status: number; headers?: Record<string, string>; res?: Response } {
  for (let kind: unknown = error; kind instanceof Error; kind = Object.getPrototypeOf(kind)) {
    if (kind.constructor.name === "HTTPException") return true;
  }
  return false;
}
