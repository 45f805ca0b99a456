// The checkpointer of one run. It also tracks the earlier attempts, the positions of tasks and the last step.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";

import type { RunnableConfig } from "@langchain/core/runnables";
import { getConfig } from "@langchain/langgraph";
import type {
  ChannelVersions,
  Checkpoint,
  CheckpointListOptions,
  CheckpointMetadata,
  CheckpointTuple,
  PendingWrite,
} from "@langchain/langgraph-checkpoint";

import { encode } from "./encoding.ts";
import {
  clearResuming,
  COMMAND_TASK,
  ERROR,
  holdBreakpoints,
  INTERRUPT,
  NOT_OUTPUT,
  RESUME,
  withoutHold,
} from "./internals.ts";
import type { Call, Json } from "./link.ts";
import { recorded } from "./metadata.ts";
import type { Run } from "./running.ts";
import { addressOf, configOf, Saver, type WriteRow } from "./saver.ts";

export class RunSaver extends Saver {
  /** The checkpoints that earlier attempts of this run committed. */
  readonly recovered: Set<string>;
  /** Fits each checkpoint that is read to the run's answer. */
  prepare?: (saved: CheckpointTuple) => CheckpointTuple;
  /** The stored updates that the run's command repeats, and that must not be stored again. */
  repeatedUpdates: PendingWrite[] = [];
  readonly #run: Run;
  readonly #places = new Map<string, unknown[]>();
  readonly #withWrites = new Set<string>();
  /** How many writes of earlier commands each root checkpoint held when it was first read. */
  readonly #commandWrites = new Map<string, number>();
  #appliedCommand?: { config: RunnableConfig; writes: PendingWrite[]; path?: string };
  #last?: CheckpointTuple;
  #final?: CheckpointTuple;
  #hidesCommands = false;

  constructor(call: Call, run: Run) {
    super(call, run.durability === "sync");
    this.#run = run;
    this.recovered = new Set(run.recovery?.checkpoints);
  }

  /** The same on every retry of the calling task, even if the checkpoint that started it was lost. */
  readonly taskKey = (): string => {
    const metadata = getConfig().metadata ?? {};
    const callers = String(metadata.langgraph_checkpoint_ns).split("|").slice(0, -1);
    // A task()'s path names its callers already.
    for (let path = metadata.langgraph_path as unknown[]; Array.isArray(path[1]); path = path[1] as unknown[])
      callers.pop();
    // A caller's name holds its task id, which changes with a lost checkpoint. Its step and path do not.
    const places = callers.map(
      (name, depth) => this.#places.get(callers.slice(0, depth + 1).join("|")) ?? name.split(":")[0],
    );
    return createHash("sha256")
      .update(encode([this.#run.first_run_id, places, placeOf(metadata)]))
      .digest("hex")
      .slice(0, 32);
  };

  /** Call it after a clean end. The last root checkpoint is then read from memory, unless a task ran on it. */
  finish(): void {
    this.prepare = undefined;
    if (this.upgrading?.isActive) return;
    if (this.#last && !this.#withWrites.has(this.#last.checkpoint.id)) this.#final = this.#last;
  }

  /** Hides stored commands from the next read. A command replaces them, but a retry's command may be empty. */
  hideStoredCommands(): void {
    this.#hidesCommands = true;
  }

  /** The ids of the interrupts within a root checkpoint's step that a subgraph or a task() has gone past. */
  async staleInterrupts(root: RunnableConfig): Promise<string[]> {
    const query = { id: addressOf(root).id, not_output: NOT_OUTPUT };
    const reply = await this.call.ask<WriteRow[]>("stale_interrupts", query);
    const writes = await this.writes(reply.args ?? [], reply);
    return writes.flatMap(([, , value]) => interruptIds(value)).filter((id) => id !== undefined);
  }

  override async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const configurable = (config.configurable ?? {}) as Json;
    if (this.#final && this.#isRoot(config) && !configurable.checkpoint_id) return this.#final;
    this.#notePlace(config);
    let saved = await super.getTuple(config);
    if (this.upgrading?.hasFoldedTasks) this.#startFromHead();
    if (saved && this.#isRoot(config) && !this.#commandWrites.has(saved.checkpoint.id)) {
      const stored = saved.pendingWrites?.filter(([task]) => task === COMMAND_TASK);
      this.#commandWrites.set(saved.checkpoint.id, stored?.length ?? 0);
    }
    if (saved && this.prepare) saved = this.prepare(saved);
    if (saved && this.#hidesCommands) {
      this.#hidesCommands = false;
      saved.pendingWrites = saved.pendingWrites?.filter(([task]) => task !== COMMAND_TASK);
    }
    if (saved === undefined || this.recovered.size === 0) return saved;
    const parents = (configurable.checkpoint_map ?? {}) as Record<string, string>;
    if (
      Object.values(parents).some((id) => this.recovered.has(id)) &&
      !isDeepStrictEqual(saved.metadata?.parents, parents)
    ) {
      // This checkpoint is from an earlier call of a subgraph that keeps its state. Resuming would drop the input.
      clearResuming(configurable);
    } else if (this.recovered.has(saved.checkpoint.id)) {
      // A retry is not an approval, so it must stop where the earlier attempt stopped.
      holdBreakpoints(saved.checkpoint);
    }
    return saved;
  }

  override list(config: RunnableConfig, options?: CheckpointListOptions): AsyncGenerator<CheckpointTuple> {
    this.#notePlace(config);
    return super.list(config, options);
  }

  override put(
    config: RunnableConfig,
    given: Checkpoint,
    own: CheckpointMetadata,
    newVersions: ChannelVersions,
  ): Promise<RunnableConfig> {
    const checkpoint = withoutHold(given);
    const metadata = recorded(config, own, this.#run.secret_keys);
    if (this.#isRoot(config)) {
      const at = addressOf(config);
      this.#last = {
        config: configOf({ ...at, id: checkpoint.id }),
        checkpoint,
        metadata,
        parentConfig: at.id ? configOf(at) : undefined,
      };
    }
    const put = super.put(config, checkpoint, metadata, newVersions);
    return this.#appliedCommand ? Promise.all([put, this.#putAppliedCommand()]).then(([at]) => at) : put;
  }

  override putWrites(config: RunnableConfig, writes: PendingWrite[], task: string, path?: string): Promise<void> {
    this.#withWrites.add(config.configurable?.checkpoint_id as string);
    if (task !== COMMAND_TASK && this.#run.durability === "exit" && this.finishedTasks.has(task)) {
      // An older library stores all of a step's writes again, at other indexes, so they would be applied twice.
      writes = writes.filter(([channel]) => channel === ERROR || channel === INTERRUPT);
    }
    if (task !== COMMAND_TASK || !this.#isRoot(config)) return super.putWrites(config, writes, task, path);
    // A command that is given again is stored already.
    if (this.#run.recovery?.stored_command) return Promise.resolve();
    if (this.#run.durability === "exit" && !this.#commandWrites.has(addressOf(config).id)) {
      this.#appliedCommand = { config, writes, path };
      return this.#putAppliedCommand();
    }
    const stored = this.#commandWrites.get(addressOf(config).id) ?? 0;
    if (stored === 0) return super.putWrites(config, writes, task, path);
    // A bare answer has a number of its own. It goes last, so that no number reaches the count of stored writes.
    const answers = writes.filter(([channel]) => channel === RESUME);
    const added = [...this.#newChanges(writes.filter(([channel]) => channel !== RESUME)), ...answers];
    return added.length > 0 ? super.putWrites(config, added, task, path, stored) : Promise.resolve();
  }

  /**
   * With exit durability, the library stores a command on the checkpoint that it has made by applying it, and the next
   * run would apply it again. So only what that checkpoint lacks is stored. It may be put before or after the command.
   */
  async #putAppliedCommand(): Promise<void> {
    const [command, made] = [this.#appliedCommand, this.#last?.checkpoint];
    if (!command || made?.id !== addressOf(command.config).id) return;
    this.#appliedCommand = undefined;
    const lacking = command.writes.filter(([channel]) => !Object.hasOwn(made.channel_values, channel));
    if (lacking.length > 0) await super.putWrites(command.config, lacking, COMMAND_TASK, command.path);
  }

  /** The updates and gotos that no earlier command has stored. */
  #newChanges(writes: PendingWrite[]): PendingWrite[] {
    const { goto, update } = this.#run.command ?? {};
    // With exit durability, the library may write again what it has read.
    if ([goto ?? []].flat().length + Object.keys(update ?? {}).length === 0) return [];
    const repeated = [...this.repeatedUpdates];
    const isRepeated = ([channel, value]: PendingWrite): boolean =>
      repeated[0]?.[0] === channel && Object.is(repeated[0][1], value) && repeated.shift() !== undefined;
    return writes.filter((write) => !isRepeated(write));
  }

  /** The library may run finished tasks again if a run names its checkpoint, even if that is the head. */
  #startFromHead(): void {
    for (const key of ["checkpoint_id", "checkpoint_map"]) Reflect.deleteProperty(this.#run.config.configurable, key);
  }

  #isRoot({ configurable }: RunnableConfig): boolean {
    return configurable?.thread_id === this.#run.config.configurable.thread_id && !configurable?.checkpoint_ns;
  }

  /** A subgraph starts by getting or listing its checkpoints, with the metadata of the task that calls it. */
  #notePlace({ metadata }: RunnableConfig): void {
    if (typeof metadata?.langgraph_checkpoint_ns === "string")
      this.#places.set(metadata.langgraph_checkpoint_ns, placeOf(metadata));
  }
}

export function interruptIds(written: unknown): (string | undefined)[] {
  return [written].flat().map((item) => (item as { id?: string }).id);
}

function placeOf(metadata: Json): unknown[] {
  return [metadata.langgraph_step, metadata.langgraph_path];
}
