// Renders a thread's past states a page at a time, so that a long history takes no more memory than a short one.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointListOptions, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { encode } from "./encoding.ts";
import { forgiving } from "./forgiving.ts";
import type { Call, Json, Message } from "./link.ts";
import type { Graph, Project } from "./project.ts";
import { addressOf, type Row, Saver } from "./saver.ts";
import { type At, configAt, render } from "./state.ts";

/** States are handed to the server once this much has gathered. */
const BATCH_BYTES = 1 << 20;

interface HistoryQuery extends At {
  before: string;
  metadata: Json | null;
  limit: number;
  values: boolean;
}

/** Asks for the next page only when the library has used up the one before. */
class PagingSaver extends Saver {
  override async *list(config: RunnableConfig, options: CheckpointListOptions = {}): AsyncGenerator<CheckpointTuple> {
    const at = addressOf(config);
    const query = { ...at, before: options.before?.configurable?.checkpoint_id as unknown, limit: options.limit };
    for (let last = false; !last;) {
      const { args, blobs } = await this.call.ask<{ rows: Row[]; last: boolean }>("list_page", query, [
        encode(options.filter ?? {}),
      ]);
      for (const row of args?.rows ?? [])
        yield* this.fitted(await this.tuples(at.thread, { args: [row], blobs }), config);
      last = args?.last ?? true;
    }
  }
}

export function read(project: Project, call: Call, args: HistoryQuery): Promise<Message> {
  const before = args.before ? { configurable: { checkpoint_id: args.before } } : undefined;
  const options = { filter: args.metadata ?? undefined, before, limit: args.limit };
  const renderAll = async (graph: Graph): Promise<Message> => {
    const blobs: Buffer[] = [];
    for await (const snapshot of forgiving(graph, new Map()).getStateHistory(configAt(args), options)) {
      blobs.push(...render(args.values ? snapshot : { ...snapshot, values: null }));
      if (blobs.reduce((sum, blob) => sum + blob.length, 0) >= BATCH_BYTES)
        await call.ask("states", undefined, blobs.splice(0));
    }
    return { blobs };
  };
  return project.withGraph(call, args, "threads.read", renderAll, new PagingSaver(call));
}
