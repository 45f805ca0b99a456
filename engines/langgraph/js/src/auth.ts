// Runs the handlers of the project's Auth object. The server picks the handler and applies what it returns.

import { isDeepStrictEqual } from "node:util";

import type { Handler } from "./dispatch.ts";
import { encode } from "./encoding.ts";
import { AUTH_HANDLERS, authHandlers, Checks } from "./internals.ts";
import { blobAt, type Call, type Json, type Message } from "./link.ts";
import { load, type Reference } from "./loading.ts";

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
  const auth = Object(await load(reference)) as object;
  await checkHandlerLookup(auth, reference.file);
  const { authenticate, byName } = authHandlers(auth);
  if (authenticate === undefined) throw new TypeError("it has no authenticate handler, so it could let nobody in");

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
      // The value is returned even with a refusal. A graph's store ignores refusals, but uses the rewritten value.
      authorize: (_, args: Event) => answer(() => authorize(args), args.value),
    },
  };
}

interface Auth {
  authenticate(handler: unknown): unknown;
  on(event: string | string[], handler: unknown): unknown;
}

/** Registers a handler of each kind and looks for it. A handler that was not found would let every request pass. */
async function checkHandlerLookup(own: object, file: string): Promise<void> {
  // The SDK's own class, since the constructor of a project's subclass may do anything.
  let sdkClass: (new () => Auth) | undefined;
  for (let at: object | null = own; at !== null; at = Object.getPrototypeOf(at) as object | null)
    if (Object.hasOwn(at, "on") && Object.hasOwn(at, "authenticate")) sdkClass = at.constructor as new () => Auth;
  if (sdkClass === undefined) throw new TypeError("it is not an Auth of @langchain/langgraph-sdk/auth");

  const auth = new sdkClass();
  await new Checks("@langchain/langgraph-sdk", [file]).required(`Auth["${AUTH_HANDLERS}"]`, "authorization", () => {
    const [authenticate, global, resource, actions] = Array.from({ length: 4 }, () => () => true);
    auth.authenticate(authenticate);
    auth.on("*", global);
    auth.on("threads", resource);
    auth.on(["threads:read", "store:put"], actions);
    const expected = { "*:*": global, "threads:*": resource, "threads:read": actions, "store:put": actions };
    return isDeepStrictEqual(authHandlers(auth), { authenticate, byName: new Map(Object.entries(expected)) });
  });
}

/** JSON drops undefined values and functions, and a filter that lost a condition would match too much. */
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
    // Request takes a header's value as bytes, one in each character.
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

/** Only an HTTPException of the SDK or Hono is a refusal. Other errors with a status are about other requests. */
function isRefusal(
  error: unknown,
): error is Error & { status: number; headers?: Record<string, string>; res?: Response } {
  for (let kind: unknown = error; kind instanceof Error; kind = Object.getPrototypeOf(kind)) {
    if (kind.constructor.name === "HTTPException") return true;
  }
  return false;
}
