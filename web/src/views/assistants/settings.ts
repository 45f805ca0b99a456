import type { AssistantVersion, Config } from "@langchain/langgraph-sdk";

import { isEmpty, sameJson, type JsonObject } from "../../lib/json";

/** The config without a configurable that only mirrors the context. */
export function ownConfig({ config, context }: AssistantVersion): Config {
  const { configurable, ...rest } = config;
  return sameJson(configurable, context) ? rest : config;
}

/** What one version may have otherwise than another. */
export function settingsOf(version: AssistantVersion): JsonObject {
  const { name, description, graph_id, context, metadata } = version;
  const settings = Object.entries({ name, description, graph_id, context, config: ownConfig(version), metadata });
  return Object.fromEntries(settings.filter(([, value]) => !isEmpty(value)));
}
