import type { ThreadRow } from "../../api/types";
import { UUID } from "../../lib/format";
import { isObject, parseJson, type JsonObject } from "../../lib/json";
import { previewOf } from "../../lib/messages";

export interface Search {
  /** What the server can match. */
  filter: { ids?: string[]; metadata: JsonObject; values: JsonObject };
  /** What must be looked for in the threads that it returns. */
  words: string[];
}

function valueOf(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

function assign(target: JsonObject, [key = "", ...rest]: string[], value: unknown): JsonObject {
  const inner = Object.hasOwn(target, key) && isObject(target[key]) ? target[key] : {};
  return { ...target, [key]: rest.length > 0 ? assign(inner, rest, value) : value };
}

/** Reads ids, key=value for metadata, values.key=value for state, and plain words. */
export function parseSearch(text: string): Search {
  const { filter, words }: Search = { filter: { metadata: {}, values: {} }, words: [] };
  for (const term of text.match(/(?:"[^"]*"|\S)+/g) ?? []) {
    const [, field = "metadata", path, value] = /^(?:(metadata|values)\.)?([^="]+)=(.+)$/.exec(term) ?? [];
    const part = field as "metadata" | "values";
    if (UUID.test(term)) filter.ids = [...(filter.ids ?? []), term];
    else if (path && value) filter[part] = assign(filter[part], path.split("."), valueOf(value));
    else words.push(term.replaceAll('"', "").toLowerCase());
  }
  return { filter, words };
}

export function hasWords({ thread_id, metadata, extracted }: ThreadRow, words: string[]): boolean {
  const parts = [
    thread_id,
    JSON.stringify(Object.values(metadata)),
    previewOf(extracted?.first),
    previewOf(extracted?.last),
  ];
  const text = parts.join("\n").toLowerCase();
  return words.every((word) => text.includes(word));
}
