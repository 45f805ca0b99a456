// The store that graphs are given. The server's package `store` defines the JSON of its operations.

import { BaseStore, type Item, type Operation, type OperationResults } from "@langchain/langgraph";

import { encode } from "./encoding.ts";
import { type Call, type Json, jsonAt } from "./link.ts";
import { type Scope, scope } from "./scope.ts";

export interface WireItem extends Pick<Item, "namespace" | "key" | "value"> {
  created_at: string;
  updated_at: string;
  score?: number | null;
}

export interface WireResult {
  item?: WireItem;
  items?: WireItem[];
  namespaces?: string[][];
}

export class Store extends BaseStore {
  #call: Call;
  readonly #madeFor = scope.getStore()?.actingFor;

  constructor(call: Call) {
    super();
    this.#call = call;
  }

  /** The work's requests belong to this store's call, even those through a store that a factory has kept. */
  async servingCall<T>(work: () => Promise<T>): Promise<T> {
    const within = scope.getStore() as Scope;
    within.currentCall = this.#call;
    try {
      const result = await work();
      // Background tasks may use the store after a successful run. After a failure or a cancel they must not.
      this.#call = this.#call.detached();
      return result;
    } finally {
      delete within.currentCall;
    }
  }

  async batch<Op extends Operation[]>(ops: Op): Promise<OperationResults<Op>> {
    const requests = ops.map(requestOf);
    // A factory may have kept this store from an earlier run, which may have been another user's.
    const within = scope.getStore();
    const call = within?.currentCall ?? this.#call;
    const reply = await call.ask("store", within?.actingFor ?? this.#madeFor, [encode(requests)]);
    return (jsonAt(reply, 0) as WireResult[]).map((result, number) =>
      resultOf(requests[number]?.op, result),
    ) as OperationResults<Op>;
  }
}

function requestOf(op: Operation): Json {
  if ("namespacePrefix" in op) {
    return {
      op: "search",
      namespace_prefix: op.namespacePrefix,
      filter: op.filter,
      limit: op.limit,
      offset: op.offset,
      query: op.query,
    };
  }
  if (!("key" in op)) {
    const conditions = op.matchConditions?.map(({ matchType, path }) => ({ match_type: matchType, path }));
    return {
      op: "list_namespaces",
      match_conditions: conditions,
      max_depth: op.maxDepth,
      limit: op.limit,
      offset: op.offset,
    };
  }
  const { namespace, key } = op;
  if (!("value" in op)) return { op: "get", namespace, key };
  return op.value === null
    ? { op: "delete", namespace, key }
    : { op: "put", namespace, key, value: op.value, index: op.index };
}

function resultOf(op: unknown, result: WireResult): unknown {
  if (op === "search") return (result.items ?? []).map((hit) => ({ ...itemOf(hit), score: hit.score ?? undefined }));
  if (op === "list_namespaces") return result.namespaces ?? [];
  if (op === "get") return result.item ? itemOf(result.item) : null;
}

function itemOf({ namespace, key, value, ...times }: WireItem): Item {
  return { namespace, key, value, createdAt: new Date(times.created_at), updatedAt: new Date(times.updated_at) };
}
