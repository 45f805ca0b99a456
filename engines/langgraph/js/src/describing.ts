// A graph's picture and schemas.

import { encode } from "./encoding.ts";
import type { Call, Json, Message } from "./link.ts";
import { log } from "./logging.ts";
import { type Graph, libraryConfig, type Project, type Use } from "./project.ts";

/** Where a StateGraph keeps the channels of its schemas. */
type Builder = Partial<Record<"_inputDefinition" | "_schemaDefinition" | "_configSchema", Json>>;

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
  const builder = (graph as { builder?: Builder }).builder ?? {};
  const keysOf = (definition?: Json): string[] | undefined => definition && Object.keys(definition);
  const context = orNothing(() => typed.getConfigTypeSchema(graph)) ?? untyped(keysOf(builder._configSchema));
  return {
    input_schema:
      orNothing(() => typed.getInputTypeSchema(graph)) ??
      untyped(keysOf(builder._inputDefinition) ?? graph.inputChannels),
    output_schema: orNothing(() => typed.getOutputTypeSchema(graph)) ?? untyped(graph.outputChannels),
    state_schema: orNothing(() => typed.getStateTypeSchema(graph)) ?? untyped(graph.streamChannelsAsIs),
    // Older frontends build their settings forms from config_schema.
    config_schema: context,
    context_schema: context,
  };
}

function orNothing(make: () => unknown): unknown {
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
