// Reads a state that the graph's channels cannot load or add to, as after a change of a reducer or a channel.

import type { BaseChannel } from "@langchain/langgraph";

import { OVERWRITE, stateKeys } from "./internals.ts";
import type { Graph } from "./project.ts";

type Channel = BaseChannel & { replayWrites?(writes: [string, string, unknown][]): void };

/** What a graph's channels have thrown, by key. */
export type Refused = Map<string, unknown>;

/**
 * Returns a graph for reading whose channels do not throw, nor do those of its subgraphs.
 * It follows the given one, to which nodes and channels are added as checkpoints are loaded.
 */
export function forgiving(graph: Graph, refused: Refused): Graph {
  const members = {
    get channels(): Graph["channels"] {
      const channels = { ...graph.channels };
      for (const key of [stateKeys(graph)].flat())
        if (channels[key]) channels[key] = forgivingChannel(channels[key], (error) => refused.set(key, error));
      return channels;
    },
    *getSubgraphs(...query: Parameters<Graph["getSubgraphs"]>) {
      for (const [name, inner] of graph.getSubgraphs(...query))
        yield [name, inner.nodes ? forgiving(inner as Graph, refused) : inner];
    },
  };
  return Object.create(graph, Object.getOwnPropertyDescriptors(members)) as Graph;
}

function forgivingChannel(strict: Channel, refuse: (error: unknown) => void): Channel {
  const members: Partial<Channel> = {
    /** A value that does not load is shown as it is stored. */
    fromCheckpoint(stored) {
      try {
        const loaded = strict.fromCheckpoint(stored);
        // An older Topic takes anything, and throws only when it is read.
        if (loaded.isAvailable()) loaded.get();
        return forgivingChannel(loaded, refuse);
      } catch (error) {
        refuse(error);
        const asStored = { get: () => stored, isAvailable: () => true, update: () => false };
        return Object.assign(Object.create(strict) as Channel, asStored);
      }
    },
    /** A write that is refused is left out. Its task's result still shows it. */
    update(values) {
      try {
        return strict.update(values);
      } catch (error) {
        refuse(error);
        return false;
      }
    },
    /** A DeltaChannel that cannot add up its parts shows them as a list. */
    replayWrites(writes) {
      const start = strict.get();
      try {
        strict.replayWrites?.(writes);
      } catch (error) {
        refuse(error);
        const isEmpty = !start || (typeof start === "object" && Object.keys(start).length === 0);
        strict.update([{ [OVERWRITE]: [...(isEmpty ? [] : [start]), ...writes.map(([, , value]) => value)] }]);
      }
    },
  };
  return new Proxy(strict, {
    get(_, key): unknown {
      const member: unknown = Reflect.get(Object.hasOwn(members, key) && key in strict ? members : strict, key);
      // A channel's private fields are not reachable through a proxy.
      return typeof member === "function" && key !== "constructor" ? member.bind(strict) : member;
    },
  });
}
