// Keeps the libraries from sending the user and the forwarded headers of a config to other servers.

import { LangChainTracer } from "@langchain/core/tracers/tracer_langchain";

import type { Handler } from "./dispatch.ts";
import type { Json } from "./link.ts";
import type { Use } from "./project.ts";

/**
 * The server sets this in `configurable` when it adds a user or headers. It has the headers' names, separated by commas.
 * It is a string so that it reaches every place that the headers themselves reach.
 */
const PRIVATE_SETTING = "cairn_private";
const AUTH_PREFIX = "langgraph_auth_";

/** Guards the libraries before the first call that has something private, since RemoteGraph takes long to import. */
export function guardingCredentials(operations: Record<string, Handler>): Record<string, Handler> {
  let guarded: Promise<void> | undefined;
  const guarding =
    (operation: Handler): Handler =>
    async (call, args) => {
      if ((args as Partial<Use>).config?.configurable[PRIVATE_SETTING] !== undefined)
        await (guarded ??= guardRemoteGraphs().then(guardTraces));
      return operation(call, args);
    };
  return Object.fromEntries(Object.entries(operations).map(([name, operation]) => [name, guarding(operation)]));
}

function withoutHeaders(settings: Json): [string, unknown][] {
  const listed = settings[PRIVATE_SETTING];
  const names = [PRIVATE_SETTING, ...(typeof listed === "string" ? listed.split(",") : [])];
  return Object.entries(settings).filter(([key]) => !names.includes(key));
}

/** RemoteGraph sends all of `configurable`, and the remote server stores that with its run. */
async function guardRemoteGraphs(): Promise<void> {
  const { RemoteGraph } = await import("@langchain/langgraph/remote");
  const remote = RemoteGraph.prototype as unknown as { _sanitizeConfig?: (config: { configurable?: Json }) => unknown };
  const sanitize = remote._sanitizeConfig;
  if (sanitize === undefined)
    throw new Error("this @langchain/langgraph has no RemoteGraph._sanitizeConfig, so it could pass on credentials");
  remote._sanitizeConfig = function (config) {
    if (config.configurable?.[PRIVATE_SETTING] === undefined) return sanitize.call(this, config);
    const settings = withoutHeaders(config.configurable).filter(([key]) => !key.startsWith(AUTH_PREFIX));
    return sanitize.call(this, { ...config, configurable: Object.fromEntries(settings) });
  };
}

/** The libraries copy every plain value in `configurable` to the metadata of LangSmith's traces, by this method. */
function guardTraces(): void {
  const tracer = LangChainTracer.prototype as { copyWithTracingConfig?: (options: { metadata?: Json }) => unknown };
  const copy = tracer.copyWithTracingConfig;
  if (copy === undefined) return;
  tracer.copyWithTracingConfig = function (options) {
    const metadata = options.metadata && Object.fromEntries(withoutHeaders(options.metadata));
    return copy.call(this, { ...options, metadata });
  };
}
