import type { Command, Config, Run } from "@langchain/langgraph-sdk";

import { asText, isEmpty, type JsonObject } from "../lib/json";
import { client } from "./client";
import type { RunStatus, Schemas, ThreadRow } from "./types";

export type Durability = NonNullable<Schemas["RunRequest"]["durability"]>;

type Breakpoints = "*" | string[];

export interface RunOptions {
  input?: JsonObject | null;
  command?: Command;
  checkpointId?: string;
  context?: unknown;
  config?: Config;
  durability?: Durability;
  interruptBefore?: Breakpoints;
  interruptAfter?: Breakpoints;
}

export function isActive(status: RunStatus): boolean {
  return status === "pending" || status === "running";
}

export function assistantOf(thread: ThreadRow): string {
  return asText(thread.metadata.assistant_id ?? thread.metadata.graph_id);
}

export async function lastRun(threadId: string): Promise<Run | undefined> {
  return (await client.runs.list(threadId, { limit: 1 }))[0];
}

/** A run that goes on from another must stop where that one would have: a breakpoint may guard a tool. */
export function breakpointsOf(run: Run | undefined): RunOptions {
  const kwargs = (run?.kwargs ?? {}) as { interrupt_before?: Breakpoints; interrupt_after?: Breakpoints };
  return { interruptBefore: kwargs.interrupt_before, interruptAfter: kwargs.interrupt_after };
}

/** Carries a thread on with the assistant and settings of its last run, which the server keeps for that run only. */
export async function continueThread(thread: ThreadRow, options: RunOptions): Promise<void> {
  const last = await lastRun(thread.thread_id);
  const { context, config, durability } = (last?.kwargs ?? {}) as RunOptions;
  const configurable = Object.entries(config?.configurable ?? {}).filter(([key]) => !key.startsWith("checkpoint_"));
  await client.runs.create(thread.thread_id, last?.assistant_id ?? assistantOf(thread), {
    context: isEmpty(context) ? undefined : context,
    config: {
      recursion_limit: config?.recursion_limit,
      tags: config?.tags,
      configurable: Object.fromEntries(configurable),
    },
    durability,
    ...breakpointsOf(last),
    multitaskStrategy: "reject",
    // If somebody else has answered meanwhile, this answer must not count for a later question.
    strictResume: options.command !== undefined,
    ...options,
  });
}
