// What the server's Store needs of the project's code: its embeddings, or its own store.

import type { Item, MatchCondition, Operation } from "@langchain/langgraph";

import { encode } from "./encoding.ts";
import { type Call, type Json, type Message, ValueError } from "./link.ts";
import type { Project } from "./project.ts";
import type { WireItem, WireResult } from "./store.ts";

interface WireOperation {
  op: string;
  namespace?: string[];
  key?: string;
  value?: Json;
  index?: false | string[];
  ttl?: number;
  namespace_prefix?: string[];
  filter?: Json;
  query?: string;
  match_conditions?: { match_type: MatchCondition["matchType"]; path: string[] }[];
  max_depth?: number;
  limit?: number;
  offset?: number;
}

export async function embed(
  { embeddings }: Project,
  _call: Call,
  { texts, query }: { texts: string[]; query: boolean },
): Promise<Message> {
  if (!embeddings) throw new Error("langgraph.json has no store.index");
  const vectors = await (query
    ? Promise.all(texts.map((text) => embeddings.embedQuery(text)))
    : embeddings.embedDocuments(texts));
  return { blobs: [encode(vectors.map((vector) => Array.from(vector)))] };
}

export async function useCustomStore(
  { customStore }: Project,
  call: Call,
  { ops, writes }: { ops: WireOperation[]; writes: boolean },
): Promise<Message> {
  if (!customStore) throw new Error("langgraph.json has no store.path");
  // This fails if the server has meanwhile given the batch to another worker.
  if (writes) await call.ask("begin_write", null);
  const results: unknown[] = await customStore.batch(ops.map(operationOf));
  return { blobs: [encode(ops.map(({ op }, number) => answerOf(op, results[number])))] };
}

function operationOf({ op, namespace = [], key = "", limit = 0, offset = 0, ...request }: WireOperation): Operation {
  switch (op) {
    case "get":
      return { namespace, key };
    case "delete":
      return { namespace, key, value: null };
    case "put":
      if (request.ttl != null) throw new ValueError("ttl: a JavaScript store has no operation that takes one");
      return { namespace, key, value: request.value ?? {}, index: request.index ?? undefined };
    case "search":
      return {
        namespacePrefix: request.namespace_prefix ?? [],
        filter: request.filter ?? undefined,
        query: request.query,
        limit,
        offset,
      };
    default: {
      const matchConditions = request.match_conditions?.map(({ match_type: matchType, path }) => ({ matchType, path }));
      return { matchConditions, maxDepth: request.max_depth ?? undefined, limit, offset };
    }
  }
}

function answerOf(op: string, result: unknown): WireResult {
  if (op === "search")
    return {
      items: (result as (Item & { score?: number })[]).map((hit) => ({ ...wireItem(hit), score: hit.score ?? null })),
    };
  if (op === "list_namespaces") return { namespaces: result as string[][] };
  return op === "get" && result ? { item: wireItem(result as Item) } : {};
}

function wireItem({ namespace, key, value, createdAt, updatedAt }: Item): WireItem {
  return {
    namespace,
    key,
    value,
    created_at: new Date(createdAt).toISOString(),
    updated_at: new Date(updatedAt).toISOString(),
  };
}
