// Stores a state update beside a checkpoint, and puts it into that checkpoint whenever it is read.
// A new checkpoint would give the step's tasks new ids, and so lose their questions, answers and results.

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";

import type { CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { DELTA_COUNTERS, NO_WRITES, snapshotFrequency } from "./internals.ts";
import type { Json } from "./link.ts";
import type { Graph } from "./project.ts";
import type { Saver } from "./saver.ts";

const CHANNEL = "__cairn_mend__";

interface Mend {
  values: Json;
  /** The state functions whose result the values mend. It is empty if they mend the stored state. */
  after: string[];
  /** Some checkpointers keep one value for each version of a channel. */
  version: number;
  /** The tasks and channels of the writes that the values include. */
  included: [string, string][];
  /** These make the next checkpoint store a DeltaChannel whole, since its earlier writes no longer add up to it. */
  counters: [string, [number, number]][];
}

/** The values include what the step has written to their keys so far. */
export function storeMend(
  saver: Saver,
  graph: Graph,
  saved: CheckpointTuple,
  values: Json,
  after: string[],
): Promise<void> {
  const version = Math.max(0, ...Object.values(saved.checkpoint.channel_versions).map(Number)) + 1;
  const writes = (saved.pendingWrites ?? []).filter(([, channel]) => Object.hasOwn(values, channel));
  const mend: Mend = {
    values,
    after,
    version,
    included: writes.map(([task, channel]) => [task, channel]),
    counters: [],
  };
  for (const key of Object.keys(values)) {
    const frequency = snapshotFrequency(graph.channels[key]);
    if (frequency !== undefined) mend.counters.push([key, [frequency, 0]]);
  }
  return saver.putWrites(saved.config, [[CHANNEL, mend]], randomUUID());
}

function mendsOf({ pendingWrites = [] }: CheckpointTuple, after: string[]): Mend[] {
  const mends = pendingWrites.filter(([, channel]) => channel === CHANNEL).map(([, , mend]) => mend as Mend);
  return mends.filter((mend) => isDeepStrictEqual(mend.after, after)).sort((one, other) => one.version - other.version);
}

/** Returns what has been mended in the result of these state functions, which is the next one's input. */
export function valuesAfter(saved: CheckpointTuple, functions: string[]): Json {
  return Object.fromEntries(mendsOf(saved, functions).flatMap(({ values }) => Object.entries(values)));
}

/** Changes a checkpoint that has just been loaded or upgraded. Returns the keys that have other values now. */
export function applyMends(saved: CheckpointTuple, after: string[] = []): string[] {
  const mends = mendsOf(saved, after);
  for (const mend of mends) {
    const writes = (saved.pendingWrites = saved.pendingWrites?.filter(([, , value]) => value !== mend) ?? []);
    Object.assign(saved.checkpoint.channel_values, mend.values);
    for (const key of Object.keys(mend.values)) saved.checkpoint.channel_versions[key] = mend.version;
    for (const [task, channel] of mend.included) {
      const number = writes.findIndex((write) => write[0] === task && write[1] === channel);
      // The task stays finished, and later commands' writes keep their numbers.
      if (number >= 0) writes[number] = [task, NO_WRITES, null];
    }
    const metadata = saved.metadata as unknown as Record<string, Json | undefined>;
    for (const [key, count] of mend.counters) metadata[DELTA_COUNTERS] = { ...metadata[DELTA_COUNTERS], [key]: count };
  }
  return mends.flatMap((mend) => Object.keys(mend.values));
}
