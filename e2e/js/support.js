import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { Client } from "@langchain/langgraph-sdk";

// Without a URL the SDK would pick a port of its own.
const apiUrl = process.env.CAIRN_TEST_URL;
assert.ok(apiUrl, "CAIRN_TEST_URL is not set: run `scripts/with-services pytest e2e/test_javascript_sdk.py`");

// test_javascript_sdk.py holds the answers against the OpenAPI document.
const plainFetch = globalThis.fetch;
globalThis.fetch = async (url, options) => {
  const response = await plainFetch(url, options);
  const type = response.headers.get("Content-Type") ?? "";
  // An answer without a length may be waiting for a run.
  const body = response.headers.has("Content-Length") ? await response.clone().text() : null;
  const answer = [options?.method ?? "GET", new URL(response.url).pathname, response.status, type, body];
  appendFileSync(join(tmpdir(), "answers.jsonl"), JSON.stringify(answer) + "\n");
  return response;
};

export const client = new Client({ apiUrl, apiKey: null });

export async function newThread(options) {
  return (await client.threads.create(options)).thread_id;
}

/** The graph `steps` waits in its second node until the gate in its input is opened. */
export function newGate() {
  const gate = join(tmpdir(), randomUUID());
  return { gate, open: () => writeFile(gate, "") };
}

export async function collect(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

export function dataOf(parts, event) {
  return parts.filter((part) => part.event === event).map((part) => part.data);
}

export async function eventually(check) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const result = await check();
    if (result) return result;
    assert.ok(Date.now() < deadline, `gave up waiting for ${check}`);
    await setTimeout(50);
  }
}
