// Streams a run for the thread protocol. The server makes the protocol's events from this.

import { type AIMessage, type BaseMessage, isBaseMessageChunk } from "@langchain/core/messages";
import * as library from "@langchain/langgraph";

import { bypassing, type Options } from "./bypass.ts";
import { describeError, errorFields } from "./encoding.ts";
import { BLOCK_EVENTS, INTERRUPT, streamTransformers, transformerRunner } from "./internals.ts";
import { type Lifecycle, pausesAt, type TaskEvent } from "./lifecycle.ts";
import type { Call, Json } from "./link.ts";
import type { Graph } from "./project.ts";
import { encodeState, stateDepthOf } from "./state_encoding.ts";

const MODES = ["values", "updates", "messages", "custom", "tasks", "tools"];

type Namespace = string[];

interface LibraryEvent {
  method: string;
  params: { namespace: Namespace; node?: string; data: unknown };
}

export function streamForProtocol(
  graph: Graph,
  call: Call,
  input: unknown,
  given: Options,
  lifecycle: Lifecycle,
): Promise<void> {
  const sender = new Sender(call, lifecycle);
  const options = { ...given, streamMode: MODES, subgraphs: true };
  // Not every release has stream transformers, or the block events that they read.
  const transform = transformerRunner<LibraryEvent>(library);
  return bypassing(graph, call.signal, async () => {
    const chunks = await graph.stream(input, { ...options, ...(transform && BLOCK_EVENTS) } as Options);
    if (transform) for await (const event of transform(chunks, streamTransformers(graph) ?? [])) sender.event(event);
    else for await (const chunk of chunks) sender.chunk(...(chunk as unknown as [Namespace, string, unknown]));
  });
}

class Sender {
  /** The namespaces of the run's subgraphs, as their tasks show them. */
  readonly #subgraphs = new Set<string>();

  constructor(
    private readonly call: Call,
    private readonly lifecycle: Lifecycle,
  ) {}

  /** Takes an event of the library back to what a stream mode gives. The server makes all lifecycle events. */
  event({ method, params: { namespace, node, data } }: LibraryEvent): void {
    const fields = Object(data) as Json;
    if (method.startsWith("custom:")) {
      this.#tell("extension", namespace, { name: method.slice("custom:".length), payload: data });
    } else if (method === "messages") {
      this.#tell(method, namespace, [
        data,
        { run_id: fields.run_id, langgraph_node: node, langgraph_checkpoint_ns: namespace.join("|") },
      ]);
    } else if (method === "updates") {
      this.chunk(namespace, method, node === undefined ? {} : { [node]: fields.values });
    } else if (method === "custom") {
      this.chunk(namespace, method, "name" in fields ? data : fields.payload);
    } else if (method === "tools") {
      this.chunk(namespace, method, { ...fields, input: argumentsIn(fields.input) });
    } else if (method !== "lifecycle") {
      this.chunk(namespace, method, data);
    }
  }

  chunk(namespace: Namespace, mode: string, data: unknown): void {
    const fields = Object(data) as Json;
    // The server announces a pause, from what was committed.
    if ((mode === "values" || mode === "updates") && INTERRUPT in fields) return;
    if (mode === "messages") return this.#message(namespace, ...(data as [BaseMessage, Json]));
    if (mode === "tasks") return this.#task(namespace, data as TaskEvent);
    const failedTool = mode === "tools" && fields.error;
    this.#tell(mode, namespace, failedTool ? { ...fields, error: describeError(fields.error).message } : data);
  }

  #task(given: Namespace, task: TaskEvent): void {
    const namespace = given.filter((segment) => segment !== "");
    this.#subgraphs.add(namespace.join("|"));
    this.lifecycle.task(namespace, task);
    this.#tell("tasks", namespace, task.error ? { ...task, ...errorFields(task.error) } : task, pausesAt(task));
  }

  #message(namespace: Namespace, message: BaseMessage, { langgraph_node, langgraph_checkpoint_ns }: Json): void {
    if (message.type !== "ai") return;
    const { id, contentBlocks: blocks, usage_metadata: usage } = message as AIMessage;
    this.#tell("messages", namespace, [
      { id, blocks, usage, last: !isBaseMessageChunk(message) },
      { langgraph_node, langgraph_checkpoint_ns },
    ]);
  }

  #tell(mode: string, given: Namespace, data: unknown, pauses = false): void {
    const namespace = given.filter((segment) => segment !== "");
    // The library puts these under their task and the tasks that called it, which are no subgraphs. Python's does not.
    const underTask = mode === "messages" || mode === "tools";
    if (underTask) namespace.pop();
    while ((underTask || mode === "extension") && namespace.length > 0 && !this.#subgraphs.has(namespace.join("|")))
      namespace.pop();
    this.call.tell(pauses ? "pause_event" : "event", undefined, [
      // The official server for JavaScript gives an update without its node's name around it.
      Buffer.from([mode === "updates" ? "updates/bare" : mode, ...namespace].join("|")),
      encodeState(data, stateDepthOf(mode)),
    ]);
  }
}

/** The library gives a tool's arguments as JSON text, which only the JS SDK would parse. */
function argumentsIn(input: unknown): unknown {
  try {
    return typeof input === "string" && input.startsWith("{") ? JSON.parse(input) : input;
  } catch {
    return input;
  }
}
