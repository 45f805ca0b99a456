// Gives the nodes in a checkpoint and in its pending writes the names that they have in this code.

import { Send } from "@langchain/langgraph";
import type { ChannelVersions, Checkpoint, CheckpointPendingWrite } from "@langchain/langgraph-checkpoint";

import { hasChannel, hasNode } from "./aliases.ts";
import { INTERRUPT, JOIN, joinParts, SENDS, TRIGGER, VERSIONS_SEEN, versionsSeen } from "./internals.ts";
import type { Json } from "./link.ts";
import type { Graph } from "./project.ts";

/** Maps an old name to a new one. An old name such as "billing:ask" holds only in the subgraph at that path. */
export type RenamedNodes = Record<string, string>;

/** A node on the way to a subgraph, by each of the names that it has had. */
export type Step = string[];

export function splitKey(key: string): [scope: string[], old: string] {
  const names = key.split(":");
  return [names.slice(0, -1), names.at(-1) as string];
}

/** Returns a namespace's nodes, without task ids and the numbers that tell apart the subgraphs which one task calls. */
export function pathOf(namespace: string): string[] {
  return namespace
    .split("|")
    .filter((part) => !/^\d*$/.test(part))
    .map((part) => part.replace(/:.*/, ""));
}

/** The renames that hold in one graph. */
export class Renames {
  /** Pairs of an old name and a new one. Those for this subgraph alone come first. */
  readonly #declared: [string, string][];
  readonly #recorded: [string, string][];

  /** `recorded` has the renames of the code that wrote the thread's checkpoints, which may be newer than this. */
  constructor(
    readonly graph: Graph,
    path: Step[],
    declared: RenamedNodes,
    recorded: RenamedNodes,
  ) {
    this.#declared = pairsAt(path, declared);
    this.#recorded = pairsAt(path, recorded);
  }

  /** Returns the name itself if the graph has such a node, or if no rename leads to one. */
  node(name: string): string {
    const forward = (old: string): string | undefined =>
      [old, ...this.#declared.filter(([from]) => from === old).map(([, to]) => to)].find((node) =>
        hasNode(this.graph, node),
      );
    const earlier = this.#recorded.filter(([, to]) => to === name).flatMap(([from]) => forward(from) ?? []);
    // If newer code merged two nodes, there is no telling which of them a thread waits at.
    return forward(name) ?? (new Set(earlier).size === 1 ? (earlier[0] as string) : name);
  }

  /** Returns a node's name, and the others that stand for it. */
  namesOf(node: string): Step {
    return [...new Set([node, ...this.#declared.flat(), ...this.#recorded.flat()])].filter(
      (name) => this.node(name) === node,
    );
  }

  channel(name: string): string {
    if (hasChannel(this.graph, name)) return name;
    if (name.startsWith(TRIGGER)) return TRIGGER + this.node(name.slice(TRIGGER.length));
    const join = joinParts(name);
    if (join === undefined) return name;
    const wanted = [this.node(join.target), ...join.sources.map((source) => this.node(source)).sort()].join();
    const isWanted = (own: string): boolean => {
      const parts = hasChannel(this.graph, own) ? joinParts(own) : undefined;
      return parts !== undefined && [parts.target, ...parts.sources.sort()].join() === wanted;
    };
    return Object.keys(this.graph.channels).find(isWanted) ?? name;
  }

  /** Takes what a channel holds, or a write to it. A join's has nodes, and so have Sends. */
  value(channel: string, value: unknown): unknown {
    if (channel !== SENDS && !channel.startsWith(JOIN)) return value;
    if (Array.isArray(value)) return value.map((item) => this.value(channel, item));
    if (typeof value === "string") return this.node(value);
    const { node, args } = Object(value) as Partial<Send>;
    if (node === undefined || this.node(node) === node) return value;
    return Object.assign(new Send(node, args), value, { node: this.node(node) });
  }

  write([task, channel, value]: CheckpointPendingWrite): CheckpointPendingWrite {
    return [task, this.channel(channel), this.value(channel, value)];
  }

  /** Returns the old channels of a checkpoint that start a task. Its id is hashed from them, and from its old name. */
  liveTriggers({ channel_values: values }: Checkpoint): string[] {
    return Object.keys(values).filter((old) => {
      const name = this.channel(old);
      return name !== old && this.graph.channels[name]?.fromCheckpoint(this.value(old, values[old])).isAvailable();
    });
  }

  /** Returns a copy in which only the channels in `kept` have old names. */
  checkpoint(stored: Checkpoint, kept: string[]): Checkpoint {
    const moved = (name: string): string => (kept.includes(name) ? name : this.channel(name));
    const values: Json = {};
    for (const [old, value] of Object.entries(stored.channel_values)) {
      const name = moved(old);
      if (kept.includes(old)) values[old] = value;
      else if (name === old || stored.channel_values[name] === undefined) values[name] = this.value(old, value);
    }
    const merged = (versions: ChannelVersions, into: ChannelVersions = {}): ChannelVersions => {
      for (const [old, version] of Object.entries(versions)) {
        const other = into[moved(old)];
        into[moved(old)] = other !== undefined && other > version ? other : version;
      }
      return into;
    };
    // An update without as_node is made as the node that saw the newest version, which must be one of the graph's.
    const seen: Record<string, ChannelVersions> = {};
    for (const [old, versions] of Object.entries(versionsSeen(stored))) {
      const node = old === INTERRUPT ? old : this.node(old);
      seen[node] = merged(versions, seen[node]);
    }
    const versions = merged(stored.channel_versions);
    return { ...stored, channel_values: values, channel_versions: versions, [VERSIONS_SEEN]: seen };
  }
}

/** Tells whether the scope of a rename names this path. It may use any of each node's names. */
export function isAt(scope: string[], path: Step[]): boolean {
  return scope.length === path.length && scope.every((node, depth) => path[depth]?.includes(node));
}

function pairsAt(path: Step[], renamed: RenamedNodes): [string, string][] {
  return Object.entries(renamed)
    .map(([key, name]) => [...splitKey(key), name] as const)
    .filter(([scope]) => scope.length === 0 || isAt(scope, path))
    .sort(([one], [other]) => other.length - one.length)
    .map(([, old, name]) => [old, name]);
}
