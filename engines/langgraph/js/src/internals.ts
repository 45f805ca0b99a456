// Every use of a private or undocumented name of LangGraph, LangChain or the LangGraph SDK.
//
// The project chooses the versions of these libraries, and any release may change such a name. So each one is checked:
// in library_checks.ts, or where the code that needs it is set up. Checks says what happens if one fails.
//
// This file imports only types from the libraries, because the workers for auth and http.app run without them.

import { createRequire } from "node:module";

import type { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { RunnableConfig } from "@langchain/core/runnables";
import type { BaseChannel, Command, PregelNode } from "@langchain/langgraph";
import type { Checkpoint, PendingWrite } from "@langchain/langgraph-checkpoint";

import { type Json, UnsupportedLibraryError } from "./link.ts";
import { log } from "./logging.ts";
import type { Graph } from "./project.ts";

// What a failed check does

/** Returns something truthy if the name works. It may also throw. */
type Check = () => unknown;

export class Checks {
  /** `files` are those of the project, from which the package is resolved. */
  constructor(
    private readonly packageName: string,
    private readonly files: string[],
  ) {}

  /** Throws an UnsupportedLibraryError if the check fails. */
  async required(name: string, guarantee: string, check: Check): Promise<void> {
    const failure = await this.#failure(name, check);
    if (failure === undefined) return;
    throw new UnsupportedLibraryError(
      `${failure}. Without it Cairn cannot guarantee ${guarantee}. Install an earlier ${this.packageName}, or a newer Cairn`,
    );
  }

  /** Logs a warning if the check fails. Returns whether it passed. */
  async optional(name: string, consequence: string, check: Check): Promise<boolean> {
    const failure = await this.#failure(name, check);
    if (failure !== undefined) log("warn", `${failure}. Without it ${consequence}`);
    return failure === undefined;
  }

  async #failure(name: string, check: Check): Promise<string | undefined> {
    let reason = "it is missing or behaves differently";
    try {
      if (await check()) return undefined;
    } catch (error) {
      reason = String(error);
    }
    return `Cairn relies on ${name}, which does not work in ${this.packageName} ${this.#version()} (${reason})`;
  }

  #version(): string {
    for (const file of this.files) {
      try {
        return (createRequire(file)(`${this.packageName}/package.json`) as { version: string }).version;
      } catch {
        // Another file may belong to a package that has it.
      }
    }
    return "of an unknown version";
  }
}

// Keys of a config

export const CHECKPOINTER_KEY = "__pregel_checkpointer";
export const RESUMING_KEY = "__pregel_resuming";
export const SCRATCHPAD_KEY = "__pregel_scratchpad";
export const STRICT_RESUME_KEY = "__pregel_strict_resume";

/** Returns a config with which any graph, even a subgraph that has no checkpointer, reads from this one. */
export function withCheckpointer(config: RunnableConfig, saver: unknown): RunnableConfig {
  return { configurable: { ...config.configurable, [CHECKPOINTER_KEY]: saver } };
}

/** Makes the subgraph that is starting with these settings apply its input, instead of resuming. */
export function clearResuming(configurable: Json): void {
  delete configurable[RESUMING_KEY];
}

/** Returns a config within which interrupt() raises the question that a task asks after so many answers. */
export function interruptingConfig(namespace: string, answers: number): RunnableConfig {
  const scratchpad = { interruptCounter: answers - 1, resume: Array.from({ length: answers }) };
  return { configurable: { checkpoint_ns: namespace, [CHECKPOINTER_KEY]: true, [SCRATCHPAD_KEY]: scratchpad } };
}

// The contents of a checkpoint

export const INTERRUPT = "__interrupt__";
export const ERROR = "__error__";
export const RESUME = "__resume__";
/** A task that has written only these channels has not finished. */
export const NOT_OUTPUT = [ERROR, "__error_source_node__", INTERRUPT, RESUME, "__scheduled__"];
/** The only write of a task that has finished without output. */
export const NO_WRITES = "__no_writes__";
/** The key of an update that replaces a value, whatever its reducer. */
export const OVERWRITE = "__overwrite__";
export const SENDS = "__pregel_tasks";
export const TRIGGER = "branch:to:";
export const JOIN = "join:";
/** The task id under which a command's writes are stored. */
export const COMMAND_TASK = "00000000-0000-0000-0000-000000000000";
export const VERSIONS_SEEN = "versions_seen";
/** The key of a checkpoint's metadata from which the server learns what a DeltaChannel is rebuilt from. */
export const DELTA_COUNTERS = "counters_since_delta_snapshot";
export const SEND_PATH = "~__pregel_push";
/** The path of a task that an edge has started begins with this. */
export const PULL = "__pregel_pull";
const SEND_PATH_PATTERN = new RegExp(`^${SEND_PATH}, (\\d+), 0+$`);
/** A channel that no graph has. */
const NEVER_SEEN = "__cairn_unpassed";

/** Returns the nodes that would run next, given a checkpoint's channel values. */
export function triggeredNodes(channels: Json): string[] {
  return Object.entries(channels).flatMap(([channel, value]) => {
    // The trigger of a deferred node is stored as undefined until it is set.
    if (channel.startsWith(TRIGGER)) return value === undefined ? [] : [channel.slice(TRIGGER.length)];
    if (channel === SENDS) return sendTargets(channels).filter((node) => typeof node === "string");
    const join = joinParts(channel);
    return join?.sources.every((source) => arrivals(value).includes(source)) ? [join.target] : [];
  });
}

/** Returns the nodes that a join's channel is named after. */
export function joinParts(channel: string): { sources: string[]; target: string } | undefined {
  const [, sources, target] = (channel.startsWith(JOIN) && /^(.*):([^:]*)$/.exec(channel.slice(JOIN.length))) || [];
  return sources === undefined || target === undefined ? undefined : { sources: sources.split("+"), target };
}

/** Returns the nodes that have reached a join. They may be stored within a list, beside a flag. */
export function arrivals(barrier: unknown): string[] {
  return [barrier].flat(2).filter((node) => typeof node === "string");
}

/** Returns the DeltaChannels that are rebuilt from a checkpoint's ancestors. */
export function deltaChannels({ metadata }: { metadata?: object }): string[] {
  return Object.keys((metadata as Record<string, object | undefined> | undefined)?.[DELTA_COUNTERS] ?? {});
}

/** Returns the node of each of a checkpoint's Sends, in their order. */
export function sendTargets(channels: Json): unknown[] {
  return [channels[SENDS]].flat(2).map((send) => (Object(send) as Json).node);
}

/** Returns the number of the Send that started a task, or NaN. */
export function sendIndex(taskPath: string): number {
  return Number(SEND_PATH_PATTERN.exec(taskPath)?.[1]);
}

export function isStateChannel(channel: string): boolean {
  return !channel.startsWith("__") && !channel.startsWith("branch:");
}

export function versionsSeen(checkpoint: Checkpoint): Checkpoint["versions_seen"] {
  return checkpoint[VERSIONS_SEEN];
}

/**
 * Makes a run that resumes from this checkpoint stop at its breakpoints again. The library passes them by recording
 * each of the graph's channels as seen. So this adds a version of a channel that the graph does not have.
 */
export function holdBreakpoints(checkpoint: Checkpoint): void {
  const seen = versionsSeen(checkpoint)[INTERRUPT] ?? {};
  if (Object.entries(checkpoint.channel_versions).some(([name, version]) => version > (seen[name] ?? 0)))
    checkpoint.channel_versions[NEVER_SEEN] = 1;
}

/** Returns a copy for storing, without what holdBreakpoints added. */
export function withoutHold(checkpoint: Checkpoint): Checkpoint {
  const versions = { ...checkpoint.channel_versions };
  delete versions[NEVER_SEEN];
  return { ...checkpoint, channel_versions: versions };
}

// Channels

export const LIVE_CHANNELS = Symbol.for("LG_IS_ONLY_BASE_CHANNEL");
export const JOIN_SOURCES = "names";

/** Returns a copy to which channels can still be added while the library loads a checkpoint. */
export function liveChannels(channels: Graph["channels"]): Graph["channels"] {
  return { ...channels, [LIVE_CHANNELS]: true };
}

/** Returns a join's channel that waits for other nodes. */
export function joinOf(channel: BaseChannel, sources: string[]): BaseChannel {
  return Object.assign(copyWith(channel, {}), { [JOIN_SOURCES]: new Set(sources) });
}

/** Returns undefined for anything but a DeltaChannel. */
export function snapshotFrequency(channel?: BaseChannel): number | undefined {
  return (channel as { snapshotFrequency?: number } | undefined)?.snapshotFrequency;
}

/** A DeltaChannel's snapshot wraps its value. */
export function withoutSnapshot(stored: unknown): unknown {
  return classTag(Object(stored) as Json) === "DeltaSnapshot" ? (stored as Json).value : stored;
}

// A compiled graph and its nodes

export const IS_GRAPH = "lg_is_pregel";
export const STREAM_ITERATOR = "_streamIterator";
export const VALIDATE_INPUT = "_validateInput";
export const UPDATE_AS_TUPLES = "_updateAsTuples";
export const GET_NODE = "getNode";
export const NODE_RUNNABLE = "bound";
export const STATE_KEYS = "streamChannelsAsIs";
export const INPUT_DEFINITION = "_inputDefinition";
export const ERROR_HANDLER = "__error_handler__";
export const BRANCHES = "branches";
export const TRANSFORMERS = "streamTransformers";
export const TRANSFORMER_RUNNER = "createGraphRunStream";
/** With these options the stream mode `messages` gives block events, and `values` come with their checkpoints. */
export const BLOCK_EVENTS = { version: "v3" };
export const TOKEN_HANDLER = "StreamMessagesHandler";
export const STEP_TAG = "graph:step:";
export const HIDDEN_TAG = "langsmith:hidden";

type StreamIterator = Graph[typeof STREAM_ITERATOR];
type Invoke = (this: unknown, ...args: unknown[]) => Promise<unknown>;
type NodeRunnable = ReturnType<PregelNode[typeof GET_NODE]>;

export function isCompiledGraph(value: unknown): value is Graph {
  return Boolean((Object(value) as Json)[IS_GRAPH]);
}

/** Copies as withConfig does, but without validating again, which adds to lists that all copies share. */
export function copyGraph(graph: Graph): Graph {
  const fields = { ...graph, autoValidate: false };
  return Object.assign(new (graph.constructor as new (fields: object) => Graph)(fields), fields);
}

/** A factory may bind its config to a graph that it keeps. The checkpointer and store in it only serve the first call. */
export function withoutCallSettings({ config }: Graph): Graph["config"] {
  if (!config?.configurable || !(CHECKPOINTER_KEY in config.configurable)) return config;
  const kept = { ...config, configurable: { ...config.configurable } };
  for (const name of ["checkpointer", "store"]) Reflect.deleteProperty(kept, name);
  Reflect.deleteProperty(kept.configurable, CHECKPOINTER_KEY);
  return kept;
}

export function copyWith<T extends object>(original: T, fields: Partial<T>): T {
  return Object.assign(Object.create(Object.getPrototypeOf(original) as object) as T, original, fields);
}

/** Returns a node that stands for one which the graph has lost, and those of the channels that trigger it. */
export function placeholderNode(start: PregelNode, name: string, channels: string[]): [PregelNode, string[]] {
  const triggers = [TRIGGER + name, ...channels.filter((key) => key.startsWith(JOIN) && key.endsWith(`:${name}`))];
  return [copyWith(start, { triggers, channels: {} }), triggers];
}

/** Replaces the generator from which all of a graph's streams read. */
export function wrapStreamIterator(graph: Graph, wrap: (iterate: StreamIterator) => StreamIterator): void {
  graph[STREAM_ITERATOR] = wrap(graph[STREAM_ITERATOR].bind(graph));
}

type Chunks = ReturnType<StreamIterator>;
type StreamOptions = Parameters<StreamIterator>[1];
const wrappedClasses = new WeakSet<object>();

/** Likewise for every graph of the library that made `sample`. Only the first call has an effect. */
export function wrapAllStreamIterators(
  sample: Graph,
  wrap: (graph: Graph, options: StreamOptions, iterate: (options: StreamOptions) => Chunks) => Chunks,
): void {
  const owner = streamingClassOf(sample);
  if (wrappedClasses.has(owner)) return;
  wrappedClasses.add(owner);
  const iterate = Reflect.get(owner, STREAM_ITERATOR);
  owner[STREAM_ITERATOR] = function (input, given) {
    return wrap(this, given, (options) => iterate.call(this, input, options));
  };
}

const redirectedClasses = new WeakSet<object>();

/** Lets another graph, or other options, serve each of those streams. Only the first call has an effect. */
export function redirectAllStreams(
  sample: Graph,
  redirect: (graph: Graph, options: StreamOptions) => [Graph, StreamOptions],
): void {
  const owner = streamingClassOf(sample);
  if (redirectedClasses.has(owner)) return;
  redirectedClasses.add(owner);
  const iterate = Reflect.get(owner, STREAM_ITERATOR);
  owner[STREAM_ITERATOR] = function (input, given) {
    const [graph, options] = redirect(this, given);
    return iterate.call(graph, input, options);
  };
}

function streamingClassOf(sample: Graph): Graph {
  let owner = Object.getPrototypeOf(sample) as Graph;
  while (!Object.hasOwn(owner, STREAM_ITERATOR)) owner = Object.getPrototypeOf(owner) as Graph;
  return owner;
}

/** Returns the graphs in this process that a graph's nodes are known to run, each with its node. */
export function subgraphsOf(graph: Graph): [string, Graph][] {
  return ([...graph.getSubgraphs()] as [string, Graph][]).filter(([, inner]) => inner.nodes);
}

/** Changes a command's updates after their validation, which keeps only the last update to each key. */
export function editUpdates(graph: Graph, edit: (own: PendingWrite[]) => PendingWrite[]): void {
  const validating = graph as unknown as { [VALIDATE_INPUT]: (input: Command) => Promise<Command> };
  const validate = validating[VALIDATE_INPUT].bind(graph);
  validating[VALIDATE_INPUT] = async (input) => {
    const command = await validate(input);
    command.update = edit(command.update == null ? [] : command[UPDATE_AS_TUPLES]());
    return command;
  };
}

/** Returns a node whose tasks run what `wrap` makes of its runnable. */
export function wrapNode(node: PregelNode, wrap: (runnable: NodeRunnable) => NodeRunnable): PregelNode {
  return Object.assign(Object.create(node) as PregelNode, { [GET_NODE]: () => wrap(node[GET_NODE]()) });
}

/** Replaces `invoke` in the class, not exported, that wraps every node's or task's function. `sample` is any node. */
export function wrapNodeFunctions(sample: PregelNode, wrap: (invoke: Invoke) => Invoke): void {
  const wrapper = Object.getPrototypeOf(sample[NODE_RUNNABLE]) as { invoke: Invoke };
  wrapper.invoke = wrap(wrapper.invoke);
}

/** Returns the channels that make up the state. A string means that the state is that channel's value. */
export function stateKeys(graph: Graph): string | string[] {
  return graph[STATE_KEYS];
}

function builderOf(graph: Graph): Record<string, Json | undefined> {
  return (graph as { builder?: Record<string, Json | undefined> }).builder ?? {};
}

/** Returns the keys of a StateGraph's input. */
export function inputKeys(graph: Graph): string[] | undefined {
  const definition = builderOf(graph)[INPUT_DEFINITION];
  return definition && Object.keys(definition);
}

/** Returns the name of a channel's class, whichever copy of the library made it. */
export function channelKind(channel: object): string {
  return (channel as { lc_graph_name?: string }).lc_graph_name ?? "";
}

export const STATE_SCHEMA = "_schemaRuntimeDefinition";

export interface Issue {
  message: string;
  path?: (string | number)[];
  code?: string;
  expected?: string;
}

interface StandardSchema {
  "~standard": { validate(value: unknown): { issues?: Issue[] } | Promise<{ issues?: Issue[] }> };
}

/** Returns the schema of each key of the state that has one, from a Zod object or a StateSchema. */
export function valueSchemas(graph: Graph): [string, StandardSchema][] {
  const definition = builderOf(graph)[STATE_SCHEMA] ?? {};
  const fields =
    definition.fields ?? definition.shape ?? (definition._zod as { def?: Json } | undefined)?.def?.shape ?? {};
  return Object.entries(fields as Record<string, Json>)
    .map(([key, field]) => [key, field.valueSchema ?? field] as [string, StandardSchema])
    .filter(([, schema]) => "~standard" in schema);
}

/** Returns the reasons for which a schema refuses a value. */
export async function issuesWith(schema: StandardSchema | undefined, value: unknown): Promise<Issue[]> {
  return (await schema?.["~standard"].validate(value))?.issues ?? [];
}

export const NORMALIZE_INIT = "_normalizeToStateGraphInit";
const annotatedContexts = new WeakMap<object, string[]>();

/** A builder drops a context that is an Annotation, so this notes its keys as the builder is made. */
export function noteAnnotatedContexts(builderClass: { prototype: object }): void {
  type Normalize = (this: object, ...given: unknown[]) => { context?: { spec?: Json } };
  const prototype = builderClass.prototype as Record<string, Normalize | undefined>;
  const normalize = prototype[NORMALIZE_INIT];
  if (!normalize) return;
  prototype[NORMALIZE_INIT] = function (...given) {
    const init = normalize.apply(this, given);
    if (init.context?.spec) annotatedContexts.set(this, Object.keys(init.context.spec));
    return init;
  };
}

export function contextKeys(graph: Graph): string[] | undefined {
  return annotatedContexts.get(builderOf(graph));
}

export const EDGES = "edges";
export const VALIDATE_CONTEXT = "_validateContext";

/** Returns the nodes that always follow a node, apart from joins. */
export function edgesFrom(graph: Graph, node: string): string[] {
  const edges = [...((builderOf(graph)[EDGES] ?? []) as Iterable<[string, string]>)];
  return edges.filter(([source]) => source === node).map(([, target]) => target);
}

/** Returns the nodes that a node's routers or commands may choose. Null stands for any node. */
export function choicesAt(graph: Graph, node: string): (string | null)[] {
  const routers = Object.values(builderOf(graph)[BRANCHES]?.[node] ?? {}) as { ends?: Record<string, string> }[];
  return [...(graph.nodes[node]?.ends ?? []), ...routers.flatMap(({ ends }) => (ends ? Object.values(ends) : [null]))];
}

/** What the library says each time that it loads a step with a Send to a node that is gone. */
export const UNKNOWN_TARGET_WARNING = "Ignoring unknown node name";

/** These two throw what a run would for its context and its input. */
export function validateContext(graph: Graph, context: Json): Promise<unknown> {
  return (graph as unknown as { [VALIDATE_CONTEXT]: (context: Json) => Promise<unknown> })[VALIDATE_CONTEXT](context);
}

export function validateInput(graph: Graph, input: unknown): Promise<unknown> {
  return (graph as unknown as { [VALIDATE_INPUT]: (input: unknown) => Promise<unknown> })[VALIDATE_INPUT](input);
}

interface Router {
  path: { invoke(state: unknown, config: RunnableConfig): Promise<unknown> };
  ends?: Record<string, string>;
}

/** Returns a node's conditional edges. */
export function routersAt(graph: Graph, node: string): Router[] {
  return Object.values(builderOf(graph)[BRANCHES]?.[node] ?? {}) as Router[];
}

export function hasRouterAt(graph: Graph, node: string): boolean {
  return Boolean(builderOf(graph)[BRANCHES]?.[node]);
}

/** Returns the factories of the stream transformers that a graph was compiled with, in a release that has them. */
export function streamTransformers(graph: Graph): unknown[] | undefined {
  return (graph as { [TRANSFORMERS]?: unknown[] })[TRANSFORMERS];
}

type TransformerRunner<Event> = (chunks: AsyncIterable<unknown>, factories: unknown[]) => AsyncIterable<Event>;

/** Returns the library's function that passes a stream through transformers, in a release that has them. */
export function transformerRunner<Event>(library: object): TransformerRunner<Event> | undefined {
  return (library as { [TRANSFORMER_RUNNER]?: TransformerRunner<Event> })[TRANSFORMER_RUNNER];
}

/** Returns the name that createAgent was given, from the metadata of one of its tasks. */
export function agentName(metadata?: Json): unknown {
  return metadata?.lc_agent_name;
}

/** Returns the id of the tool call in a task's input. Prebuilt agents send each call to a task of its own. */
export function toolCallId(input: unknown): unknown {
  const { lg_tool_call, tool_call } = Object(input) as Json;
  return (Object(lg_tool_call ?? tool_call) as Json).id;
}

/** Tells whether this is the handler that feeds the stream mode `messages`. */
export function isTokenHandler(handler: BaseCallbackHandler): boolean {
  return handler.name === TOKEN_HANDLER;
}

/** Tells from a callback's tags whether the runnable is one of the project's nodes. */
export function isNodeRun(tags: string[]): boolean {
  return !tags.includes(HIDDEN_TAG) && tags.some((tag) => tag.startsWith(STEP_TAG));
}

// The libraries' values

export const CLASS_TAG = "lg_name";
export const MESSAGE_TYPE = "_getType";
export const MESSAGE_ARGUMENTS = "lc_kwargs";
export const ERROR_TASK = "pregelTaskId";
/** What the serializer stores in place of a whole value that JSON.stringify refuses. */
export const UNSERIALIZABLE = '"[unable to serialize, circular reference is too complex to analyze]"';
export const STORED_CHAT_PREFIX = '[{"lc":1,"type":"constructor","id":["langchain_core","messages",';
/** The serializer gives these keys a meaning. */
export const RESERVED_KEYS = ["lc", "__lc_escaped__", "__proto__"];

/** Returns "Send", "Command" and so on for LangGraph's own objects, whichever copy of the library made them. */
export function classTag(value: Json): unknown {
  return value[CLASS_TAG];
}

/** Returns the fields that the library would store, if this is a message. Its own toDict costs ten times as much. */
export function messageFields(value: Json): Json | undefined {
  const [getType, given] = [value[MESSAGE_TYPE], value[MESSAGE_ARGUMENTS] as Json | undefined];
  if (typeof getType !== "function" || !given) return undefined;
  const fields: Json = {
    content: value.content,
    additional_kwargs: value.additional_kwargs,
    response_metadata: value.response_metadata,
  };
  for (const key of Object.keys(given)) {
    if (!key.startsWith("lc_") && key !== "contentBlocks") fields[key] = key in value ? value[key] : given[key];
  }
  fields.type = getType.call(value) as string;
  return fields;
}

/** Returns the id under which messages of a class are stored, joined by commas. */
export function storedClassId(kind: { lc_name(): string }): string {
  return `langchain_core,messages,${kind.lc_name()}`;
}

export function isDeltaSnapshot(value: unknown): boolean {
  return classTag(Object(value) as Json) === "DeltaSnapshot";
}

export function isStoredDeltaSnapshot(value: Json): boolean {
  return value.lc === 2 && value.type === "delta_snapshot";
}

/** The library notes the task's id on whatever a node throws. */
export function withoutTaskId(thrown: object | null): object {
  return { ...thrown, [ERROR_TASK]: undefined };
}

// Where a config leaves the process

export const SANITIZE_CONFIG = "_sanitizeConfig";
export const COPY_TRACER = "copyWithTracingConfig";

function wrapMethod<Argument>(prototype: object, name: string, change: (argument: Argument) => Argument): boolean {
  const methods = prototype as Record<string, ((argument: Argument) => unknown) | undefined>;
  const original = methods[name];
  if (original === undefined) return false;
  methods[name] = function (argument) {
    return original.call(this, change(argument));
  };
  return true;
}

/** Passes `configurable` through a function before a RemoteGraph sends it. Returns whether that is possible. */
export function filterRemoteConfigs(remoteGraph: { prototype: object }, keep: (settings: Json) => Json): boolean {
  return wrapMethod<{ configurable?: Json }>(remoteGraph.prototype, SANITIZE_CONFIG, (config) =>
    config.configurable ? { ...config, configurable: keep(config.configurable) } : config,
  );
}

/** Likewise for the settings that the libraries copy to the metadata of LangSmith's traces. */
export function filterTraceMetadata(tracer: { prototype: object }, keep: (settings: Json) => Json): boolean {
  return wrapMethod<{ metadata?: Json }>(tracer.prototype, COPY_TRACER, (options) => ({
    ...options,
    metadata: options.metadata && keep(options.metadata),
  }));
}

// The SDK

export const AUTH_HANDLERS = "~handlerCache";
/** The globals in which a Client without a URL looks for its URL and its fetch. */
export const DEFAULT_URL = Symbol.for("langgraph_api:url");
export const DEFAULT_FETCH = Symbol.for("langgraph_api:fetch");
/** The global that getLogger() returns. */
export const SDK_LOGGER = Symbol.for("langgraph.api.sdk-logger");
/** The global in which any other Client looks for its fetch. */
export const FETCH_OVERRIDE = Symbol.for("lg:fetch_implementation");

export interface AuthHandlers {
  authenticate?: (request: Request) => unknown;
  /** By "resource:action". */
  byName: Map<string, (event: Json) => unknown>;
}

export function authHandlers(auth: object): AuthHandlers {
  const { authenticate, callbacks = {} } = (auth as Json)[AUTH_HANDLERS] as {
    authenticate?: AuthHandlers["authenticate"];
    callbacks?: Record<string, (event: Json) => unknown>;
  };
  const named = Object.entries(callbacks).map(
    ([event, handler]) => [event.includes(":") ? event : `${event}:*`, handler] as const,
  );
  return { authenticate, byName: new Map(named) };
}
