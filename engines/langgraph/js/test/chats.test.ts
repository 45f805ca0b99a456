// The caches for chats against the library's serializer.

import { AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { MemorySaver, Send } from "@langchain/langgraph";
import fc from "fast-check";
import { expect, test, vi } from "vitest";

import { encode } from "../src/encoding.ts";
import type { Json } from "../src/link.ts";
import { Memo } from "../src/memo.ts";
import { serializer } from "../src/serializer.ts";
import { encodeState } from "../src/state_encoding.ts";

const library = new MemorySaver().serde;

function chat(): unknown[] {
  const usage_metadata = { input_tokens: 1, output_tokens: 0, total_tokens: 1 };
  return [
    new SystemMessage({ id: "0", content: "a" }),
    new HumanMessage({ id: "1", content: [{ type: "text", text: "a" }], additional_kwargs: { a: 1 } }),
    new AIMessage({ id: "2", content: "", tool_calls: [{ id: "c", name: "f", args: { a: [1, { b: 1 }] } }] }),
    new ToolMessage({ id: "3", content: "a", tool_call_id: "c", artifact: { a: [0] }, name: undefined }),
    new AIMessage({ id: "4", content: "a", usage_metadata, response_metadata: { a: { b: [] } } }),
    new AIMessageChunk({ id: "5", content: "é" }),
    new HumanMessage({ id: "6", content: "a" }),
    new HumanMessage({ id: "6", content: "b" }),
  ];
}

/** Every mutable part of a value. */
function containers(value: unknown, found = new Set<Json>()): Set<Json> {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value) || found.has(value as Json))
    return found;
  found.add(value as Json);
  for (const member of Object.values(value)) containers(member, found);
  return found;
}

/** Tells apart what toEqual does not: classes, and the order of keys. */
function exactly(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  const members = Object.entries(value).map(([key, member]) => [key, exactly(member)]);
  return [value.constructor?.name, members];
}

// Few, so that the same message comes up again; and many of them are equal, or look alike once encoded.
const values = fc.constantFrom<() => unknown>(
  ...[0, -0, 1, "1", true, "a", "\ud800", null, undefined, NaN].map((scalar) => () => scalar),
  ...[[], {}, [1], { 0: 1 }, [undefined], { a: undefined }, { a: 1, b: 1 }, { b: 1, a: 1 }, [[], 1], [[1]]].map(
    (plain) => () => structuredClone(plain),
  ),
  () => new Date(0),
  () => new Date(0).toJSON(),
  () => new Map([["a", 1]]),
  () => new Uint8Array([1]),
  () => ({ lc: 2, type: "undefined" }),
  () => ({ __lc_escaped__: { a: 1 } }),
  () => ({ toJSON: () => 1 }),
  () => new HumanMessage({ id: "inner", content: "a" }),
);
const steps = fc.record({
  part: fc.nat(),
  key: fc.oneof({ arbitrary: fc.nat(), weight: 3 }, fc.constantFrom("a", "name", "some_field", "lc")),
  change: fc.constantFrom("set", "set", "set", "set", "delete", "move", "loop"),
  value: values,
  reload: fc.boolean(),
});

/** Returns the messages as loaded the fast way, if the library can load them. */
async function check(messages: unknown[], state: Json): Promise<unknown[] | undefined> {
  expect(encodeState(state).toString()).toBe(encode(state).toString());
  let stored: [string, Uint8Array] = ["", new Uint8Array()];
  for (const value of [[new Send("tools", state)], state, messages]) {
    stored = await library.dumpsTyped(value);
    const text = Buffer.from(stored[1]).toString();
    if (text.startsWith('"[unable')) {
      await expect(serializer.dumpsTyped(value)).rejects.toThrow("cannot serialize");
    } else {
      const [type, data] = await serializer.dumpsTyped(value);
      expect([type, Buffer.from(data).toString()]).toEqual([stored[0], text]);
    }
  }
  const expected: unknown = await library.loadsTyped(...stored).catch(() => undefined);
  if (!Array.isArray(expected)) return undefined;
  const first = (await serializer.loadsTyped(...stored)) as unknown[];
  const second = (await serializer.loadsTyped(...stored)) as unknown[];
  expect([exactly(first), exactly(second)]).toEqual([exactly(expected), exactly(expected)]);
  expect(containers([first, second]).size).toBe(1 + containers(first).size + containers(second).size);
  return second;
}

test("the caches give what the library would, while messages change in place", async () => {
  const property = fc.asyncProperty(fc.array(steps, { minLength: 1, maxLength: 5 }), async (changes) => {
    const state = { count: 1, messages: chat(), other: {} };
    for (const { part, key, change, value, reload } of changes) {
      const loaded = await check(state.messages, state);
      if (reload && loaded) state.messages = loaded;
      const parts = [...containers(state)].slice(2);
      const target = parts[part % parts.length] as Json;
      const keys = Object.keys(target);
      const name = typeof key === "string" && !Array.isArray(target) ? key : (keys[Number(key) % keys.length] ?? "0");
      const earlier = target[name];
      if (change === "delete" || change === "move") delete target[name];
      if (change !== "delete") target[name] = change === "move" ? earlier : change === "loop" ? state : value();
    }
    await check(state.messages, state);
  });
  await fc.assert(property, { numRuns: Number(process.env.RUNS ?? 40) });
});

test("a message that changes just after a write began is stored as it was", async () => {
  const messages = chat() as HumanMessage[];
  messages[0] = new HumanMessage({ id: "new", content: "before" });
  const [, expected] = await library.dumpsTyped(messages);
  const writing = serializer.dumpsTyped(messages);
  messages[0].content = "after";
  expect(Buffer.from((await writing)[1]).toString()).toBe(Buffer.from(expected).toString());
});

test("a known chat is neither encoded again nor given to the library's loader", async () => {
  const messages = chat().with(7, new HumanMessage({ id: "7", content: "b" }));
  await check(messages, { messages });
  const prototype = Object.getPrototypeOf(library) as typeof library;
  const [dumps, loads] = [vi.spyOn(prototype, "dumpsTyped"), vi.spyOn(prototype, "loadsTyped")];
  await serializer.loadsTyped(...(await serializer.dumpsTyped(messages)));
  expect([dumps.mock.calls, loads.mock.calls]).toEqual([[[expect.any(String)]], []]);
  vi.restoreAllMocks();
});

test("a memo stays within its size and keeps what is used", () => {
  const memo = new Memo(100);
  memo.add("used", { bytes: 10 });
  const keys = Array.from({ length: 100 }, (_, number) => String(number));
  for (const key of keys) {
    memo.add(key, { bytes: 10 });
    expect(memo.get("used")).toBeDefined();
  }
  expect(keys.slice(0, 80).filter((key) => memo.get(key))).toEqual([]);
});
