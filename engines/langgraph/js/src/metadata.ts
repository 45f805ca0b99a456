// Adds the run's settings to a checkpoint's metadata. The Python library does this itself.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointMetadata } from "@langchain/langgraph-checkpoint";

import type { Json } from "./link.ts";

const UNRECORDED = /^(__|langgraph_(auth_|request_id$)|(thread_id|checkpoint_(id|ns|map))$)/;
/** As on the official server, these are kept only for a subgraph, where they name its caller. */
const OF_CALLER = /^langgraph_(step|node|triggers|path|checkpoint_ns)$/;

/** Returns the metadata to store, without credentials. */
export function recorded(
  config: RunnableConfig,
  metadata: CheckpointMetadata,
  secretKeys: string[],
): CheckpointMetadata {
  const configurable = (config.configurable ?? {}) as Json;
  // By value, because the library copies some settings into the config's metadata.
  const isSecret = (key: string, value: unknown): boolean => secretKeys.includes(key) && value === configurable[key];
  const kept = Object.entries({ ...configurable, ...config.metadata }).filter(([key, value]) =>
    OF_CALLER.test(key)
      ? Boolean(configurable.checkpoint_ns)
      : ["string", "number", "boolean"].includes(typeof value) && !UNRECORDED.test(key) && !isSecret(key, value),
  );
  return { ...Object.fromEntries(kept), ...metadata };
}
