// Reports tasks and subgraphs' failures, from which the server makes the lifecycle events of subgraphs.

import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import { isGraphBubbleUp } from "@langchain/langgraph";

import { describeError, encode } from "./encoding.ts";
import { agentName, isNodeRun, toolCallId } from "./internals.ts";
import type { Call, Json } from "./link.ts";

/** An event of the stream mode `tasks`. */
export interface TaskEvent {
  id: string;
  name: string;
  input?: unknown;
  metadata?: Json;
  result?: unknown;
  error?: unknown;
  interrupts?: unknown[];
}

export function pausesAt(task: TaskEvent): boolean {
  return Boolean(task.interrupts?.length);
}

/** It is a callback handler because no stream mode tells of an error that a subgraph's caller catches. */
export class Lifecycle extends BaseCallbackHandler {
  name = "CairnLifecycle";
  /** Otherwise it would be called later, from a queue. */
  override awaitHandlers = true;
  /** The namespace of each subgraph in progress, by the id of its run. */
  readonly #subgraphs = new Map<string, string>();

  constructor(private readonly call: Call) {
    super();
  }

  task(namespace: string[], task: TaskEvent): void {
    this.#tell(namespace.join("|"), {
      id: task.id,
      name: task.name,
      ended: "result" in task,
      paused: pausesAt(task),
      error: task.error ? describeError(task.error) : null,
      agent: agentName(task.metadata),
      tool_call_id: toolCallId(task.input),
    });
  }

  override handleChainStart(_chain: Serialized, _inputs: unknown, _id: string, ...rest: unknown[]): void {
    // The order in which they are passed, which is not the declared one.
    const [parent, tags = [], metadata] = rest as [string?, string[]?, { langgraph_checkpoint_ns?: string }?];
    const namespace = metadata?.langgraph_checkpoint_ns?.split("|").slice(0, -1).join("|");
    if (namespace && parent && isNodeRun(tags)) this.#subgraphs.set(parent, namespace);
  }

  override handleChainEnd(_outputs: unknown, id: string): void {
    this.#ended(id, null);
  }

  override handleChainError(error: Error, id: string): void {
    this.#ended(id, isGraphBubbleUp(error) ? null : describeError(error));
  }

  #ended(id: string, error: Json | null): void {
    const namespace = this.#subgraphs.get(id);
    this.#subgraphs.delete(id);
    if (namespace) this.#tell(namespace, { graph_ended: true, error });
  }

  #tell(namespace: string, report: Json): void {
    this.call.tell("event", undefined, [Buffer.from(`task|${namespace}`), encode(report)]);
  }
}
