// Loads a stored chat without the library's general loader, which costs many times what the messages' constructors do.

import { contentOf, MAX_CONTENT_DEPTH, hasContent, isKnownMessage, MESSAGE_CLASSES } from "./contents.ts";
import { RESERVED_KEYS, STORED_CHAT_PREFIX, storedClassId } from "./internals.ts";
import type { Json } from "./link.ts";

type MessageClass = new (fields: Json) => Json;

const CLASSES = new Map(MESSAGE_CLASSES.map((kind) => [storedClassId(kind), kind as unknown as MessageClass]));
const START_OF_A_CHAT = Buffer.from(STORED_CHAT_PREFIX);
const MAX_SHAPES = 1000;

/** By class and names of fields: whether the library was seen to pass them to the constructor just as they are. */
const passedAsStored = new Map<string, boolean>();

export function isStoredChat(data: Uint8Array): boolean {
  return START_OF_A_CHAT.equals(data.subarray(0, START_OF_A_CHAT.length));
}

/** Always builds new objects. `load` is the library's way, for whatever is not an ordinary message. */
export async function loadChat(data: Uint8Array, load: (json: string) => Promise<unknown>): Promise<unknown[]> {
  const items = JSON.parse(new TextDecoder().decode(data)) as unknown[];
  const chat = [];
  for (const item of items) {
    const { lc, type, id, kwargs } = Object(item) as Json;
    const name = lc === 1 && type === "constructor" && Array.isArray(id) && id.length === 3 ? id.join() : "";
    const kind = Object.keys(Object(item) as Json).length === 4 ? CLASSES.get(name) : undefined;
    const fields = kind && isObject(kwargs) && !isUndefined(kwargs) ? plainCopy(kwargs, 0) : NOT_PLAIN;
    const shape = fields === NOT_PLAIN ? "" : name + JSON.stringify(Object.keys(fields as Json));
    if (kind && passedAsStored.get(shape)) {
      chat.push(new kind(fields as Json));
      continue;
    }
    const loaded = await load(JSON.stringify(item));
    if (kind && shape && !passedAsStored.has(shape) && passedAsStored.size < MAX_SHAPES)
      passedAsStored.set(shape, areAlike(loaded, new kind(fields as Json)));
    chat.push(loaded);
  }
  return chat;
}

function areAlike(loaded: unknown, built: Json): boolean {
  const content = contentOf(built);
  return content !== undefined && isKnownMessage(loaded) && hasContent(loaded, content);
}

const NOT_PLAIN = Symbol("not plain");

function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isUndefined(value: unknown): boolean {
  return isObject(value) && value.lc === 2 && value.type === "undefined" && Object.keys(value).length === 2;
}

/** Leaves out the members that were undefined, as the library does. */
function plainCopy(value: unknown, depth: number): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (depth > MAX_CONTENT_DEPTH) return NOT_PLAIN;
  if (Array.isArray(value)) {
    const items = value.map((item) => plainCopy(item, depth + 1));
    return items.includes(NOT_PLAIN) ? NOT_PLAIN : items;
  }
  const members: Json = {};
  for (const key in value) {
    const member = (value as Json)[key];
    if (RESERVED_KEYS.includes(key)) return NOT_PLAIN;
    if (!isUndefined(member) && (members[key] = plainCopy(member, depth + 1)) === NOT_PLAIN) return NOT_PLAIN;
  }
  return members;
}
