// Adds to a call's own copies of its graphs what a stored checkpoint needs and their code lacks.
//
// A task's id is hashed from its node's name and trigger. So a task that waits at a renamed node finishes as an alias:
// the new node under the old name. Its questions, answers and subgraphs then keep their ids.

import type { BaseChannel, PregelNode } from "@langchain/langgraph";

import { copyWith, ERROR_HANDLER, joinOf, joinParts, liveChannels, subgraphsOf, TRIGGER } from "./internals.ts";
import type { Graph } from "./project.ts";
import { overriding } from "./refusals.ts";
import type { Renames } from "./renames.ts";

/** A property, so that a node which wraps an alias inherits it. */
const ALIAS_OF = Symbol("alias of");
type Node = PregelNode & { [ALIAS_OF]?: string };

const addedChannels = new WeakSet<BaseChannel>();

/** Tells whether the graph's code has the node. An alias does not count. */
export function hasNode(graph: Graph, name: string): boolean {
  return Object.hasOwn(graph.nodes, name) && presentName(graph, name) === name;
}

export function hasChannel(graph: Graph, name: string): boolean {
  return Object.hasOwn(graph.channels, name) && !addedChannels.has(graph.channels[name] as BaseChannel);
}

/** Returns the node that an alias stands for, and any other name as it is. */
export function presentName(graph: Graph, name: string): string {
  return (graph.nodes[name] as Node | undefined)?.[ALIAS_OF] ?? name;
}

/** Returns the members that a graph must not share with another call, once anything is added to them. */
export function ownMembers(graph: Graph): Partial<Graph> {
  const { nodes, channels, streamChannels } = graph;
  return {
    nodes: { ...nodes },
    channels: liveChannels(channels),
    streamChannels: Array.isArray(streamChannels) ? [...streamChannels] : streamChannels,
  };
}

/** One call's copies of the subgraphs that all calls share. */
export class Copies {
  readonly #copies = new WeakMap<Graph, Graph>();

  of(shared: Graph): Graph {
    let copy = this.#copies.get(shared);
    if (copy === undefined) {
      copy = copyWith(shared, ownMembers(shared));
      this.#copies.set(shared, copy).set(copy, copy);
      this.listIn(copy);
    }
    return copy;
  }

  /** Makes a graph list the copies as its subgraphs, so that a read of their states finds the aliases. */
  listIn(graph: Graph): void {
    const listed = subgraphsOf(graph);
    for (const name of new Set(listed.map(([node]) => node))) {
      const subgraphs = listed.filter(([node]) => node === name).map(([, inner]) => this.of(inner));
      graph.nodes[name] = overriding(graph.nodes[name] as PregelNode, { subgraphs });
    }
  }
}

/** Adds a node that nothing triggers yet, which is enough for a Send. */
export function addAlias(graph: Graph, old: string, name: string): void {
  if (presentName(graph, old) === name) return;
  const node = graph.nodes[name] as Node;
  graph.nodes[old] = overriding(node, { triggers: [], [ALIAS_OF]: name });
  // A node's error handler is a node that is named after it, and may ask questions too.
  if (node.errorHandlerNode !== ERROR_HANDLER + name) return;
  addAlias(graph, ERROR_HANDLER + old, node.errorHandlerNode);
  graph.nodes[old].errorHandlerNode = ERROR_HANDLER + old;
}

/** Makes an old channel start its task as it did. Returns the name of that task's node. */
export function addTrigger(renames: Renames, channel: string): string {
  const { graph } = renames;
  const join = joinParts(channel);
  const old = join?.target ?? channel.slice(TRIGGER.length);
  const name = renames.node(old);
  if (name !== old) addAlias(graph, old, name);
  const own = graph.channels[renames.channel(channel)] as BaseChannel;
  addChannel(graph, channel, join ? joinOf(own, join.sources) : copyWith(own, {}));
  // Of several triggers, the library takes the first that is set.
  const order = (graph.nodes[name] as PregelNode).triggers.filter((trigger) => hasChannel(graph, trigger));
  const rank = (trigger: string): number => order.indexOf(renames.channel(trigger));
  const node = graph.nodes[old] as PregelNode;
  const triggers = [...new Set([...node.triggers, channel])].sort((one, other) => rank(one) - rank(other));
  graph.nodes[old] = overriding(node, { triggers });
  return old;
}

export function addChannel(graph: Graph, name: string, channel: BaseChannel): void {
  addedChannels.add(channel);
  graph.channels[name] = channel;
}

/** Returns breakpoints that also stop at the aliases of their nodes. */
export function withAliases<Breakpoints>(graph: Graph, breakpoints: Breakpoints): Breakpoints {
  if (!Array.isArray(breakpoints)) return breakpoints;
  const includes = (node: string): boolean => breakpoints.includes(presentName(graph, node));
  return Object.assign([...(breakpoints as string[])], { includes }) as Breakpoints;
}
