// Caches the encoding of messages, which a long chat would otherwise repeat at every step.
// A result is used only if the message's whole content is what it was, so a change in place is always seen.

import { randomUUID } from "node:crypto";

import { contentOf, hasContent, isKnownMessage } from "./contents.ts";
import { classTag } from "./internals.ts";
import type { Json } from "./link.ts";
import { Memo } from "./memo.ts";

const MIN_CHAT_LENGTH = 8;
/** A wider container is data of some other kind, and not worth searching for chats. */
const MAX_STATE_WIDTH = 64;
/** For a larger message most of the time goes into copying bytes, which a cache does not save. */
const MAX_ENTRY_BYTES = 256 << 10;
const STAND_IN = `chat-${randomUUID()}-`;
const [OPEN, COMMA, CLOSE] = [Buffer.from("["), Buffer.from(","), Buffer.from("]")];

/** A message's content, and how it is stored and shown. None of it ever changes. */
export interface Entry {
  content: unknown[];
  bytes: number;
  stored?: Uint8Array;
  shown?: Uint8Array;
}

export type Chat = { message: Json; entry: Entry }[];

const byId = new Memo<Entry>();

/** Returns the value with a stand-in for each chat at most `depth` containers down, and adds those to `chats`. */
export function withStandIns(value: unknown, depth: number, chats: Chat[]): unknown {
  try {
    const outline = replaceChats(value, depth, chats);
    // In the copy, a cycle leads back to the original, so the encoder would cut it at a different place.
    if (chats.length === 0 || !hasCycle(outline, [])) return outline;
  } catch {
    // A getter may throw anything. That is for the encoder to deal with.
  }
  chats.length = 0;
  return value;
}

function hasCycle(value: unknown, ancestors: unknown[]): boolean {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  if (ancestors.includes(value)) return true;
  ancestors.push(value);
  const found = Object.values(value).some((member) => hasCycle(member, ancestors));
  ancestors.pop();
  return found;
}

function replaceChats(value: unknown, depth: number, chats: Chat[]): unknown {
  if (typeof value !== "object" || value === null) return value;
  const prototype: unknown = Object.getPrototypeOf(value);
  const members = value as Json;
  if (members.toJSON !== undefined && classTag(members) !== "Send") return value;
  const chat = prototype === Array.prototype ? asChat(value as unknown[]) : undefined;
  if (chat) return STAND_IN + (chats.push(chat) - 1);
  if (depth === 0) return value;
  const before = chats.length;
  const inner = (item: unknown): unknown => replaceChats(item, depth - 1, chats);
  let copy = value;
  if (prototype === Array.prototype) {
    if ((value as unknown[]).length <= MAX_STATE_WIDTH) copy = (value as unknown[]).map(inner);
  } else if (prototype === Object.prototype && classTag(members) === undefined) {
    const keys = Object.keys(value);
    if (keys.length <= MAX_STATE_WIDTH) copy = Object.fromEntries(keys.map((key) => [key, inner(members[key])]));
  } else if (classTag(members) === "Send" && prototype !== Object.prototype) {
    // Prebuilt agents put their state into each.
    copy = Object.assign(Object.create(prototype as object) as object, value, { args: inner(members.args) });
  }
  return chats.length > before ? copy : value;
}

function asChat(items: unknown[]): Chat | undefined {
  if (items.length < MIN_CHAT_LENGTH) return undefined;
  const chat: Chat = [];
  for (const message of items) {
    if (!isKnownMessage(message) || typeof message.id !== "string") return undefined;
    let entry = byId.get(message.id);
    if (entry === undefined || !hasContent(message, entry.content)) {
      const content = contentOf(message);
      if (content === undefined) return undefined;
      entry = { content, bytes: sizeOf(content) };
      if (entry.bytes <= MAX_ENTRY_BYTES) byId.add(message.id, entry);
    }
    chat.push({ message, entry });
  }
  return chat;
}

/** Estimates the size of an entry together with both of its encodings. */
function sizeOf(content: unknown[]): number {
  return content.reduce<number>((sum, item) => sum + 16 + (typeof item === "string" ? 2 * item.length : 0), 600);
}

/** Puts the chats' encoded messages where their stand-ins are in JSON. */
export function withChats(json: Uint8Array, chats: Uint8Array[][]): Buffer {
  const outline = Buffer.from(json.buffer, json.byteOffset, json.byteLength);
  const parts: Uint8Array[] = [];
  let read = 0;
  for (let at; (at = outline.indexOf(`"${STAND_IN}`, read)) >= 0;) {
    const end = outline.indexOf('"', at + 1);
    const chat = chats[Number(outline.toString("latin1", at + 1 + STAND_IN.length, end))] ?? [];
    parts.push(outline.subarray(read, at));
    chat.forEach((message, number) => parts.push(number === 0 ? OPEN : COMMA, message));
    parts.push(CLOSE);
    read = end + 1;
  }
  parts.push(outline.subarray(read));
  return Buffer.concat(parts);
}
