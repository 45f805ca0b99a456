// Finds the interrupts that wait for a run's resume value. The server judges whether that value answers them.

import type { RunnableConfig } from "@langchain/core/runnables";
import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { interrupt, isGraphInterrupt, type StateSnapshot } from "@langchain/langgraph";
import type { CheckpointPendingWrite, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { INTERRUPT, interruptingConfig, RESUME, withCheckpointer } from "./internals.ts";
import { type Json, ValueError } from "./link.ts";
import { gotosOf } from "./missing_nodes.ts";
import type { Graph } from "./project.ts";
import { answeredIds } from "./recovery.ts";
import { interruptIds, type RunSaver } from "./run_saver.ts";
import type { Run } from "./running.ts";
import { addressOf } from "./saver.ts";
import { isSnapshot, rootOf } from "./state.ts";
import { view, withGotos } from "./views.ts";

type Task = StateSnapshot["tasks"][number];

/** The library takes an empty resume map for a bare answer. This one answers nothing, as no interrupt has its id. */
const NO_ANSWERS = { ["0".repeat(32)]: null };

interface Verdict {
  pending: string[];
  refusal: { message: string; interrupt_ids: string[] } | null;
}

/** Has the name and the fields of the library's own error, which older versions do not have. */
class UnknownInterruptError extends Error {
  override name = "UnknownInterruptError";
  readonly reason = "not_pending";

  constructor(
    message: string,
    readonly interruptIds: string[],
    readonly pendingIds: string[],
  ) {
    super(message);
  }
}

/** Returns the resume value to give the graph, and prepares the saver for it. Nothing has been written yet. */
export async function checkAnswer(graph: Graph, run: Run, resume: unknown, saver: RunSaver): Promise<unknown> {
  const [atHead, viewed] = [run.at_head, view(graph)];
  const snapshot = await withInterruptedSubgraphs(viewed, atHead ? rootOf(run.config) : run.start, viewed.checkpointer);
  const reopened = new Map(run.recovery?.answered.length ? [] : failedTasks(snapshot));
  // Older libraries give all of a task's questions one id. They store no failed answer, so there is none to drop.
  if (reopened.size > 0 && interruptId("probe", 0) === interruptId("probe", 1)) reopened.clear();
  // After a goto, the interrupts of nodes that the graph no longer has are not pending.
  const tasks = snapshot.tasks.filter((task) => Object.hasOwn(graph.nodes, task.name));
  const asked = new Set(tasks.flatMap((task) => task.interrupts.map((item) => item.id)));
  saver.prepare = (saved) => readyForAnswers(graph, saved, asked, reopened);
  // The library goes on listing the interrupts of a task that has finished.
  const unfinished = tasks.filter((task) => !saver.finishedTasks.has(task.id));
  const waiting = new Set(unfinished.flatMap((task) => task.interrupts).flatMap((item) => item.id ?? []));
  if (waiting.size > 0 && (atHead || run.answers_by_id) && tasks.some(mayBeStale))
    for (const id of await saver.staleInterrupts(snapshot.config)) waiting.delete(id);

  const { pending, refusal } = (await saver.call.ask("check_answer", [...waiting])).args as Verdict;
  if (refusal) throw new UnknownInterruptError(refusal.message, refusal.interrupt_ids, pending);
  if (!run.answers_by_id) {
    if (run.recovery?.answered.length) return NO_ANSWERS;
    // The library would give a bare answer to all of them. The Python library refuses that itself.
    if (pending.length > 1 && !run.recovery)
      throw new ValueError(`${pending.length} interrupts are pending, so name the one that you answer by its id`);
    // The library would give a bare answer to the next question too, after a subgraph or a task() has taken it.
    const [only] = pending;
    const redirects = (run.recovery?.stored_command ?? run.command)?.goto != null;
    if (only !== undefined && pending.length === 1 && atHead && !redirects) return { [only]: resume };
    return run.recovery?.answer_used ? NO_ANSWERS : resume;
  }
  if (run.recovery) {
    // The first attempt was checked. The library would give an answer that it has used to the node's next question.
    const used = await answeredIds(run.recovery, saver);
    const left = Object.entries(resume as Json).filter(([key]) => !used.has(key) && (!atHead || pending.includes(key)));
    return left.length > 0 ? Object.fromEntries(left) : NO_ANSWERS;
  }
  return resume;
}

/** Unlike the library's option subgraphs, this reads only local subgraphs that have an interrupt. */
async function withInterruptedSubgraphs(graph: Graph, config: RunnableConfig, saver: unknown): Promise<StateSnapshot> {
  const snapshot = await graph.getState(withCheckpointer(config, saver));
  const tasks = [];
  for (const task of snapshot.tasks) {
    const inner = task.interrupts.length > 0 ? await localSubgraph(graph, task.name) : undefined;
    // The library gives no address for a task that has failed.
    const address = {
      configurable: { thread_id: addressOf(config).thread, checkpoint_ns: namespaceOf(task, snapshot) },
    };
    tasks.push(inner ? { ...task, state: await withInterruptedSubgraphs(inner, address, saver) } : task);
  }
  return { ...snapshot, tasks };
}

async function localSubgraph(graph: Graph, node: string): Promise<Graph | undefined> {
  for await (const [name, inner] of graph.getSubgraphsAsync())
    if (name === node && inner.nodes && inner.checkpointer !== false) return inner as Graph;
  return undefined;
}

/** A task holds a copy of the interrupt of its subgraph or task(), even after that has failed or been updated. */
function mayBeStale({ error, state }: Task): boolean {
  return error != null || (isSnapshot(state) && (state.metadata?.source === "update" || state.tasks.some(mayBeStale)));
}

function namespaceOf(task: Task, parent: StateSnapshot): string {
  return [addressOf(parent.config).namespace, `${task.name}:${task.id}`].filter(Boolean).join("|");
}

/** The ids and namespaces of the tasks that have asked a question and have failed or been cancelled. */
function* failedTasks(snapshot: StateSnapshot): Generator<[string, string]> {
  for (const task of snapshot.tasks) {
    if (task.error != null && task.interrupts.length > 0) yield [task.id, namespaceOf(task, snapshot)];
    if (isSnapshot(task.state)) yield* failedTasks(task.state);
  }
}

/**
 * After a goto, the library would count a lost node's question as pending.
 * And a failed task keeps the answer that it failed on, which the library would use in place of the new one.
 */
function readyForAnswers(
  graph: Graph,
  saved: CheckpointTuple,
  asked: Set<string | undefined>,
  reopened: Map<string, string>,
): CheckpointTuple {
  const stored = saved.pendingWrites ?? [];
  const redirected = !addressOf(saved.config).namespace && Object.keys(gotosOf(saved)).length > 0;
  const questionsOf = (id: string): (string | undefined)[] =>
    stored
      .filter(([task, channel]) => task === id && channel === INTERRUPT)
      .flatMap(([, , value]) => interruptIds(value));
  const pendingWrites = stored.flatMap(([task, channel, value]): CheckpointPendingWrite[] => {
    if (channel === INTERRUPT && redirected && !questionsOf(task).some((id) => asked.has(id))) return [];
    const namespace = reopened.get(task);
    if (channel !== RESUME || namespace === undefined || !Array.isArray(value)) return [[task, channel, value]];
    const count = value.findIndex((_, before) => questionsOf(task).includes(interruptId(namespace, before)));
    return [[task, channel, count < 0 ? value : value.slice(0, count)]];
  });
  return { ...(redirected ? withGotos(graph, saved) : saved), pendingWrites };
}

/** The id of a task's question that has so many answers before it. The library exports no other way to make one. */
export function interruptId(namespace: string, answers: number): string | undefined {
  try {
    return AsyncLocalStorageProviderSingleton.runWithConfig(interruptingConfig(namespace, answers), () =>
      interrupt(null),
    );
  } catch (error) {
    if (!isGraphInterrupt(error)) throw error;
    return error.interrupts[0]?.id;
  }
}
