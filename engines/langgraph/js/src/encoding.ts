// Turns whatever a graph produces into JSON that every client can parse.

import { messageFields, withoutTaskId } from "./internals.ts";
import type { Json } from "./link.ts";

const MAX_DEPTH = 220;
/** JSON.stringify escapes a surrogate only if it lacks its other half. */
const LONE_SURROGATE = /\\\\|\\ud[89a-f][0-9a-f]{2}/g;

export function encode(value: unknown): Buffer {
  const text = JSON.stringify(plain(value) ?? null);
  return Buffer.from(
    text.includes("\\ud") ? text.replace(LONE_SURROGATE, (found) => (found === "\\\\" ? found : "\ufffd")) : text,
  );
}

export function describeError(error: unknown): Json & { error: string; message: string } {
  const { name, message, reason, interruptIds, pendingIds } = Object(error) as Json;
  if (typeof error !== "object") return { error: "Error", message: String(error) };
  if (typeof message !== "string") return { error: "Error", message: encode(withoutTaskId(error)).toString() };
  // A subclass that sets no name of its own is still known by its class.
  const kind = name === "Error" && error instanceof Error ? error.constructor.name : name;
  const described = {
    error: typeof kind === "string" && kind ? kind : "Error",
    message: Buffer.from(message).toString(),
  };
  return name === "UnknownInterruptError"
    ? { ...described, reason, interrupt_ids: interruptIds ?? [], pending_ids: pendingIds ?? [] }
    : described;
}

/** Describes an error for an event. The server uses the class to decide who sees the text, and then removes it. */
export function errorFields(error: unknown): Json {
  const described = describeError(error);
  return { error: described.message, error_class: described.error };
}

/** The same value in JSON's own types. */
export function plain(value: unknown, ancestors: unknown[] = []): unknown {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value === "function") return undefined;
  if (typeof value !== "object" || value === null) return value;
  if (ancestors.length > MAX_DEPTH || ancestors.includes(value)) return null;
  ancestors.push(value);
  try {
    if (Array.isArray(value)) return value.map((item) => plain(item, ancestors));
    const simpler = simplified(value);
    if (simpler !== value) return plain(simpler, ancestors);
    const members = { ...value } as Json;
    for (const key of Object.keys(members)) members[key] = plain(members[key], ancestors);
    return members;
  } catch {
    return `<${value.constructor?.name}>`; // a getter or a toJSON may throw anything
  } finally {
    ancestors.pop();
  }
}

/** Converts the outermost level of an object to one of JSON's types. */
function simplified(value: object): unknown {
  const fields = value as Json;
  if (Object.getPrototypeOf(value) === Object.prototype && typeof fields.toJSON !== "function") return value;
  const message = messageFields(fields);
  if (message) return message;
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (value instanceof Headers || value instanceof URLSearchParams) return new Map(value);
  if (value instanceof Map) return Object.fromEntries([...value].map(([key, item]) => [keyOf(key), item]));
  if (value instanceof Set || (ArrayBuffer.isView(value) && Symbol.iterator in value))
    return [...(value as Iterable<unknown>)];
  if (value instanceof Error) return describeError(value);
  if (value instanceof RegExp) return value.source;
  return typeof fields.toJSON === "function" ? fields.toJSON.call(value) : value;
}

function keyOf(key: unknown): string {
  return typeof key === "string" ? key : encode(key).toString().replace(/^"|"$/g, "");
}
