// Reports what a thread has stored and what the graph makes of it, for `cairn check`. The server judges that.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { StateSnapshot } from "@langchain/langgraph";
import type { CheckpointPendingWrite, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { hasChannel, hasNode, presentName } from "./aliases.ts";
import { changedChannels, type Problem, problemFrom, unfitValues } from "./checking_values.ts";
import { encode } from "./encoding.ts";
import { namespaceFor } from "./fitting.ts";
import {
  arrivals,
  choicesAt,
  deltaChannels,
  edgesFrom,
  isCompiledGraph,
  JOIN,
  NODE_RUNNABLE,
  NOT_OUTPUT,
  triggeredNodes,
  UNKNOWN_TARGET_WARNING,
  versionsSeen,
  withCheckpointer,
} from "./internals.ts";
import type { Call, Json, Message } from "./link.ts";
import { lostNodes } from "./missing_nodes.ts";
import type { Graph, Project, Use } from "./project.ts";
import { type RenamedNodes, splitKey } from "./renames.ts";
import { addressOf, Saver } from "./saver.ts";
import { START, view } from "./views.ts";

interface Task {
  id: string;
  name: string;
  /** The name in its namespace, which a rename leaves as it was. */
  stored: string;
  entered?: boolean;
}

/** Where a graph keeps its checkpoints, and the nodes that lead to it. */
interface Place {
  namespace: string;
  path: string[];
  /** Whether it was found in a node's function. */
  called: boolean;
}

type Step = Json & { problems: Problem[]; tasks?: Task[] };

export function checkThread(project: Project, call: Call, args: Use & { start: RunnableConfig }): Promise<Message> {
  hushLibrary();
  const check = async (graph: Graph): Promise<Message> => {
    const walk = new Walk(addressOf(args.start).thread, graph.checkpointer as Saver);
    return { blobs: [encode(await walk.steps(graph, { namespace: "", path: [], called: false }))] };
  };
  return project.withGraph(call, args, "threads.read", check, new Saver(readingOnce(call)));
}

let isHushed = false;

/** The report says once what the library would say for each thread. A worker that checks does nothing else. */
function hushLibrary(): void {
  if (isHushed) return;
  isHushed = true;
  const warn = console.warn.bind(console);
  console.warn = (...parts: unknown[]) => {
    if (typeof parts[0] !== "string" || !parts[0].startsWith(UNKNOWN_TARGET_WARNING)) warn(...parts);
  };
}

/** Gives every read of a checkpoint the first one's reply, so that a running thread seems to stand still. */
function readingOnce(call: Call): Saver["call"] {
  const replies = new Map<string, Promise<Message>>();
  return {
    tell: call.tell.bind(call),
    ask<Args>(op: string, args: unknown, blobs?: Uint8Array[]) {
      if (op !== "get") return call.ask<Args>(op, args, blobs);
      const place = JSON.stringify(args);
      if (!replies.has(place)) replies.set(place, call.ask(op, args, blobs));
      return replies.get(place) as Promise<Message<Args>>;
    },
  };
}

/** Goes through a thread's newest checkpoint, and those of the subgraphs that a run would go on with. */
class Walk {
  constructor(
    private readonly thread: string,
    private readonly saver: Saver,
  ) {}

  async steps(graph: Graph, place: Place): Promise<Step[]> {
    const { namespace } = place;
    const config = { configurable: { thread_id: this.thread, checkpoint_ns: namespace } };
    let saved: CheckpointTuple | undefined;
    try {
      saved = await this.saver.getTuple(config);
    } catch (error) {
      return [{ ...place, problems: [problemFrom("unreadable_state", error)] }];
    }
    if (saved === undefined) return [];
    const subgraphs = await subgraphsOf(graph);
    const problems = changedChannels(graph, saved);
    for (const name of this.saver.upgrading?.droppedKeys.get(namespace) ?? [])
      problems.push({ cause: "dropped_key", name, detail: "a state function returns it", silent: true });
    const step: Step = { ...place, problems, ...stored(graph, saved), ...shape(graph, subgraphs) };
    let snapshot: StateSnapshot;
    try {
      snapshot = await (namespace
        ? graph.getState(withCheckpointer(config, this.saver))
        : view(graph).getState(config));
    } catch (error) {
      if (problems.length === 0) problems.push(problemFrom("changed_channel", error));
      return [step];
    }
    problems.push(...(await unfitValues(graph, saved, snapshot.values)));

    step.tasks = snapshot.tasks
      .filter(({ name }) => Object.hasOwn(graph.nodes, name))
      .map(({ id, name }) => ({ id, name: presentName(graph, name), stored: name }));
    if (step.tasks.length === 0) step.distinct = distinctNodes((await this.saver.stored(config)) as CheckpointTuple);
    const tasks = step.tasks.filter((task) => !this.saver.finishedTasks.has(task.id));
    // A subgraph that keeps its state between calls has one to lose while no task is in it.
    for (const [name, inner] of subgraphs)
      if (inner.checkpointer === true && !tasks.some((task) => task.name === name))
        tasks.push({ id: "", name, stored: name });
    const steps = [];
    for (const task of tasks) {
      const inner = subgraphs.get(task.name);
      const within = inner ? await this.#stepsWithin(inner, place, task, isCalled(graph, task.name)) : [];
      task.entered = within.length > 0;
      steps.push(...within);
    }
    return [...steps, step];
  }

  async #stepsWithin(inner: Graph, outer: Place, task: Task, called: boolean): Promise<Step[]> {
    const path = [...outer.path, task.name];
    const first = namespaceFor(inner, [outer.namespace, `${task.stored}:${task.id}`].filter(Boolean).join("|"));
    const steps = await this.steps(inner, { namespace: first, path, called });
    // Each further call within one task has a number.
    for (let number = 1, more = called && steps.length > 0; more; number++) {
      const further = await this.steps(inner, { namespace: `${first}|${number}`, path, called });
      more = further.length > 0;
      steps.push(...further);
    }
    return steps;
  }
}

/** Returns the nodes' local subgraphs that have checkpoints. */
async function subgraphsOf(graph: Graph): Promise<Map<string, Graph>> {
  const subgraphs = new Map<string, Graph>();
  for await (const [name, inner] of graph.getSubgraphsAsync())
    if (hasNode(graph, name) && !subgraphs.has(name) && inner.nodes && inner.checkpointer !== false)
      subgraphs.set(name, inner as Graph);
  return subgraphs;
}

function isCalled(graph: Graph, node: string): boolean {
  return !isCompiledGraph(graph.nodes[node]?.[NODE_RUNNABLE]);
}

function shape(graph: Graph, subgraphs: Map<string, Graph>): Json {
  const nodes = Object.keys(graph.nodes)
    .filter((name) => hasNode(graph, name))
    .map((name) => {
      const [always, choices] = [edgesFrom(graph, name), choicesAt(graph, name)];
      const subgraph = !subgraphs.has(name) ? "" : isCalled(graph, name) ? "called" : "node";
      return [name, { always, choices: choices.filter(Boolean), open: choices.includes(null), subgraph }] as const;
    });
  const channels = Object.keys(graph.channels);
  return { nodes: Object.fromEntries(nodes), channels, carried: channels.filter((name) => !hasChannel(graph, name)) };
}

/** Returns the nodes that have run, by their stored names. One that its code had renamed may have run under two. */
function distinctNodes({ checkpoint, metadata }: CheckpointTuple): string[] {
  const record = (metadata as { cairn_upgrades?: { renamed_nodes?: RenamedNodes } } | undefined)?.cairn_upgrades;
  const renamed = Object.keys(record?.renamed_nodes ?? {}).map((key) => splitKey(key)[1]);
  return Object.keys(versionsSeen(checkpoint)).filter((node) => !renamed.includes(node));
}

function stored(graph: Graph, saved: CheckpointTuple): Json {
  const { id, channel_values: values, channel_versions: versions } = saved.checkpoint;
  const joins = Object.entries(values).filter(([name]) => name.startsWith(JOIN));
  return {
    id,
    written: Object.keys(versions),
    held: Object.keys(versions).filter((name) => values[name] !== undefined || deltaChannels(saved).includes(name)),
    ran: Object.keys(versionsSeen(saved.checkpoint)).filter((node) => node === START || !node.startsWith("__")),
    waiting: triggeredNodes(values).map((node) => presentName(graph, node)),
    lost: lostNodes(graph, saved),
    arrived: Object.fromEntries(joins.map(([name, value]) => [name, arrivals(value)])),
    writes: saved.pendingWrites?.map((write) => describeWrite(graph, write)),
  };
}

function describeWrite(graph: Graph, [task, channel, value]: CheckpointPendingWrite): Json {
  const write = { task, channel, output: !NOT_OUTPUT.includes(channel) };
  if (channel.startsWith(JOIN)) return { ...write, source: value };
  return { ...write, triggers: triggeredNodes({ [channel]: [value] }).map((node) => presentName(graph, node)) };
}
