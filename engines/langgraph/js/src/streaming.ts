// Turns what the library streams into the events that clients know.

import { type BaseMessage, type BaseMessageChunk, isBaseMessage, isBaseMessageChunk } from "@langchain/core/messages";
import type { RunnableConfig } from "@langchain/core/runnables";

import { describeError } from "./encoding.ts";
import { INTERRUPT } from "./internals.ts";
import { type Lifecycle, pausesAt, type TaskEvent } from "./lifecycle.ts";
import type { Call, Json } from "./link.ts";
import { coordinates, errorText } from "./state.ts";
import { encodeState, stateDepthOf } from "./state_encoding.ts";

/** Client modes that the library knows by another name, or not at all. */
const LIBRARY_MODE: Record<string, string> = { "messages-tuple": "messages", lifecycle: "tasks", events: "values" };

type Namespace = string[];

interface CheckpointEvent {
  config: RunnableConfig;
  parentConfig?: RunnableConfig;
  tasks: { state?: RunnableConfig; error?: unknown }[];
}

export class Stream {
  readonly #modes: Set<string>;
  /** The messages that have come in chunks, and are not in the state yet. */
  readonly #partials = new Map<string, BaseMessageChunk>();
  readonly #completed = new Set<string | BaseMessage>();

  constructor(
    private readonly call: Call,
    modes: string[],
    private readonly subgraphs: boolean,
    private readonly secretKeys: string[],
    private readonly lifecycle?: Lifecycle,
  ) {
    this.#modes = new Set(modes);
  }

  libraryOptions(): Json {
    const modes = new Set([...this.#modes].map((mode) => LIBRARY_MODE[mode] ?? mode));
    if (this.#modes.has("messages")) modes.add("values");
    // The mode `messages` has the tokens of subgraphs too. But asking for those would take a subgraph's whole
    // messages out of `messages-tuple`, and in earlier releases of the library the root's events out of `tools`.
    const innerTokens = this.#modes.has("messages") && !this.#modes.has("messages-tuple") && !this.#modes.has("tools");
    return { streamMode: [...modes], subgraphs: this.subgraphs || innerTokens || this.#modes.has("lifecycle") };
  }

  chunk(chunk: unknown[]): void {
    const [given, mode, data] = (chunk.length === 3 ? chunk : [[], ...chunk]) as [Namespace, string, unknown];
    const namespace = given.filter((segment) => segment !== "");
    if (mode === "messages") return this.#message(namespace, ...(data as [BaseMessage, Json]));
    if (mode === "values" && namespace.length === 0 && this.#modes.has("messages")) this.#completeMessages(data);
    if (mode === "tasks") this.lifecycle?.task(namespace, data as TaskEvent);
    if (!this.#modes.has(mode)) return;
    if (this.subgraphs || namespace.length === 0) this.#forward(namespace, mode, data);
    // The library gives what a subgraph writes to those who did not ask for subgraphs too.
    else if (mode === "custom") this.#emit(mode, [], data);
  }

  callbackEvent(event: unknown): void {
    this.#emit("events", [], event);
  }

  #forward(namespace: Namespace, mode: string, data: unknown): void {
    if (mode === "values" || mode === "updates") {
      const pauses = INTERRUPT in Object(data);
      // The server announces the thread's pause, from what was committed.
      if (!pauses || namespace.length > 0) this.#emit(mode, namespace, data, pauses);
    } else if (mode === "checkpoints") {
      this.#emit(mode, namespace, this.#checkpoint(data as CheckpointEvent));
    } else if (mode === "tasks") {
      this.#emit(mode, namespace, tidyTask(data as TaskEvent), pausesAt(data as TaskEvent));
    } else if (mode === "debug") {
      const { type, payload } = data as { type: string; payload: CheckpointEvent & TaskEvent };
      const tidy = type === "checkpoint" ? this.#checkpoint(payload) : tidyTask(payload);
      this.#emit(mode, namespace, { ...(data as Json), payload: tidy }, pausesAt(payload));
    } else if (mode === "tools" && "error" in (data as Json)) {
      this.#emit(mode, namespace, { ...(data as Json), error: describeError((data as Json).error).message });
    } else {
      this.#emit(mode, namespace, data);
    }
  }

  #emit(name: string, namespace: Namespace, data: unknown, pauses = false): void {
    this.call.tell(pauses ? "pause_event" : "event", undefined, [
      Buffer.from([name, ...namespace].join("|")),
      encodeState(data, stateDepthOf(name)),
    ]);
  }

  #message(given: Namespace, message: BaseMessage, metadata: Json): void {
    // Earlier releases of the library add the node's own segment, which is no subgraph.
    const task = String(metadata.langgraph_checkpoint_ns);
    const namespace = given.join("|") === task ? given.slice(0, -1) : given;
    if (this.#modes.has("messages-tuple") && (this.subgraphs || namespace.length === 0))
      this.#emit("messages", namespace, [message, metadata]);
    if (!this.#modes.has("messages") || !isBaseMessageChunk(message)) return;
    // The events of this mode have no namespace in their names, also from a subgraph.
    const id = String(message.id);
    const earlier = this.#partials.get(id);
    if (!earlier) this.#emit("messages/metadata", [], { [id]: { metadata } });
    const soFar = earlier?.concat(message) ?? message;
    this.#partials.set(id, soFar);
    this.#emit("messages/partial", [], [soFar]);
  }

  /** As on the official server, a message is complete when the run first sees it in the root graph's `messages`. */
  #completeMessages(values: unknown): void {
    const { messages } = Object(values) as Json;
    if (!Array.isArray(messages)) return;
    const unseen = messages.filter(isBaseMessage).filter((message) => !this.#completed.has(keyOf(message)));
    for (const message of unseen) {
      this.#completed.add(keyOf(message));
      this.#partials.delete(String(message.id));
    }
    if (unseen.length > 0) this.#emit("messages/complete", [], unseen);
  }

  #checkpoint({ config, parentConfig, tasks, ...rest }: CheckpointEvent): Json {
    return {
      ...rest,
      config: this.#public(config),
      parent_config: parentConfig ? this.#public(parentConfig) : null,
      checkpoint: coordinates(config),
      parent_checkpoint: coordinates(parentConfig),
      tasks: tasks.map(({ state, error, ...task }) => ({
        ...task,
        error: errorText(error) ?? undefined,
        checkpoint: coordinates(state) ?? undefined,
      })),
    };
  }

  #public(config: RunnableConfig): Json {
    const shown = Object.entries(config.configurable ?? {}).filter(
      ([key]) => !key.startsWith("__") && !this.secretKeys.includes(key),
    );
    return { configurable: Object.fromEntries(shown) };
  }
}

/** A reducer other than the library's may leave a message without an id. */
function keyOf(message: BaseMessage): string | BaseMessage {
  return message.id ?? message;
}

function tidyTask(task: TaskEvent): TaskEvent {
  if (!task.error) return task;
  const described = describeError(task.error);
  return { ...task, error: { ...described, name: described.error } };
}
