// Makes a graph show what its thread really waits for, where the library would show a finished thread.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { BaseChannel, PregelNode } from "@langchain/langgraph";
import type { CheckpointListOptions, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { copyWith, placeholderNode, SENDS } from "./internals.ts";
import { gotosOf, lostNodes } from "./missing_nodes.ts";
import type { Graph } from "./project.ts";
import type { Saver } from "./saver.ts";

export const START = "__start__";

/** A copy of the graph for reading. It also shows the nodes that a thread waits at and that are gone. */
export function view(graph: Graph): Graph {
  if (!Object.hasOwn(graph.nodes, START)) return graph;
  const viewed = copyWith(graph, {});
  const saver = graph.checkpointer as Saver;
  const fit = (saved: CheckpointTuple): CheckpointTuple => {
    if (saved.config.configurable?.checkpoint_ns) return saved;
    // The saver may have added aliases since a placeholder parted the two graphs' members.
    if (viewed.nodes !== graph.nodes) Object.assign(viewed.nodes, graph.nodes);
    if (viewed.channels !== graph.channels) Object.assign(viewed.channels, graph.channels);
    for (const name of lostNodes(graph, saved)) addPlaceholder(viewed, name, saved);
    return withGotos(viewed, saved);
  };
  const reads = {
    async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
      const saved = await saver.getTuple(config);
      return saved && fit(saved);
    },
    async *list(config: RunnableConfig, options?: CheckpointListOptions): AsyncGenerator<CheckpointTuple> {
      for await (const saved of saver.list(config, options)) yield fit(saved);
    },
  };
  viewed.checkpointer = new Proxy(saver, {
    get(_, key): unknown {
      const member: unknown = Reflect.get(Object.hasOwn(reads, key) ? reads : saver, key);
      // A saver's private fields are not reachable through a proxy.
      return typeof member === "function" ? member.bind(saver) : member;
    },
  });
  return viewed;
}

/** A task's id comes from its node's name and trigger, so the placeholder finds the lost node's interrupts. */
function addPlaceholder(viewed: Graph, name: string, { checkpoint }: CheckpointTuple): void {
  const start = viewed.nodes[START] as PregelNode;
  const [node, triggers] = placeholderNode(start, name, Object.keys(checkpoint.channel_values));
  const channels = triggers.map((trigger) => [trigger, viewed.channels[START] as BaseChannel] as const);
  viewed.nodes = { ...viewed.nodes, [name]: node };
  viewed.channels = { ...Object.fromEntries(channels), ...viewed.channels };
}

/**
 * Moves a stored goto into its checkpoint. The library neither lists the tasks of such a goto,
 * nor keeps it when the next command comes, so a pause at its node would be lost.
 */
export function withGotos(graph: Graph, saved: CheckpointTuple): CheckpointTuple {
  const targets = Object.entries(gotosOf(saved)).filter(([name]) => Object.hasOwn(graph.channels, name));
  if (targets.length === 0) return saved;
  const kept = Object.entries(saved.checkpoint.channel_values).filter(([name]) => Object.hasOwn(graph.channels, name));
  const values = Object.fromEntries(kept);
  const versions = { ...saved.checkpoint.channel_versions };
  const version = Math.max(0, ...Object.values(versions).map(Number)) + 1;
  for (const [name, writes] of targets) {
    const channel = (graph.channels[name] as BaseChannel).fromCheckpoint(undefined);
    channel.update(name === SENDS ? writes : writes.slice(-1));
    values[name] = channel.checkpoint();
    versions[name] = version;
  }
  return { ...saved, checkpoint: { ...saved.checkpoint, channel_values: values, channel_versions: versions } };
}
