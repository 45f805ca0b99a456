// Checks the private names that upgrades rely on. Only a project that declares some spends time on this.

import type { RunnableConfig } from "@langchain/core/runnables";
import * as library from "@langchain/langgraph";
import { Annotation, Command, interrupt, MemorySaver, START, StateGraph } from "@langchain/langgraph";
import type { CheckpointTuple, PendingWrite } from "@langchain/langgraph-checkpoint";

import { addTrigger, ownMembers } from "./aliases.ts";
import * as internals from "./internals.ts";
import type { Json } from "./link.ts";
import type { Graph } from "./project.ts";
import { Renames } from "./renames.ts";

const THREAD = { configurable: { thread_id: "check" } };
const State = Annotation.Root({ answers: Annotation<unknown[]> });

class RenamingSaver extends MemorySaver {
  renames?: Renames;
  readonly channels: string[] = [];

  override async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const [saved, { renames }] = [await super.getTuple(config), this];
    if (saved && renames) for (const channel of renames.liveTriggers(saved.checkpoint)) addTrigger(renames, channel);
    return saved;
  }

  override putWrites(config: RunnableConfig, writes: PendingWrite[], task: string): Promise<void> {
    this.channels.push(...writes.map(([channel]) => channel));
    return super.putWrites(config, writes, task);
  }
}

/** Renames both ends of a join while its target waits at its second question. */
export async function checkUpgradeSupport(checks: internals.Checks): Promise<void> {
  const saver = new RenamingSaver();
  const asking = (source: string, target: string): Graph =>
    new StateGraph(State)
      .addNode(source, () => ({}))
      .addNode(target, () => ({ answers: [interrupt(1), interrupt(2)] }))
      .addNode("idle", () => ({}))
      .addEdge(START, source)
      .addEdge(START, "idle")
      .addEdge([source], target)
      .compile({ checkpointer: saver }) as unknown as Graph;
  const names = `${internals.LIVE_CHANNELS.description} and a join's ${internals.JOIN_SOURCES}`;
  await checks.required(names, "that an upgraded thread keeps its questions", async () => {
    const [old, renamed] = [asking("a", "b"), asking("c", "d")];
    await old.invoke({}, THREAD);
    await old.invoke(new Command({ resume: "first" }), THREAD);
    saver.renames = new Renames(Object.assign(renamed, ownMembers(renamed)), [], { a: "c", b: "d" }, {});
    const { answers } = (await renamed.invoke(new Command({ resume: "second" }), THREAD)) as Json;
    return String(answers) === "first,second";
  });
  const once = "that a state function is applied once";
  await checks.required(`the channel ${internals.NO_WRITES}`, once, () => saver.channels.includes(internals.NO_WRITES));
  const { DeltaChannel } = library as Partial<typeof library>;
  await checks.required(
    "a DeltaChannel's snapshotFrequency",
    once,
    () => !DeltaChannel || internals.snapshotFrequency(new DeltaChannel(() => [])),
  );
}
