// Applies the project's state functions to a checkpoint. The library's next checkpoint stores the result.

import { isDeepStrictEqual } from "node:util";

import type { RunnableConfig } from "@langchain/core/runnables";
import { type BaseChannel, BinaryOperatorAggregate, copyCheckpoint } from "@langchain/langgraph";
import type { Checkpoint, CheckpointPendingWrite, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { addChannel, hasChannel } from "./aliases.ts";
import { describeError } from "./encoding.ts";
import {
  channelKind,
  COMMAND_TASK,
  copyWith,
  DELTA_COUNTERS,
  isStateChannel,
  type Issue,
  issuesWith,
  JOIN,
  NO_WRITES,
  NOT_OUTPUT,
  snapshotFrequency,
  stateKeys,
  valueSchemas,
  withoutSnapshot,
} from "./internals.ts";
import { type Json, ServerError, ValueError } from "./link.ts";
import { applyMends } from "./mends.ts";
import { type Graph, kindOf } from "./project.ts";
import type { Saver } from "./saver.ts";
import { serializer } from "./serializer.ts";
import type { StateFunction } from "./upgrades.ts";
import { START } from "./views.ts";

/** The server recognizes this class by its name, and takes its message apart. */
export class UpgradeError extends Error {
  override name = "UpgradeError";

  constructor(reference: string, thread: string, cause: unknown) {
    const { error, message } = describeError(cause);
    super(`upgrade ${reference} failed on thread ${thread}: ${error}: ${message}`, { cause });
  }
}

/** A checkpoint's state, and the pending writes that are part of it. Those must not be applied again. */
export interface Folded {
  values: Json;
  tasks: string[];
  /** How many of the commands' updates. Later commands add theirs. */
  updates: number;
  /** Whether the input that waits at __start__ is. */
  input: boolean;
}

/** Which of those writes the call will use. */
export interface Parts {
  tasks: boolean;
  input: boolean;
  /** All of them, if it is not given. */
  updates?: number;
  /** The keys that had no reducer in the code which made the writes, as far as it has recorded them. */
  plainKeys: string[];
}

function isKey(channel: string): boolean {
  return isStateChannel(channel) && !channel.startsWith(JOIN);
}

/** Returns the keys of a graph's state, without those that were added for a checkpoint. */
export function keysOf(graph: Graph): string[] {
  const keys = stateKeys(graph);
  return Array.isArray(keys) ? keys.filter((key) => hasChannel(graph, key)) : [];
}

export function unknownKeys(graph: Graph, { checkpoint }: CheckpointTuple): string[] {
  return Object.keys(checkpoint.channel_values).filter((key) => isKey(key) && !hasChannel(graph, key));
}

/** Returns the keys that have no reducer. */
export function plainKeysOf(graph: Graph): string[] {
  return keysOf(graph).filter((key) => channelKind(graph.channels[key] as BaseChannel) === "LastValue");
}

/** Makes the library keep the keys that other code has stored or written. With `shown`, a state has them too. */
export function carryUnknownKeys(graph: Graph, saved: CheckpointTuple, plainKeys: string[], shown: boolean): void {
  const state = stateKeys(graph);
  for (const key of [...unknownKeys(graph, saved), ...unknownWrites(graph, saved).map(([, key]) => key)]) {
    const reducer = (old: unknown, value: unknown): unknown => (isReplaceable(key, old, plainKeys) ? value : old);
    addChannel(graph, key, new BinaryOperatorAggregate(reducer));
    if (shown && Array.isArray(state) && !state.includes(key)) state.push(key);
  }
}

/** A key with a version and no value is a DeltaChannel, which finds its writes where they are. */
function unknownWrites(graph: Graph, { checkpoint, pendingWrites = [] }: CheckpointTuple): CheckpointPendingWrite[] {
  const isDelta = (key: string): boolean => key in checkpoint.channel_versions && !(key in checkpoint.channel_values);
  return pendingWrites.filter(([, key]) => isKey(key) && !hasChannel(graph, key) && !isDelta(key));
}

/** Throws if the step has written to a key that the graph lacks, and the write cannot be carried. */
export function requireCarried(graph: Graph, saved: CheckpointTuple, parts: Parts, replaced: string[]): void {
  const values = { ...saved.checkpoint.channel_values };
  for (const [task, key, value] of unknownWrites(graph, saved)) {
    if (replaced.includes(key) || !(task === COMMAND_TASK ? parts.input : parts.tasks)) continue;
    if (!isReplaceable(key, values[key], parts.plainKeys))
      throw new ValueError(
        `this code lacks the key '${key}', and would lose a write to it that may need its reducer:` +
          " finish the step on code that has the key, or send new input",
      );
    values[key] = value;
  }
}

/** A thread's first checkpoint holds only the defaults of its schema. */
export function hasState({ checkpoint }: CheckpointTuple, { tasks, updates, input }: Folded): boolean {
  return Object.keys(checkpoint.channel_versions).some(isKey) || tasks.length + updates > 0 || input;
}

/** Returns a copy that shares nothing, and is what a later load would give. */
export async function copyOf<T>(value: T): Promise<T> {
  return (await serializer.loadsTyped(...(await serializer.dumpsTyped(value)))) as T;
}

/** Runs `work`, and reports its failure as that of the upgrade. */
export async function blaming<T>(reference: string, thread: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    throw cause instanceof ServerError || cause instanceof UpgradeError
      ? cause
      : new UpgradeError(reference, thread, cause);
  }
}

/** As fold does, for a step that has had an upgrade already. */
export async function foldAgain(
  graph: Graph,
  saver: Saver,
  stored: CheckpointTuple,
  parts: Parts,
  earlier: Folded,
  applied: string[],
): Promise<Folded> {
  const upgraded = withState(graph, stored, earlier);
  applyMends(upgraded, applied);
  const { values, tasks, updates, input } = await fold(graph, saver, upgraded, parts);
  return {
    values,
    tasks: [...earlier.tasks, ...tasks],
    updates: earlier.updates + updates,
    input: earlier.input || input,
  };
}

/** Returns the state as it was left, with the keys that the graph lacks. */
export async function fold(graph: Graph, saver: Saver, stored: CheckpointTuple, parts: Parts): Promise<Folded> {
  // Reducers may change a value in place.
  const saved = { ...stored, checkpoint: await copyOf(stored.checkpoint) };
  const { channel_values: channels, channel_versions: versions } = saved.checkpoint;
  const step = (await stateAt(graph, saver, { ...saved, pendingWrites: gotos(saved) })).tasks;
  const pending = (stored.pendingWrites ?? []).filter(([, channel]) => !NOT_OUTPUT.includes(channel));
  const ofTasks = pending.filter(([task]) => parts.tasks && step.some(({ id }) => id === task));
  const updates = pending.filter(([task, channel]) => task === COMMAND_TASK && isKey(channel)).slice(0, parts.updates);
  const start = step.find(({ name, id }) => name === START && !ofTasks.some(([task]) => task === id));
  const input = parts.input && start && isPlainObject(channels[START]) ? Object.entries(channels[START]) : [];
  const ofInput = input.map(([key, value]): CheckpointPendingWrite => [start?.id ?? "", key, value]);
  const writes = await copyOf([...updates, ...ofTasks, ...ofInput].filter(([, channel]) => isKey(channel)));

  const state = await stateAt(graph, saver, { ...saved, pendingWrites: [...gotos(saved), ...writes] });
  // A default of the new schema would look like something that the thread has stored.
  const isSet = (key: string): boolean => key in versions || key in channels || writes.some(([, to]) => to === key);
  const values = Object.fromEntries(Object.entries(state.values as Json).filter(([key]) => isSet(key)));
  for (const key of unknownKeys(graph, saved)) values[key] = withoutSnapshot(channels[key]);
  requireReadable(graph, saved);
  for (const [, key, value] of writes) {
    if (hasChannel(graph, key)) continue;
    if (!isReplaceable(key, values[key], parts.plainKeys))
      throw keepKey(key, "a pending write to it may need its reducer");
    values[key] = value;
  }
  const tasks = [...new Set(ofTasks.filter(([, channel]) => isKey(channel)).map(([task]) => task))];
  return { values, tasks, updates: updates.length, input: input.length > 0 };
}

function gotos({ pendingWrites = [] }: CheckpointTuple): CheckpointPendingWrite[] {
  return pendingWrites.filter(([task, channel]) => task === COMMAND_TASK && !isKey(channel));
}

/** Has the library work out the state, since it knows the order of the writes and can rebuild a DeltaChannel. */
function stateAt(graph: Graph, saver: Saver, saved: CheckpointTuple): ReturnType<Graph["getState"]> {
  const checkpointer = {
    getTuple: () => Promise.resolve({ ...saved, checkpoint: copyCheckpoint(saved.checkpoint) }),
    getDeltaChannelHistory: saver.getDeltaChannelHistory.bind(saver),
  } as unknown as Saver;
  const config: RunnableConfig = { configurable: { thread_id: saved.config.configurable?.thread_id as string } };
  return copyWith(graph, { checkpointer, config: undefined, streamChannels: keysOf(graph) }).getState(config);
}

/** Between its snapshots, only a DeltaChannel's reducer can tell its value. */
function requireReadable(graph: Graph, { checkpoint, metadata }: CheckpointTuple): void {
  for (const key of Object.keys(deltaCounters(metadata))) {
    const isWritten = key in checkpoint.channel_versions && !(key in checkpoint.channel_values);
    if (isWritten && !hasChannel(graph, key)) throw keepKey(key, "it is a DeltaChannel, which needs its reducer");
  }
}

function deltaCounters(metadata: unknown): Json {
  return ((Object(metadata) as Json)[DELTA_COUNTERS] ?? {}) as Json;
}

/** Tells whether a write may take the place of this value, of a key that the graph lacks, and lose nothing. */
function isReplaceable(key: string, value: unknown, plainKeys: string[]): boolean {
  if (plainKeys.includes(key) || value == null || value === "") return true;
  return (Array.isArray(value) || isPlainObject(value)) && Object.keys(value).length === 0;
}

function keepKey(key: string, reason: string): Error {
  return new ValueError(`the state no longer has the key '${key}', but ${reason}: keep the key in the schema for now`);
}

function isPlainObject(value: unknown): value is Json {
  return (
    typeof value === "object" &&
    value !== null &&
    [Object.prototype, null].includes(Object.getPrototypeOf(value) as null)
  );
}

/** Returns the new state, with only the keys that the graph has. `drop` is told of the others. */
export async function applyFunctions(
  graph: Graph,
  functions: StateFunction[],
  thread: string,
  given: Json,
  mendedAfter: (done: number) => Json,
  drop: (keys: string[]) => void,
): Promise<Json> {
  let values = await copyOf(given);
  for (const [done, { reference, apply }] of functions.entries()) {
    if (done > 0) values = { ...values, ...(await copyOf(mendedAfter(done))) };
    values = await blaming(reference, thread, async () => {
      const result = await apply(values);
      if (!isPlainObject(result)) throw new TypeError(`it returned ${kindOf(result)}, not the state as an object`);
      drop(Object.keys(result).filter((key) => result[key] !== undefined && !hasChannel(graph, key)));
      return reference === functions.at(-1)?.reference ? copyOf(await validated(graph, result)) : result;
    });
  }
  return values;
}

/** A Date or an object of a class never comes back from a checkpoint as one, whatever the code. */
export function countsForStoredValue(issue: Issue): boolean {
  return issue.code !== "custom" && issue.expected !== "date";
}

/** A key that is not set is not refused, since the library asks for none either. */
async function validated(graph: Graph, result: Json): Promise<Json> {
  const schemas = new Map(valueSchemas(graph));
  const values: Json = {};
  for (const key of keysOf(graph).filter((key) => result[key] !== undefined)) {
    const issue = (await issuesWith(schemas.get(key), result[key])).find(countsForStoredValue);
    if (issue) throw new ValueError(`the state's schema refuses the key '${key}' of its result: ${issue.message}`);
    values[key] = result[key];
  }
  return values;
}

/**
 * A subgraph with other keys than the root's cannot be given to the function, yet it hands the shared ones back.
 * So it takes over what the function changed, provided that it has not changed the same itself.
 *
 * A node passes a graph that it calls what it likes, but may copy back a value that has its key's old meaning.
 * So such a graph takes over changed values, and gains and loses no key.
 */
export function followRoot(graph: Graph, own: Json, rootBefore: Json[], rootAfter: Json, isNode: boolean): Json {
  const values = { ...own };
  const [before = {}] = rootBefore;
  for (const key of Object.keys({ ...before, ...rootAfter })) {
    if (isDeepStrictEqual(before[key], rootAfter[key])) continue;
    if (!isNode && ![own, before, rootAfter].every((state) => key in state)) continue;
    if (key in own && !rootBefore.some((state) => isDeepStrictEqual(state[key], own[key])))
      throw new ValueError(`it changes the key '${key}', which a waiting subgraph with other keys has changed too`);
    if (key in rootAfter) values[key] = rootAfter[key];
    else Reflect.deleteProperty(values, key);
  }
  return Object.fromEntries(Object.entries(values).filter(([key]) => hasChannel(graph, key)));
}

/** Returns the checkpoint with this state in place of its own. */
export function withState(graph: Graph, saved: CheckpointTuple, state: Folded): CheckpointTuple {
  const channels: Json = { ...saved.checkpoint.channel_values, ...(state.input && { [START]: {} }) };
  const versions = { ...saved.checkpoint.channel_versions };
  const version = nextVersion(saved.checkpoint);
  const counters = { ...deltaCounters(saved.metadata) };
  for (const key of new Set([...keysOf(graph), ...Object.keys({ ...channels, ...versions, ...state.values })])) {
    if (!isKey(key)) continue;
    const channel = hasChannel(graph, key) ? graph.channels[key] : undefined;
    const frequency = snapshotFrequency(channel);
    let value = key in state.values ? checkpointOf(channel, state.values[key]) : undefined;
    if (channel && frequency !== undefined) {
      // Only a snapshot keeps the library from rebuilding the old value. It takes one when this count is reached.
      value ??= channel.fromCheckpoint(undefined).get();
      counters[key] = [frequency, 0];
    }
    if (value === undefined) for (const part of [channels, versions]) Reflect.deleteProperty(part, key);
    else [channels[key], versions[key]] = [value, version];
  }
  let updates = state.updates;
  // A write that does nothing takes the place of a folded one, so that its task stays finished.
  const pendingWrites = saved.pendingWrites?.map((write): CheckpointPendingWrite => {
    const [task, channel] = write;
    const isFolded = isKey(channel) && (task === COMMAND_TASK ? updates-- > 0 : state.tasks.includes(task));
    return isFolded ? [task, NO_WRITES, null] : write;
  });
  const metadata =
    Object.keys(counters).length > 0 ? { ...saved.metadata, [DELTA_COUNTERS]: counters } : saved.metadata;
  const checkpoint = { ...saved.checkpoint, channel_values: channels, channel_versions: versions };
  return { ...saved, checkpoint, pendingWrites, metadata: metadata as CheckpointTuple["metadata"] };
}

export function setValues(checkpoint: Checkpoint, values: [string, unknown][]): void {
  const version = nextVersion(checkpoint);
  for (const [key, value] of values)
    [checkpoint.channel_values[key], checkpoint.channel_versions[key]] = [value, version];
}

/** A value with a new version is stored, and not taken over from the checkpoint before. */
function nextVersion(checkpoint: Checkpoint): number {
  return Math.max(0, ...Object.values(checkpoint.channel_versions).map(Number)) + 1;
}

/** Most channels store their value as it is. A Topic does not, and an untracked one stores nothing. */
export function checkpointOf(channel: BaseChannel | undefined, value: unknown): unknown {
  if (channel === undefined) return value;
  if (channelKind(channel) !== "Topic") return channel.fromCheckpoint(value).isAvailable() ? value : undefined;
  const filled = channel.fromCheckpoint(undefined);
  filled.update([value]);
  return filled.checkpoint();
}
