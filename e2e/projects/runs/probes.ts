// How the graphs tell a test what they do, and wait for it. Both go through files in PROBE_DIR.

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { getConfig } from "@langchain/langgraph";

const fileOf = (config, kind) => `${process.env.PROBE_DIR}/${config.configurable.thread_id}.${kind}`;

export function trace(event, outsideTasks) {
  const config = outsideTasks ?? getConfig();
  const key = outsideTasks ? null : config.configurable.__cairn_task_key();
  const entry = { event, run: config.configurable.run_id, attempt: config.metadata.run_attempt, key, pid: process.pid };
  appendFileSync(fileOf(config, "trace"), `${JSON.stringify(entry)}\n`);
}

const isOpen = () => existsSync(fileOf(getConfig(), "open"));

export async function gate({ signal } = getConfig()) {
  while (!isOpen()) await sleep(50, undefined, { signal });
}

export function blockingGate() {
  while (!isOpen()) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
}
