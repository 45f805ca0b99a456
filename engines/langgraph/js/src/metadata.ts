// A checkpoint's metadata also tells of the run that made it, as it does in Python, where the library sees to that.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointMetadata } from "@langchain/langgraph-checkpoint";

import type { Json } from "./link.ts";

const UNRECORDED =
  /^(__|langgraph_(auth_|request_id$|(step|node|triggers|path|checkpoint_ns)$)|(thread_id|checkpoint_(id|ns|map))$)/;

/** Credentials must not go along. */
export function recorded(
  config: RunnableConfig,
  metadata: CheckpointMetadata,
  secretKeys: string[],
): CheckpointMetadata {
  const configurable = (config.configurable ?? {}) as Json;
  // By value, because the library copies some settings into the config's metadata.
  const isSecret = (key: string, value: unknown): boolean => secretKeys.includes(key) && value === configurable[key];
  const simple = Object.entries({ ...configurable, ...config.metadata }).filter(
    ([key, value]) =>
      ["string", "number", "boolean"].includes(typeof value) && !UNRECORDED.test(key) && !isSecret(key, value),
  );
  return { ...Object.fromEntries(simple), ...metadata };
}
