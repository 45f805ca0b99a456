// The parts of retrying a run that need the graph. The server decides the rest.

import type { RunnableConfig } from "@langchain/core/runnables";
import type { Interrupt, StateSnapshot } from "@langchain/langgraph";

import { presentName } from "./aliases.ts";
import { SENDS, versionsSeen, withCheckpointer } from "./internals.ts";
import type { Graph } from "./project.ts";
import type { RunSaver } from "./run_saver.ts";
import { type CommandFields, isSnapshot } from "./state.ts";

type Task = StateSnapshot["tasks"][number];

export type Breakpoints = string[] | "*" | null | undefined;

export interface Recovery {
  checkpoints: string[];
  paused_tasks: string[];
  answered: { type: string; data: string }[];
  stored_command?: CommandFields;
  answer_used: boolean;
}

/** The interrupts whose tasks have taken an answer from this run. The library would use it again. */
export async function answeredIds(recovery: Recovery, saver: RunSaver): Promise<Set<string | undefined>> {
  const values = recovery.answered.map(({ type, data }) => saver.serde.loadsTyped(type, Buffer.from(data, "base64")));
  return new Set(((await Promise.all(values)) as Interrupt[][]).flat().map((interrupt) => interrupt.id));
}

export async function pauseIsCommitted(
  graph: Graph,
  root: RunnableConfig,
  recovery: Recovery,
  after: Breakpoints,
  saver: RunSaver,
): Promise<boolean> {
  const head = await graph.getState(root, { subgraphs: true });
  const waiting = head.tasks.filter((task) => !saver.finishedTasks.has(task.id));
  const isPaused = (task: Task): boolean => recovery.paused_tasks.includes(task.id) && !isHalfDone(task);
  if (waiting.length > 0 && waiting.every(isPaused)) return true;
  return stoppedAtInterruptAfter(graph, head, after, saver);
}

/** A subgraph counts as paused once one of its tasks has asked, even if another was stopped for a hand-over. */
function isHalfDone({ state }: Task): boolean {
  if (!isSnapshot(state)) return false;
  const waiting = state.tasks.filter((task) => state.next.includes(task.name) && !task.result && task.error == null);
  return waiting.some((task) => task.interrupts.length === 0 || isHalfDone(task));
}

/** An interruptAfter breakpoint is not recorded, so this works out which nodes ran in the last step. */
async function stoppedAtInterruptAfter(
  graph: Graph,
  head: StateSnapshot,
  requested: Breakpoints,
  saver: RunSaver,
): Promise<boolean> {
  const nodes = requested ?? (graph.interruptAfter as Breakpoints);
  if (
    nodes?.length &&
    head.metadata?.source === "loop" &&
    saver.recovered.has(head.config.configurable?.checkpoint_id as string)
  ) {
    const ran = await nodesOfLastStep(graph, head, saver);
    if (ran.some((node) => node !== "__start__" && (nodes === "*" || nodes.includes(presentName(graph, node)))))
      return true;
  }
  for await (const [name, inner] of graph.getSubgraphsAsync()) {
    for (const task of head.tasks) {
      if (task.name !== name || !isSnapshot(task.state) || saver.finishedTasks.has(task.id)) continue;
      if (await stoppedAtInterruptAfter(inner as Graph, task.state, null, saver)) return true;
    }
  }
  return false;
}

async function nodesOfLastStep(graph: Graph, head: StateSnapshot, saver: RunSaver): Promise<string[]> {
  if (head.parentConfig) {
    const parent = await graph.getState(withCheckpointer(head.parentConfig, saver));
    if (parent.metadata && parent.metadata.step + 1 === head.metadata?.step)
      return parent.tasks.map((task) => task.name);
  }
  // With exit durability the step before was never saved. The last nodes are those that saw the newest version.
  const checkpoint = await saver.get(head.config);
  const [versions, seen] = checkpoint ? [checkpoint.channel_versions, versionsSeen(checkpoint)] : [{}, {}];
  const newest = (marks: Record<string, unknown> = {}): number => Math.max(0, ...Object.values(marks).map(Number));
  const nodes = Object.keys(graph.nodes);
  // A Send's task records no version, so assume that any node ran. An extra pause is safer than a missed one.
  if (versions[SENDS] === newest(versions)) return nodes;
  const last = Math.max(...nodes.map((node) => newest(seen[node])));
  return nodes.filter((node) => newest(seen[node]) === last);
}
