// Checks that a run's resume value answers a pending interrupt, and fails the run if it does not.

import type { RunnableConfig } from "@langchain/core/runnables";
import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { interrupt, isGraphInterrupt, type StateSnapshot } from "@langchain/langgraph";
import type { CheckpointPendingWrite, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { INTERRUPT, interruptingConfig, RESUME, withCheckpointer } from "./internals.ts";
import { type Json, ValueError } from "./link.ts";
import { gotosOf, startOf } from "./missing_nodes.ts";
import type { Graph } from "./project.ts";
import { answeredIds } from "./recovery.ts";
import type { RunSaver } from "./run_saver.ts";
import type { Run } from "./running.ts";
import { addressOf } from "./saver.ts";
import { isSnapshot, rootOf } from "./state.ts";
import { view, withGotos } from "./views.ts";

type Task = StateSnapshot["tasks"][number];

/** The library takes an empty resume map for a bare answer. This one answers nothing, as no interrupt has its id. */
const NO_ANSWERS = { ["0".repeat(32)]: null };
const PAGE = 10;
const ANY_ID = /^[0-9a-f]{32}$/;
/** A JavaScript client that uses a missing id as a key sends one of these. */
const MISSING_IDS = ["undefined", "null"];
/** A shorter key could be part of an id by chance. */
const MIN_ID_LENGTH = 8;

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
  const [root, pinned, viewed] = [rootOf(run.config), startOf(run.config), view(graph)];
  const { id } = addressOf(pinned);
  const atHead = !id || id === (await saver.getTuple(root))?.checkpoint.id;
  const snapshot = await withInterruptedSubgraphs(viewed, atHead ? root : pinned, viewed.checkpointer);
  const reopened = new Map(run.recovery?.answered.length ? [] : failedTasks(snapshot));
  // Older libraries give all of a task's questions one id. They store no failed answer, so there is none to drop.
  if (reopened.size > 0 && interruptId("probe", 0) === interruptId("probe", 1)) reopened.clear();
  // After a goto, the interrupts of nodes that the graph no longer has are not pending.
  const tasks = snapshot.tasks.filter((task) => Object.hasOwn(graph.nodes, task.name));
  const asked = new Set(tasks.flatMap((task) => task.interrupts.map((item) => item.id)));
  saver.prepare = (saved) => readyForAnswers(graph, saved, asked, reopened);
  // The library goes on listing the interrupts of a task that has finished.
  const waiting = tasks.filter((task) => !saver.finishedTasks.has(task.id)).flatMap((task) => task.interrupts);
  let pending = [...new Set(waiting.flatMap((item) => item.id ?? []))].sort();
  if (pending.length > 0 && (atHead || run.answers_by_id)) {
    if (!atHead && (await stepHasFinished(root, id, saver))) pending = [];
    else if (tasks.some(mayBeStale)) {
      const left = await staleInterrupts(snapshot, saver);
      pending = pending.filter((key) => !left.has(key));
    }
  }

  if (!run.answers_by_id) {
    if (run.strict_resume && atHead && pending.length === 0)
      throw new UnknownInterruptError("No interrupt is pending", [], []);
    if (run.recovery?.answered.length) return NO_ANSWERS;
    const keys = resume !== null && typeof resume === "object" && !run.recovery ? Object.keys(resume) : [];
    if (keys.some((key) => looksLikeId(key, pending))) {
      const wrong = keys.filter((key) => !pending.includes(key)).sort();
      const message = `no interrupt with the id ${JSON.stringify(wrong[0])} is pending: copy ids exactly, and put no other key beside them. No answer was applied`;
      throw new UnknownInterruptError(message, wrong, pending);
    }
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
  const unknown = Object.keys(resume as Json).filter((key) => !pending.includes(key));
  if (unknown.sort().length > 0) {
    const message = `interrupt ${unknown[0]} is not pending: it has been answered, or was never asked. No answer was applied`;
    throw new UnknownInterruptError(message, unknown, pending);
  }
  return resume;
}

/** The library would take a map with a miscopied id for a bare answer, and hand all of it to the waiting node. */
function looksLikeId(key: string, pending: string[]): boolean {
  const text = key.trim().toLowerCase();
  if (MISSING_IDS.includes(text) || ANY_ID.test(text)) return true;
  // A UUID has as many digits as an id, so dashes are overlooked only for an id that is pending.
  const digits = text.replaceAll("-", "");
  return digits.length >= MIN_ID_LENGTH && pending.some((id) => id.includes(digits));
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

/** The interrupts within the root's step whose own task has finished, or whose subgraph has a newer checkpoint. */
async function staleInterrupts(root: StateSnapshot, saver: RunSaver): Promise<Set<string | undefined>> {
  const [found, namespaces] = [new Set<string | undefined>(), new Set<string>()];
  const note = ({ config, pendingWrites = [] }: CheckpointTuple): void => {
    const { namespace } = addressOf(config);
    for (const [task, channel, value] of pendingWrites)
      if (channel === INTERRUPT && (saver.finishedTasks.has(task) || namespaces.has(namespace)))
        for (const id of interruptIds(value)) found.add(id);
    namespaces.add(namespace);
  };
  note((await saver.getTuple(root.config)) as CheckpointTuple);
  const { thread, id } = addressOf(root.config);
  for await (const saved of newestFirst(saver, { configurable: { thread_id: thread } }, { parents: { "": id } }))
    note(saved);
  return found;
}

function interruptIds(written: unknown): (string | undefined)[] {
  return [written].flat().map((item) => (item as { id?: string }).id);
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

/** Whether a run has finished the checkpoint's step. With exit durability, only the next checkpoint shows that. */
async function stepHasFinished(root: RunnableConfig, id: string, saver: RunSaver): Promise<boolean> {
  for await (const saved of newestFirst(saver, root)) {
    if (saved.checkpoint.id === id) break;
    if (saved.parentConfig?.configurable?.checkpoint_id === id && saved.metadata?.source === "loop") return true;
  }
  return false;
}

/** Lists in pages, since each checkpoint comes with the whole state. */
async function* newestFirst(saver: RunSaver, within: RunnableConfig, filter?: Json): AsyncGenerator<CheckpointTuple> {
  let before: RunnableConfig | undefined;
  for (let more = true; more;) {
    more = false;
    for await (const saved of saver.list(within, { filter, before, limit: PAGE })) {
      yield saved;
      [before, more] = [saved.config, true];
    }
  }
}
