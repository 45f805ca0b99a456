// A graph's picture and schemas.

import { encode } from "./encoding.ts";
import { contextKeys, inputKeys, stateKeys } from "./internals.ts";
import type { Call, Json, Message } from "./link.ts";
import { log } from "./logging.ts";
import { type Graph, libraryConfig, type Project, type Use } from "./project.ts";

export function draw(project: Project, call: Call, args: Use & { xray: boolean | number }): Promise<Message> {
  return project.withGraph(call, args, "assistants.read", async (graph) => {
    const config = { ...libraryConfig(args.config), xray: args.xray };
    return { blobs: [encode((await graph.getGraphAsync(config)).toJSON())] };
  });
}

export function schemas(project: Project, call: Call, args: Use): Promise<Message> {
  return project.withGraph(call, args, "assistants.read", async (graph) => ({
    blobs: [encode({ graph_id: args.graph_id, ...(await schemasOf(graph)) })],
  }));
}

export function subgraphs(
  project: Project,
  call: Call,
  args: Use & { namespace: string; recurse: boolean },
): Promise<Message> {
  return project.withGraph(call, args, "assistants.read", async (graph) => {
    const found = new Map<string, Json>();
    for await (const [name, subgraph] of graph.getSubgraphsAsync(args.namespace || undefined, args.recurse)) {
      found.set(name, await schemasOf(subgraph as Graph));
    }
    return { blobs: [encode(found)] };
  });
}

/** Zod and StateSchema have types at run time. Of an Annotation there are only the names. */
async function schemasOf(graph: Graph): Promise<Json> {
  const typed = await import("@langchain/langgraph/zod/schema");
  const context = schemaOrUndefined(() => typed.getConfigTypeSchema(graph)) ?? untyped(contextKeys(graph));
  return {
    input_schema:
      schemaOrUndefined(() => typed.getInputTypeSchema(graph)) ?? untyped(inputKeys(graph) ?? graph.inputChannels),
    output_schema: schemaOrUndefined(() => typed.getOutputTypeSchema(graph)) ?? untyped(graph.outputChannels),
    state_schema: schemaOrUndefined(() => typed.getStateTypeSchema(graph)) ?? untyped(stateKeys(graph)),
    // Older frontends build their settings forms from config_schema.
    config_schema: context,
    context_schema: context,
  };
}

function schemaOrUndefined(make: () => unknown): unknown {
  try {
    return make();
  } catch (error) {
    log("debug", `no schema: ${String(error)}`);
  }
}

/** A single channel is the whole value, which may be anything. */
function untyped(channels: string | string[] | undefined): Json | null {
  if (!Array.isArray(channels)) return channels === undefined ? null : {};
  // Frontends offer a chat for a graph whose `messages` is a list.
  const fields = channels.map(
    (name) => [name, name === "messages" ? { type: "array", items: {}, langgraph_type: "messages" } : {}] as const,
  );
  return { type: "object", properties: Object.fromEntries(fields) };
}
