// Stops a run between two steps when its server shuts down, so that another can go on without repeating a node.

import * as library from "@langchain/langgraph";

import type { Options } from "./bypass.ts";
import { channelKind, NODE_RUNNABLE, wrapAllStreamIterators } from "./internals.ts";
import type { Call } from "./link.ts";
import type { Graph } from "./project.ts";
import type { Breakpoints } from "./recovery.ts";
import type { Run } from "./running.ts";
import { START } from "./views.ts";

/** What the graphs of one attempt share. */
export class Drain {
  /** Set if the graph has asked for a drain itself. */
  ownReason?: string;
  /** Says that a subgraph or a breakpoint has stopped for a drain. */
  stopped = false;

  constructor(
    readonly call: Call,
    private readonly graph: Graph,
    readonly run: Run,
  ) {}

  libraryOptions(): Options {
    const { graph, run } = this;
    // The next attempt could not always tell whether the last step had such a breakpoint, and would pause.
    const mightPause = run.durability === "exit" && Boolean((run.interrupt_after ?? graph.interruptAfter)?.length);
    const mayStop = !mightPause && !hasUntracked(graph);
    if ("RunControl" in library) {
      wrapAllStreamIterators(graph, withOwnControl);
      return { control: new Control(this, mayStop ? graph : undefined) as unknown as library.RunControl };
    }
    // A library without controls is stopped by a breakpoint before every node of the root graph.
    const own = run.interrupt_before ?? (graph.interruptBefore as Breakpoints) ?? [];
    if (!mayStop || own === "*") return {};
    const stopsBefore = (node: string): boolean =>
      node !== START && Object.hasOwn(graph.nodes, node) && (this.stopped ||= this.call.draining);
    const includes = (node: string): boolean => own.includes(node) || stopsBefore(node);
    return { interruptBefore: Object.assign([...own], { includes }) };
  }

  /**
   * Tells whether the shutdown is why the graph returned, or threw this error.
   * A graph that asked for a drain itself ends as it would have without the shutdown.
   */
  hasStopped(error?: unknown): boolean {
    return (
      this.call.draining && this.ownReason === undefined && (error === undefined ? this.stopped : isDrained(error))
    );
  }
}

/** What one graph's loop asks before each of its steps, and its nodes see as `config.control`. */
class Control {
  hasStepped = false;

  /** `graph` is given if it stops for a shutdown. */
  constructor(
    readonly drain: Drain,
    readonly graph?: Graph,
  ) {}

  requestDrain(reason = "shutdown"): void {
    this.drain.ownReason = reason;
  }

  get drainRequested(): boolean {
    // The first step always runs. It is the one that takes the run's answer, or passes its breakpoint.
    const requested = this.drainReason !== undefined;
    this.hasStepped = true;
    return requested;
  }

  get drainReason(): string | undefined {
    return this.drain.ownReason ?? (this.graph && this.hasStepped && this.drain.call.draining ? "shutdown" : undefined);
  }
}

/**
 * Only the root and the subgraphs that are nodes themselves stop for a shutdown. A graph that a node or a tool calls
 * would throw into the project's code, which may take that for a failure, and would have to run again.
 */
function withOwnControl(
  graph: Graph,
  options: Options | undefined,
  iterate: (options?: Options) => AsyncGenerator<unknown>,
): AsyncGenerator<unknown> {
  const given: unknown = options?.control;
  // A control that no loop has asked yet is the root's.
  if (!options || !(given instanceof Control) || !given.hasStepped) return iterate(options);
  const isNode = given.graph?.nodes[options.metadata?.langgraph_node as string]?.[NODE_RUNNABLE] === graph;
  const savesSteps = graph.checkpointer !== false && given.drain.run.durability !== "exit";
  const mayStop = isNode && savesSteps && !hasUntracked(graph);
  const control = new Control(given.drain, mayStop ? graph : undefined) as unknown as library.RunControl;
  const chunks = iterate({ ...options, control });
  return mayStop ? notingStop(given.drain, chunks) : chunks;
}

/** The library ends a run as paused if one task asks a question while the subgraph beside it is drained. */
async function* notingStop(drain: Drain, chunks: AsyncGenerator<unknown>): AsyncGenerator<unknown> {
  try {
    yield* chunks;
  } catch (error) {
    drain.stopped ||= isDrained(error);
    throw error;
  }
}

/**
 * No checkpoint has the value of such a channel, so the next attempt would go on without it.
 * Every createAgent has `jumpTo`, which only the edges of the node that sets it read.
 */
function hasUntracked(graph: Graph): boolean {
  return Object.entries(graph.channels).some(
    ([key, channel]) => key !== "jumpTo" && channelKind(channel) === "UntrackedValue",
  );
}

function isDrained(error: unknown): boolean {
  return error instanceof Error && error.name === "GraphDrained";
}
