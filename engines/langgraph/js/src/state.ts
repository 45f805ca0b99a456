// Reads and updates a thread's state, which only the graph can work out from checkpoints.

import type { RunnableConfig } from "@langchain/core/runnables";
import { Command, Send, type StateSnapshot } from "@langchain/langgraph";
import type { ChannelVersions, Checkpoint, CheckpointMetadata } from "@langchain/langgraph-checkpoint";

import { describeError, encode } from "./encoding.ts";
import { forgiving } from "./forgiving.ts";
import { INTERRUPT, stateKeys } from "./internals.ts";
import { type Call, type Json, type Message, ServerError } from "./link.ts";
import { mend } from "./mending.ts";
import { recorded } from "./metadata.ts";
import { requireNodes } from "./missing_nodes.ts";
import type { Graph, Project, Use } from "./project.ts";
import { Saver } from "./saver.ts";
import { encodeState } from "./state_encoding.ts";
import type { Upgrading } from "./upgrading.ts";
import { view } from "./views.ts";

type Task = StateSnapshot["tasks"][number];
type Target = string | { node: string; input?: unknown; arg?: unknown; args?: unknown };

export interface CommandFields {
  update?: unknown;
  resume?: unknown;
  goto?: Target | Target[] | null;
}

export interface At extends Use {
  checkpoint: Json;
}

interface Read extends At {
  subgraphs: boolean;
  /** The root checkpoint that a run from here would go on from. */
  start: RunnableConfig;
}

export interface Updates extends At {
  /** That of the code which this worker runs, as checkpoints record it. */
  fingerprint: string;
  metadata: Json | null;
  supersteps: { values?: unknown; command?: CommandFields | null; as_node?: string | null }[][];
}

export function read(project: Project, call: Call, args: Read): Promise<Message> {
  return project.withGraph(call, args, "threads.read", async (graph) => {
    const config = configAt(args);
    const { subgraphs } = args;
    if (args.require_nodes) await requireNodes(graph, view(graph), args.start);
    return { blobs: await renderAt(graph, config, { subgraphs, strict: args.require_nodes }) };
  });
}

class UpdateSaver extends Saver {
  constructor(
    call: Call,
    private readonly given: Json,
  ) {
    super(call);
  }

  override put(
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    newVersions: ChannelVersions,
  ): Promise<RunnableConfig> {
    return super.put(config, checkpoint, recorded({ metadata: this.given }, metadata, []), newVersions);
  }
}

export function update(project: Project, call: Call, args: Updates): Promise<Message> {
  // Conditional edges run, and may read the settings of the thread's last run. The checkpoint records none of them.
  const without = (...keys: string[]): Json =>
    Object.fromEntries(Object.entries(args.config.configurable).filter(([key]) => !keys.includes(key)));
  const context = without(
    "run_id",
    "thread_id",
    "graph_id",
    "assistant_id",
    "__is_for_execution__",
    "__after_seconds__",
  );
  const saver = new UpdateSaver(call, args.metadata ?? {});
  const apply = async (graph: Graph): Promise<Message> => {
    // On the graph, because the library forgets all but the checkpoint's address after the first superstep.
    const settings = { configurable: without("run_id"), metadata: args.metadata ?? {}, context };
    const configured = graph.withConfig(settings);
    const supersteps = args.supersteps.map((updates) => ({
      updates: updates.map((item) => ({
        values: item.command ? toCommand(item.command) : (item.values ?? null),
        asNode: item.as_node ?? undefined,
      })),
    }));
    const root = rootOf(configAt(args));
    const upgrading = saver.upgrading as Upgrading;
    const mended = await upgrading.reading(() => mend(graph, root, args, { ...settings, store: graph.store }));
    const written = mended ?? (await configured.bulkUpdateState(configAt(args), supersteps));
    return { args: coordinates(written), blobs: await upgrading.reading(() => renderAt(view(graph), root)) };
  };
  return project.withGraph(call, args, "threads.update", apply, saver);
}

/** Unless it is strict, it takes a graph's view, and also reads what the graph's channels refuse. */
export async function renderAt(
  graph: Graph,
  config: RunnableConfig,
  { subgraphs = false, strict = false } = {},
): Promise<Buffer[]> {
  const saver = graph.checkpointer as Saver;
  const finished = config.configurable?.checkpoint_id ? undefined : saver.finishedTasks;
  try {
    return render(await graph.getState(config, { subgraphs }), graph, finished);
  } catch (error) {
    const saved = error instanceof ServerError ? undefined : await saver.getTuple(config);
    const asks = saved?.pendingWrites?.some(([, channel]) => channel === INTERRUPT);
    if (saved === undefined || (strict && asks)) throw error;
    const reading = strict ? graph : forgiving(graph, new Map());
    if (asks) return render(await reading.getState(config, { subgraphs }), graph, finished);
    // A reducer refuses a task's pending output, as it did when the run failed. So that task is still to be done.
    return render(await reading.getState(saved.config, { subgraphs }), graph);
  }
}

/**
 * Returns a ThreadState in two parts, so that the server can use the values without parsing them.
 * Given the graph, it also names the values that its output schema leaves out of a run's result.
 */
export function render(snapshot: StateSnapshot, graph?: Graph, finished?: Set<string>): Buffer[] {
  const rest = withoutValues(snapshot, finished);
  const output = graph && outputKeys(graph);
  const internal = output ? Object.keys(snapshot.values as Json).filter((key) => !output.includes(key)) : [];
  if (internal.length > 0) rest.internal_keys = internal;
  return [encodeState(snapshot.values), encode(rest)];
}

/** Returns undefined if the state or the output is a single value. */
export function outputKeys(graph: Graph): string[] | undefined {
  return Array.isArray(graph.outputChannels) && Array.isArray(stateKeys(graph)) ? graph.outputChannels : undefined;
}

export function toCommand({ update, resume, goto }: CommandFields): Command {
  const targets = [goto ?? []]
    .flat()
    .map((to) => (typeof to === "string" ? to : new Send(to.node, to.input ?? to.arg ?? to.args ?? null)));
  return new Command({ update: (update ?? undefined) as Json | undefined, resume: resume ?? undefined, goto: targets });
}

export function rootOf(config: { configurable?: Json }): RunnableConfig {
  return { configurable: { thread_id: config.configurable?.thread_id, checkpoint_ns: "" } };
}

export function coordinates(config: RunnableConfig | undefined): Json | null {
  if (!config) return null;
  const {
    thread_id = null,
    checkpoint_ns = "",
    checkpoint_id = null,
    checkpoint_map,
  } = (config.configurable ?? {}) as Json;
  return {
    thread_id,
    checkpoint_ns,
    checkpoint_id,
    ...(Object.keys(checkpoint_map ?? {}).length > 0 && { checkpoint_map }),
  };
}

export function errorText(error: unknown): string | null {
  if (error == null) return null;
  const described = describeError(error);
  // useStream parses this, to show a thread's failure after a reload.
  return JSON.stringify({ message: described.message, name: described.error });
}

export function isSnapshot(state: Task["state"]): state is StateSnapshot {
  return state !== undefined && "tasks" in state;
}

export function configAt(args: At): RunnableConfig {
  return { configurable: { checkpoint_ns: "", ...args.checkpoint } };
}

/** `finished` is given for a head, whose values have those tasks' output in them. */
function withoutValues(snapshot: StateSnapshot, finished?: Set<string>): Json {
  const waiting = snapshot.tasks.filter((task) => !finished?.has(task.id));
  return {
    // The library leaves out a task that has had one answer and waits for another.
    next: waiting.map((task) => task.name),
    tasks: snapshot.tasks.map((task) =>
      describeTask(waiting.includes(task) ? task : { ...task, interrupts: [] }, finished),
    ),
    interrupts: waiting.flatMap((task) => task.interrupts),
    metadata: snapshot.metadata ?? {},
    created_at: snapshot.createdAt ?? null,
    checkpoint: coordinates(snapshot.config),
    parent_checkpoint: coordinates(snapshot.parentConfig),
  };
}

function describeTask({ id, name, path, error, interrupts, result, state }: Task, finished?: Set<string>): Json {
  return {
    id,
    name,
    path,
    error: errorText(error),
    interrupts,
    result: result ?? null,
    checkpoint: coordinates(isSnapshot(state) ? state.config : state),
    state: isSnapshot(state) ? { values: state.values as unknown, ...withoutValues(state, finished) } : null,
  };
}
