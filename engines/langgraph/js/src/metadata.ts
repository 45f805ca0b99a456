// Adds the run's settings to a checkpoint's metadata. The Python library does this itself.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointMetadata } from "@langchain/langgraph-checkpoint";

import type { Json } from "./link.ts";

const UNRECORDED =
  /^(__|langgraph_(auth_|request_id$|(step|node|triggers|path|checkpoint_ns)$)|(thread_id|checkpoint_(id|ns|map))$)/;

/** Returns the metadata to store, without credentials. */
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
