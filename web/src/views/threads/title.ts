import type { ThreadRow } from "../../api/types";
import { clip, shortId } from "../../lib/format";
import { previewOf } from "../../lib/messages";

/** The name that a frontend gave the thread, else its first words, else its id. */
export function threadTitle({ metadata, thread_id }: ThreadRow, firstMessage: unknown): string {
  const given = [metadata.title, metadata.thread_name, metadata.name].find((name) => typeof name === "string");
  return clip(given || previewOf(firstMessage) || `Thread ${shortId(thread_id)}`, 160);
}
