// Encodes values that may hold a long chat. This is not in encoding.ts, because that must load without the library.

import { type Chat, withChats, withStandIns } from "./chats.ts";
import { encode } from "./encoding.ts";

const STATE_DEPTHS = new Map(Object.entries({ values: 1, updates: 2, checkpoints: 2, tasks: 2, debug: 3, events: 3 }));

/** How far down in an event of that name a whole chat may be. */
export function stateDepthOf(event: string): number {
  return STATE_DEPTHS.get(event) ?? 0;
}

/** As encode does, but faster for what may hold a long chat, at most `depth` containers down. */
export function encodeState(value: unknown, depth = 1): Buffer {
  const chats: Chat[] = [];
  const outline = encode(withStandIns(value, depth, chats));
  if (chats.length === 0) return outline;
  // Copied, because a small Buffer keeps a whole pool alive.
  const shown = chats.map((chat) =>
    chat.map(({ message, entry }) => (entry.shown ??= new Uint8Array(encode(message)))),
  );
  return withChats(outline, shown);
}
