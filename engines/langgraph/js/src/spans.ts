// Times a traced run's nodes, model calls and tools. The server exports them, so this needs no OpenTelemetry.

import { randomBytes } from "node:crypto";

import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import type { AIMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import { isGraphBubbleUp } from "@langchain/langgraph";

import { describeError } from "./encoding.ts";
import { isNodeRun } from "./internals.ts";
import type { Call, Json } from "./link.ts";
import { importFrom } from "./loading.ts";

interface OpenTelemetry {
  context: { active(): unknown; with<T>(context: unknown, work: () => T): T };
  trace: { setSpanContext(context: unknown, span: Json): unknown };
}

let openTelemetry: Promise<unknown> | undefined;

export function reporters(call: Call, traceparent: string | undefined): BaseCallbackHandler[] {
  const [, , spanId, flags = ""] = traceparent?.split("-") ?? [];
  const sampled = parseInt(flags, 16) & 1;
  return spanId && sampled ? [new Reporter(call, spanId)] : [];
}

/** Makes the spans of the project that `file` is in children of the run's. */
export async function withinTrace<T>(
  file: string,
  traceparent: string | undefined,
  work: () => Promise<T>,
): Promise<T> {
  if (traceparent === undefined) return work();
  openTelemetry ??= importFrom(file, "@opentelemetry/api").catch(() => undefined);
  const api = (await openTelemetry) as OpenTelemetry | undefined;
  if (api === undefined) return work();
  const [, traceId, spanId, flags = ""] = traceparent.split("-");
  const parent = { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true };
  return api.context.with(api.trace.setSpanContext(api.context.active(), parent), work);
}

class Reporter extends BaseCallbackHandler {
  name = "CairnSpans";
  /** Otherwise it would be called later, from a queue. */
  override awaitHandlers = true;
  readonly #open = new Map<string, Json & { attributes: Json }>();
  /** For each runnable in progress, its own span or that of its nearest ancestor with one. */
  readonly #within = new Map<string | undefined, string>();
  /** A clock that only goes forward, set to the time of day. */
  readonly #origin = Date.now() - performance.now();

  constructor(
    private readonly call: Call,
    private readonly root: string,
  ) {
    super();
  }

  override handleChainStart(_chain: Serialized, _inputs: unknown, id: string, ...rest: unknown[]): void {
    // The order in which they are passed, which is not the declared one.
    const [parent, tags = [], metadata, , name = ""] = rest as [string?, string[]?, Json?, string?, string?];
    if (!isNodeRun(tags)) {
      this.#within.set(id, this.#within.get(parent) ?? this.root);
    } else {
      this.#start(id, parent, "node", name, { "cairn.step": metadata?.langgraph_step });
    }
  }

  override handleLLMStart(
    model: Serialized,
    _prompts: unknown,
    id: string,
    parent?: string,
    _extra?: Json,
    _tags?: string[],
    metadata: Json = {},
    name?: string,
  ): void {
    const modelName = metadata.ls_model_name as string | undefined;
    this.#start(id, parent, "model", modelName ?? name ?? nameOf(model), {
      "gen_ai.request.model": modelName,
      "gen_ai.provider.name": metadata.ls_provider,
    });
  }

  override handleChatModelStart(...args: Parameters<Reporter["handleLLMStart"]>): void {
    this.handleLLMStart(...args);
  }

  override handleToolStart(
    tool: Serialized,
    _input: string,
    id: string,
    parent?: string,
    _tags?: string[],
    _metadata?: Json,
    name?: string,
  ): void {
    this.#start(id, parent, "tool", name ?? nameOf(tool), {});
  }

  override handleLLMEnd(result: LLMResult, id: string): void {
    const usage = (result.generations[0]?.[0] as { message?: AIMessage } | undefined)?.message?.usage_metadata;
    const counts = {
      "gen_ai.usage.input_tokens": usage?.input_tokens,
      "gen_ai.usage.output_tokens": usage?.output_tokens,
    };
    Object.assign(this.#open.get(id)?.attributes ?? {}, counts);
    this.#end(id);
  }

  override handleChainEnd = (_output: unknown, id: string): void => this.#end(id);
  override handleToolEnd = this.handleChainEnd;
  override handleChainError = (error: unknown, id: string): void => this.#end(id, error);
  override handleLLMError = this.handleChainError;
  override handleToolError = this.handleChainError;

  #now(): number {
    return Math.round((this.#origin + performance.now()) * 1000);
  }

  #start(id: string, parentId: string | undefined, kind: string, name: string, attributes: Json): void {
    const span = { id: randomBytes(8).toString("hex"), parent: this.#within.get(parentId) ?? this.root };
    this.#within.set(id, span.id);
    this.#open.set(id, { ...span, kind, name, attributes, start_us: this.#now() });
  }

  #end(id: string, error?: unknown): void {
    const span = this.#open.get(id);
    this.#within.delete(id);
    this.#open.delete(id);
    // An interrupt, a command to the parent and a cancel are no failures.
    const failed = error !== undefined && !isGraphBubbleUp(error) && !this.call.signal.aborted;
    if (span)
      this.call.tell("span", { ...span, end_us: this.#now(), error: failed ? describeError(error).error : undefined });
  }
}

function nameOf(serialized: Serialized): string {
  return serialized.id.at(-1) ?? "";
}
