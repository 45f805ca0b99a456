// The checkpointer that graphs are given. It serializes; the server does the rest.

import type { RunnableConfig } from "@langchain/core/runnables";
import { BaseCheckpointSaver } from "@langchain/langgraph";
import {
  type ChannelVersions,
  type Checkpoint,
  type CheckpointListOptions,
  type CheckpointMetadata,
  type CheckpointPendingWrite,
  type CheckpointTuple,
  type PendingWrite,
  WRITES_IDX_MAP,
} from "@langchain/langgraph-checkpoint";

import { encode } from "./encoding.ts";
import { NOT_OUTPUT, sendIndex, SENDS, sendTargets } from "./internals.ts";
import { blobAt, type Call, type Json, jsonAt, type Message, ValueError } from "./link.ts";
import { applyMends } from "./mends.ts";
import { serializer } from "./serializer.ts";
import type { Upgrading } from "./upgrading.ts";

// A window is this many writes or bytes. With async durability a graph runs at most two windows ahead of the database.
const WINDOW_WRITES = 16;
const WINDOW_BYTES = 16 << 20;

interface Address {
  thread: string;
  namespace: string;
  id: string;
}

interface Value {
  type: string;
  blob: number;
}

export interface WriteRow {
  task: string;
  channel: string;
  value: Value;
}

export interface Row {
  namespace: string;
  id: string;
  parent: string;
  metadata: number;
  body: Value;
  values: Record<string, Value>;
  writes: WriteRow[];
}

type History = { writes: CheckpointPendingWrite[]; seed?: unknown };

export class Saver extends BaseCheckpointSaver {
  /** The tasks whose output is in a checkpoint that this saver has read. */
  readonly finishedTasks = new Set<string>();
  /** Set in a call that is about a thread. */
  upgrading?: Upgrading;
  /** Per thread and namespace: the checkpoint last seen, the versions of its channels that have values, and its Sends' nodes. */
  readonly #heads = new Map<string, { id: string; versions: ChannelVersions; sentTo: unknown[] }>();
  /** Per checkpoint: the keys that have been mended, whose stored values its children must not inherit. */
  readonly #mended = new Map<string, string[]>();
  /** Serializing is asynchronous, and what is sent must keep its order. */
  #sent: Promise<unknown> = Promise.resolve();
  /** The commits of the last full window, and of the one before it. */
  #window?: Promise<unknown>;
  #previousWindow?: Promise<unknown>;
  #writesInWindow = 0;
  #bytesInWindow = 0;

  constructor(
    readonly call: Pick<Call, "ask" | "tell">,
    private readonly waitsForCommit = false,
  ) {
    super(serializer);
  }

  // Reading

  async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    if (config.configurable?.thread_id === undefined) return undefined;
    const at = addressOf(config);
    if (this.upgrading?.isActive) await this.upgrading.moveKeptState(config);
    const saved = await this.stored(config);
    if (saved === undefined) return undefined;
    this.#remember({ ...at, id: saved.checkpoint.id }, saved.checkpoint);
    return this.upgrading?.fit(saved, config, !at.id) ?? saved;
  }

  /** Returns a checkpoint without upgrades. */
  async stored(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const at = addressOf(config);
    return (await this.tuples(at.thread, await this.#ask<Row[]>("get", at)))[0];
  }

  protected async *fitted(found: CheckpointTuple[], config: RunnableConfig): AsyncGenerator<CheckpointTuple> {
    for (const saved of found) yield this.upgrading?.fit(saved, config) ?? saved;
  }

  async *list(config: RunnableConfig, options: CheckpointListOptions = {}): AsyncGenerator<CheckpointTuple> {
    const { thread_id: only, checkpoint_ns: namespace } = (config.configurable ?? {}) as Json;
    const before = options.before?.configurable?.checkpoint_id as string | undefined;
    let left = options.limit;
    for await (const thread of only === undefined ? this.#threads() : [addressOf(config).thread]) {
      const at = addressOf({ configurable: { ...config.configurable, thread_id: thread } });
      const query = { ...at, all_namespaces: namespace == null, before, limit: left };
      const found = await this.tuples(thread, await this.#ask<Row[]>("list", query, [encode(options.filter ?? {})]));
      yield* this.fitted(found, config);
      if (left !== undefined && (left -= found.length) <= 0) return;
    }
  }

  async *#threads(): AsyncGenerator<string> {
    for (let after: number | undefined = 0; after !== undefined;) {
      const { args: page = [] }: Message<{ id: string; key: number }[]> = await this.#ask("threads", { after });
      yield* page.map((thread) => thread.id);
      after = page.at(-1)?.key;
    }
  }

  override async getDeltaChannelHistory({
    config,
    channels,
  }: {
    config: RunnableConfig;
    channels: string[];
  }): Promise<Record<string, History>> {
    const reply = await this.#ask<Record<string, { writes: WriteRow[]; seed?: Value }>>("history", {
      ...addressOf(config),
      channels,
    });
    const histories: Record<string, History> = {};
    for (const [channel, { writes, seed }] of Object.entries(reply.args ?? {})) {
      histories[channel] = {
        writes: await this.writes(writes, reply),
        ...(seed && { seed: await this.#load(seed, reply) }),
      };
    }
    return histories;
  }

  async #ask<Args>(op: string, args: object, blobs?: Uint8Array[]): Promise<Message<Args>> {
    await this.#sent;
    return this.call.ask<Args>(op, args, blobs);
  }

  protected async tuples(thread: string, reply: Message<Row[]>): Promise<CheckpointTuple[]> {
    const tuples = [];
    for (const { namespace, id, parent, ...row } of reply.args ?? []) {
      const checkpoint = { ...((await this.#load(row.body, reply)) as Checkpoint), channel_values: {} as Json };
      for (const [name, value] of Object.entries(row.values))
        checkpoint.channel_values[name] = await this.#load(value, reply);
      for (const write of row.writes) if (!NOT_OUTPUT.includes(write.channel)) this.finishedTasks.add(write.task);
      if (checkpoint.v < 4 && parent) await this.#migrateSends(checkpoint, { thread, namespace, id: parent });
      const saved = {
        config: configOf({ thread, namespace, id }),
        checkpoint,
        metadata: jsonAt(reply, row.metadata) as CheckpointMetadata,
        ...(parent && { parentConfig: configOf({ thread, namespace, id: parent }) }),
        pendingWrites: await this.writes(row.writes, reply),
      };
      const mended = applyMends(saved);
      if (mended.length > 0) this.#mended.set(id, mended);
      tuples.push(saved);
    }
    return tuples;
  }

  /** Before its fourth format, a checkpoint left its Sends among its parent's writes. */
  async #migrateSends(checkpoint: Checkpoint, parent: Address): Promise<void> {
    const reply = await this.#ask<Row[]>("get", parent);
    const sends = await this.writes(reply.args?.[0]?.writes.filter((write) => write.channel === SENDS) ?? [], reply);
    if (sends.length === 0) return;
    checkpoint.channel_values[SENDS] = sends.map(([, , send]) => send);
    checkpoint.channel_versions[SENDS] = Math.max(1, ...Object.values(checkpoint.channel_versions).map(Number));
  }

  protected writes(rows: WriteRow[], reply: Message): Promise<CheckpointPendingWrite[]> {
    return Promise.all(
      rows.map(async (row): Promise<CheckpointPendingWrite> => [
        row.task,
        row.channel,
        await this.#load(row.value, reply),
      ]),
    );
  }

  #load(value: Value, reply: Message): Promise<unknown> {
    return this.serde.loadsTyped(value.type, new Uint8Array(blobAt(reply, value.blob)));
  }

  // Writing

  async put(
    config: RunnableConfig,
    given: Checkpoint,
    givenMetadata: CheckpointMetadata,
    newVersions: ChannelVersions,
  ): Promise<RunnableConfig> {
    const at = addressOf(config);
    const toStore = this.upgrading
      ? this.upgrading.toStore(config, given, givenMetadata)
      : ([given, givenMetadata] as const);
    this.#storeNotes();
    if (toStore === undefined) return configOf({ ...at, id: given.id });
    const [checkpoint, metadata] = toStore;
    const head = this.#heads.get(placeOf(at));
    const inherited = head?.id === at.id ? head.versions : {};
    const { channel_values: channels, ...rest } = checkpoint;
    const isUnchanged = (name: string): boolean =>
      Object.hasOwn(inherited, name) &&
      !Object.hasOwn(newVersions, name) &&
      inherited[name] === checkpoint.channel_versions[name];
    const unchanged = Object.keys(channels).filter(isUnchanged);
    // The library expects a saver to store only what newVersions names. That holds for a thread's first checkpoint.
    // Later ones store every value that they cannot inherit from their parent.
    const isFirst = !at.id && metadata.source === "input";
    const isUnwanted = (name: string): boolean =>
      isFirst && name in checkpoint.channel_versions && !(name in newVersions);
    const changed = Object.keys(channels).filter((name) => !isUnchanged(name) && !isUnwanted(name));

    this.#remember({ ...at, id: checkpoint.id }, checkpoint);
    await this.#write(
      "put",
      [encode(metadata)],
      [rest, ...changed.map((name) => channels[name])],
      ([body, ...stored]) => {
        const values = Object.fromEntries(changed.map((name, number) => [name, stored[number]]));
        return { ...at, id: checkpoint.id, parent: at.id, body, values, unchanged };
      },
    );
    return configOf({ ...at, id: checkpoint.id });
  }

  /** The writes are numbered from `first`. Of a task's writes with one number, only the earliest counts. */
  async putWrites(
    config: RunnableConfig,
    writes: PendingWrite[],
    task: string,
    ownPath = "",
    first = 0,
  ): Promise<void> {
    const at = addressOf(config);
    if (!at.id) throw new ValueError("a task's writes need a config with a checkpoint_id");
    this.#storeNotes();
    // A timeline names nodes by their tasks' paths, and the library gives a Send's only a number.
    const node = this.#heads.get(placeOf(at))?.sentTo[sendIndex(ownPath)];
    const path = typeof node === "string" ? `${ownPath}, ~node, ${node}` : ownPath;
    const values = writes.map(([, value]) => value);
    await this.#write("put_writes", [], values, (stored) => ({
      ...at,
      writes: writes.map(([channel], index) => ({
        task,
        path,
        channel,
        index: WRITES_IDX_MAP[channel] ?? first + index,
        value: stored[index],
      })),
    }));
  }

  /** Stores the upgrades of the step in progress, without waiting for a write to it. */
  async putNotes(): Promise<void> {
    const notes = this.upgrading?.takeNotes() ?? [];
    await Promise.all(notes.map(([config, task, write]) => this.putWrites(config, [write], task)));
  }

  #storeNotes(): void {
    // The write that follows waits for these, and fails as they do.
    if (this.upgrading?.isActive) this.putNotes().catch(() => undefined);
  }

  /** Serializes before anything else can run, since a node may mutate the values. The server answers a write once it is committed. */
  async #write(
    op: string,
    blobs: Uint8Array[],
    values: unknown[],
    argsWith: (stored: Value[]) => object,
  ): Promise<void> {
    const sending = Promise.all([Promise.all(values.map((value) => this.serde.dumpsTyped(value))), this.#sent]).then(
      ([dumped]) => {
        const args = argsWith(dumped.map(([type, data]) => ({ type, blob: blobs.push(data) - 1 })));
        // A task's writes need no wait of their own: their commit starts at once, and precedes the next checkpoint's.
        const wait = this.waitsForCommit && op === "put";
        this.#writesInWindow += 1;
        this.#bytesInWindow += blobs.reduce((sum, blob) => sum + blob.length, 0);
        if (!wait && this.#writesInWindow < WINDOW_WRITES && this.#bytesInWindow < WINDOW_BYTES) {
          this.call.tell(op, args, blobs);
        } else {
          this.#writesInWindow = this.#bytesInWindow = 0;
          [this.#previousWindow, this.#window] = [this.#window, this.call.ask(op, args, blobs)];
          this.#window.catch(() => undefined); // a later write reports it
        }
        return { commit: wait ? this.#window : this.#previousWindow };
      },
    );
    this.#sent = Promise.allSettled([sending, this.#sent]).then(() => undefined);
    await (
      await sending
    ).commit;
  }

  #remember(at: Address, checkpoint: Checkpoint): void {
    const versions = Object.entries(checkpoint.channel_versions).filter(
      ([name]) => Object.hasOwn(checkpoint.channel_values, name) && !this.#mended.get(at.id)?.includes(name),
    );
    const sentTo = sendTargets(checkpoint.channel_values);
    this.#heads.set(placeOf(at), { id: at.id, versions: Object.fromEntries(versions), sentTo });
  }

  // Whole threads

  deleteThread(thread: string): Promise<void> {
    return this.prune([thread], "delete");
  }

  async prune(threads: string[], strategy = "keep_latest"): Promise<void> {
    if (!["keep_latest", "delete", "delete_all"].includes(strategy))
      throw new ValueError(`strategy must be keep_latest or delete, not '${strategy}'`);
    this.#heads.clear();
    for (const thread of threads) await this.#ask("prune", { thread, keep: Number(strategy === "keep_latest") });
  }

  async copyThread(thread: string, target: string): Promise<void> {
    await this.#ask("copy_thread", { thread, target });
  }

  async deleteForRuns(runs: string[]): Promise<void> {
    this.#heads.clear();
    await this.#ask("delete_for_runs", { runs });
  }
}

export function addressOf(config: RunnableConfig): Address {
  const {
    thread_id: thread,
    checkpoint_ns: namespace,
    checkpoint_id: id,
  } = (config.configurable ?? {}) as Record<string, string | undefined>;
  if (thread === undefined) throw new ValueError("the checkpointer needs a config with a thread_id");
  return { thread: String(thread), namespace: namespace ?? "", id: id ?? "" };
}

export function configOf({ thread, namespace, id }: Address): RunnableConfig {
  return { configurable: { thread_id: thread, checkpoint_ns: namespace, checkpoint_id: id } };
}

function placeOf(at: Address): string {
  return `${at.thread}\0${at.namespace}`;
}
