// A message's whole content as a flat list of primitives, which is quick to compare and shares nothing with it.

import { AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";

import type { Json } from "./link.ts";

/** Subclasses are not cached, because their encoding may depend on more than the fields. */
export const MESSAGE_CLASSES = [AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage];
/** Less than the library's loader allows. It also ends the walk of a cycle. */
export const MAX_CONTENT_DEPTH = 24;

const PROTOTYPES = new Set<unknown>(MESSAGE_CLASSES.map((kind) => kind.prototype));
const [ARRAY, OBJECT, END] = [Symbol("array"), Symbol("object"), Symbol("end")];

export function isKnownMessage(value: unknown): value is Json {
  return typeof value === "object" && value !== null && PROTOTYPES.has(Object.getPrototypeOf(value));
}

/** Returns undefined if the message holds anything but plain objects, arrays and JSON's scalars. */
export function contentOf(message: Json): unknown[] | undefined {
  const walk = new Walk([], true);
  return walk.message(message) ? walk.content : undefined;
}

export function hasContent(message: Json, content: unknown[]): boolean {
  return new Walk(content, false).message(message);
}

/** Records a message's content, or compares it with a record. Each method returns whether to go on. */
class Walk {
  #at = 0;

  constructor(
    readonly content: unknown[],
    private readonly records: boolean,
  ) {}

  message(message: Json): boolean {
    return this.#next(Object.getPrototypeOf(message)) && this.#next(message.toJSON) && this.#members(message, 0);
  }

  #next(item: unknown): boolean {
    return this.records ? this.content.push(item) > 0 : this.content[this.#at++] === item;
  }

  #members(members: Json, depth: number): boolean {
    for (const key in members) if (!this.#next(key) || !this.#value(members[key], depth + 1)) return false;
    return this.#next(END);
  }

  #value(value: unknown, depth: number): boolean {
    if (typeof value !== "object" || value === null)
      return typeof value !== "function" && typeof value !== "symbol" && typeof value !== "bigint" && this.#next(value);
    if (depth > MAX_CONTENT_DEPTH || (value as Json).toJSON !== undefined) return false;
    const prototype: unknown = Object.getPrototypeOf(value);
    if (prototype === Object.prototype) return this.#next(OBJECT) && this.#members(value as Json, depth);
    if (prototype !== Array.prototype || !this.#next(ARRAY)) return false;
    for (const item of value as unknown[]) if (!this.#value(item, depth + 1)) return false;
    return this.#next(END);
  }
}
