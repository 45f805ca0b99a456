// Keeps the libraries from sending the user and the forwarded headers of a config to other servers.

import { ensureConfig, type RunnableConfig } from "@langchain/core/runnables";
import { LangChainTracer } from "@langchain/core/tracers/tracer_langchain";

import type { Handler } from "./dispatch.ts";
import { Checks, COPY_TRACER, filterRemoteConfigs, filterTraceMetadata, SANITIZE_CONFIG } from "./internals.ts";
import type { Json } from "./link.ts";
import { checkClients } from "./loopback.ts";
import type { Settings, Use } from "./project.ts";

/**
 * The server sets this in `configurable` when it adds a user or headers. It has the headers' names, separated by commas.
 * It is a string so that it reaches every place that the headers themselves reach.
 */
const PRIVATE_SETTING = "cairn_private";
const AUTH_PREFIX = "langgraph_auth_";
export const TRACING_VARIABLES = [
  "LANGSMITH_TRACING_V2",
  "LANGCHAIN_TRACING_V2",
  "LANGSMITH_TRACING",
  "LANGCHAIN_TRACING",
];

export function isTracing(): boolean {
  return TRACING_VARIABLES.some((name) => process.env[name] === "true");
}

/**
 * Guards RemoteGraph and checks the SDK at once, if the server gives graphs credentials. Other servers skip that, because
 * importing the two would add a tenth to every start. They may still get a run that a replica with other settings made,
 * so the first call with a user or headers makes up for it. If that fails, so does each such call.
 */
export async function guardingCredentials(
  operations: Record<string, Handler>,
  { files, credentials }: Pick<Settings, "files" | "credentials">,
): Promise<Record<string, Handler>> {
  let guarded: Promise<void> | undefined;
  const guard = (): Promise<void> => (guarded ??= guardRemoteGraphs(files).then(() => checkClients(files)));
  if (credentials) await guard();
  const guarding =
    (operation: Handler): Handler =>
    async (call, args) => {
      if ((args as Partial<Use>).config?.configurable[PRIVATE_SETTING] !== undefined) await guard();
      return operation(call, args);
    };
  return Object.fromEntries(Object.entries(operations).map(([name, operation]) => [name, guarding(operation)]));
}

function withoutHeaders(settings: Json): Json {
  const listed = settings[PRIVATE_SETTING];
  if (listed === undefined) return settings;
  const names = [PRIVATE_SETTING, ...(typeof listed === "string" ? listed.split(",") : [])];
  return Object.fromEntries(Object.entries(settings).filter(([key]) => !names.includes(key)));
}

function withoutCredentials(settings: Json): Json {
  if (settings[PRIVATE_SETTING] === undefined) return settings;
  return Object.fromEntries(Object.entries(withoutHeaders(settings)).filter(([key]) => !key.startsWith(AUTH_PREFIX)));
}

/** RemoteGraph sends all of `configurable`, and the remote server stores that with its run. */
async function guardRemoteGraphs(files: string[]): Promise<void> {
  const { RemoteGraph } = await import("@langchain/langgraph/remote");
  const guarantee = "that a RemoteGraph does not pass on users' credentials";
  await new Checks("@langchain/langgraph", files).required(`RemoteGraph.${SANITIZE_CONFIG}`, guarantee, () =>
    filterRemoteConfigs(RemoteGraph, withoutCredentials),
  );
}

/** The libraries copy every plain value in `configurable` to the metadata of LangSmith's traces. */
export async function guardTraces(files: string[]): Promise<void> {
  const checks = new Checks("@langchain/core", files);
  const guard = (): boolean => filterTraceMetadata(LangChainTracer, withoutHeaders);
  // Older releases copy them to the config's own metadata instead, where they cannot be filtered.
  const isOlder = ensureConfig<RunnableConfig>({ configurable: { setting: "value" } }).metadata?.setting !== undefined;
  if (isOlder && !isTracing()) return;
  if (isTracing() && !isOlder)
    await checks.required(COPY_TRACER, "that forwarded headers stay out of LangSmith's traces", guard);
  else await checks.optional(COPY_TRACER, "forwarded headers would appear in LangSmith's traces", guard);
}
