// How the graphs tell a test what they do, and wait for it. Both go through files in PROBE_DIR.

import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { getConfig } from "@langchain/langgraph";

const fileOf = (config, kind) => `${process.env.PROBE_DIR}/${config.configurable.thread_id}.${kind}`;

export function trace(event, outsideTasks) {
  const config = outsideTasks ?? getConfig();
  const key = outsideTasks ? null : config.configurable.__cairn_task_key();
  const entry = { event, run: config.configurable.run_id, attempt: config.metadata.run_attempt, key, pid: process.pid };
  appendFileSync(fileOf(config, "trace"), `${JSON.stringify(entry)}\n`);
}

/** Throws if the thread's trace has just reached the length that the setting `fail_at` gives. */
export function failIfDue(config = getConfig()) {
  const length = readFileSync(fileOf(config, "trace"), "utf8").split("\n").length - 1;
  if (config.configurable.fail_at === length) throw new Error("a bug");
}

const isOpen = () => existsSync(fileOf(getConfig(), "open"));

export async function gate({ signal } = getConfig()) {
  while (!isOpen()) await sleep(50, undefined, { signal });
}

export function blockingGate() {
  while (!isOpen()) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
}
