// A checkpoint's metadata also tells of the run that made it, as it does in Python, where the library sees to that.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointMetadata } from "@langchain/langgraph-checkpoint";

import type { Json } from "./link.ts";

const UNRECORDED = /^(__|langgraph_(auth_|request_id$|(step|node|triggers|path|checkpoint_ns)$)|(thread_id|checkpoint_(id|ns|map))$)/;

/** Credentials must not go along. */
export function recorded(config: RunnableConfig, metadata: CheckpointMetadata, secretKeys: string[]): CheckpointMetadata {
  const settings = Object.entries((config.configurable ?? {}) as Json).filter(([key]) => !secretKeys.includes(key));
  const simple = [...settings, ...Object.entries(config.metadata ?? {})].filter(
    ([key, value]) => ["string", "number", "boolean"].includes(typeof value) && !UNRECORDED.test(key),
  );
  return { ...Object.fromEntries(simple), ...metadata };
}
