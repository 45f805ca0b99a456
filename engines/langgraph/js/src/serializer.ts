// Wraps the library's serializer, so that it never drops a value silently and can load whatever it has stored.

import { type BaseCheckpointSaver, MemorySaver } from "@langchain/langgraph";

import { isStoredChat, loadChat } from "./chat_loading.ts";
import { type Chat, withChats, withStandIns } from "./chats.ts";
import { isStoredDeltaSnapshot, UNSERIALIZABLE } from "./internals.ts";
import type { Json } from "./link.ts";

type Serializer = BaseCheckpointSaver["serde"];

const library = new MemorySaver().serde;
const UNSERIALIZABLE_BYTES = Buffer.from(UNSERIALIZABLE);
/** Down to the messages in the state of a Send in a list. */
const CHAT_DEPTH = 3;

export const serializer: Serializer = {
  async dumpsTyped(value: unknown) {
    const [type, data] = await dump(value);
    if (typeof value !== "string" && UNSERIALIZABLE_BYTES.equals(data)) {
      throw new TypeError(
        "LangGraph cannot serialize a value of the state: it holds a BigInt, or a toJSON that throws",
      );
    }
    return [type, data];
  },

  async loadsTyped(type: string, data: Uint8Array | string): Promise<unknown> {
    if (type === "msgpack")
      throw new TypeError("the thread's checkpoints are of a Python graph; another language cannot read them");
    try {
      if (type === "json" && typeof data !== "string" && isStoredChat(data))
        return await loadChat(data, (json) => library.loadsTyped(type, json));
      return await library.loadsTyped(type, data);
    } catch (error) {
      if (type !== "json") throw error;
      return loadLeniently(JSON.parse(Buffer.from(data).toString()));
    }
  },
};

/** The library reads a value as soon as it is called, and so does this: nothing can change it meanwhile. */
async function dump(value: unknown): Promise<[string, Uint8Array]> {
  const chats: Chat[] = [];
  const outline = withStandIns(value, CHAT_DEPTH, chats);
  if (chats.length === 0) return library.dumpsTyped(value);
  const unknown = chats.flat().filter(({ entry }) => entry.stored === undefined);
  const [[type, json]] = await Promise.all([
    library.dumpsTyped(outline),
    ...unknown.map(async ({ message, entry }) => {
      [, entry.stored] = await library.dumpsTyped(message);
    }),
  ]);
  const stored = chats.map((chat) => chat.map(({ entry }) => entry.stored as Uint8Array));
  const failed = stored.some((chat) =>
    chat.some((data) => data.length === UNSERIALIZABLE_BYTES.length && UNSERIALIZABLE_BYTES.equals(data)),
  );
  return [type, failed ? UNSERIALIZABLE_BYTES : withChats(json, stored)];
}

/** Users' data may look like a call of a constructor that the library does not allow. It stays data. */
async function loadLeniently(value: unknown): Promise<unknown> {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return Promise.all(value.map(loadLeniently));
  try {
    if ("lc" in value) return await library.loadsTyped("json", JSON.stringify(value));
  } catch {
    // Its members may still load.
  }
  const members = { ...value } as Json;
  for (const key of Object.keys(members)) members[key] = await loadLeniently(members[key]);
  if (!isStoredDeltaSnapshot(members)) return members;
  return Object.assign((await library.loadsTyped("json", JSON.stringify({ ...members, value: null }))) as Json, {
    value: members.value,
  });
}
