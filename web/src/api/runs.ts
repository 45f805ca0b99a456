import type { Command, Config } from "@langchain/langgraph-sdk";

import { asText, isEmpty, type JsonObject } from "../lib/json";
import { client } from "./client";
import type { RunStatus, ThreadRow } from "./types";

export type Durability = "sync" | "async" | "exit";

export interface RunOptions {
  input?: JsonObject | null;
  command?: Command;
  checkpointId?: string;
  context?: unknown;
  config?: Config;
  durability?: Durability;
}

export function isActive(status: RunStatus): boolean {
  return status === "pending" || status === "running";
}

export function assistantOf(thread: ThreadRow): string {
  return asText(thread.metadata.assistant_id ?? thread.metadata.graph_id);
}

/** Carries a thread on with the assistant and settings of its last run, which the server keeps for that run only. */
export async function continueThread(thread: ThreadRow, options: RunOptions): Promise<void> {
  const [last] = await client.runs.list(thread.thread_id, { limit: 1 });
  const { context, config, durability } = (last?.kwargs ?? {}) as RunOptions;
  const configurable = Object.entries(config?.configurable ?? {}).filter(([key]) => !key.startsWith("checkpoint_"));
  await client.runs.create(thread.thread_id, last?.assistant_id ?? assistantOf(thread), {
    context: isEmpty(context) ? undefined : context,
    config: { recursion_limit: config?.recursion_limit, configurable: Object.fromEntries(configurable) },
    durability,
    multitaskStrategy: "reject",
    // If somebody else has answered meanwhile, this answer must not count for a later question.
    strictResume: options.command !== undefined,
    ...options,
  });
}
