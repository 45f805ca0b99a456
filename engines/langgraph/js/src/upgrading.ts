// Fits the checkpoints that one call loads to this code, and records in those that it stores what they have had.
//
// A stored checkpoint is never changed. A step in progress finishes on it, and the library's next one has the upgrades.

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";

import type { RunnableConfig } from "@langchain/core/runnables";
import type { Checkpoint, CheckpointMetadata, CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { addAlias, addTrigger, Copies, withAliases } from "./aliases.ts";
import { readStep } from "./fitting.ts";
import {
  CHECKPOINTER_KEY,
  COMMAND_TASK,
  INTERRUPT,
  isCompiledGraph,
  NODE_RUNNABLE,
  redirectAllStreams,
  SENDS,
  sendTargets,
  subgraphsOf,
  triggeredNodes,
  versionsSeen,
} from "./internals.ts";
import type { Json } from "./link.ts";
import { applyMends, valuesAfter } from "./mends.ts";
import { gotosOf } from "./missing_nodes.ts";
import type { Graph } from "./project.ts";
import { pathOf, type RenamedNodes, Renames, type Step } from "./renames.ts";
import { addressOf, configOf, type Saver } from "./saver.ts";
import type { Start } from "./starts.ts";
import * as states from "./state_upgrade.ts";
import type { Upgrades } from "./upgrades.ts";
import { START } from "./views.ts";

const RECORD_KEY = "cairn_upgrades";
/** The server knows a note by this channel, and does not take it for a task's work. */
const NOTE_CHANNEL = "__cairn_upgrade__";
/** Tells the saver which graph is loading. The value is a function, which the libraries neither copy nor send. */
const GRAPH_KEY = "__cairn_graph";

/** What a checkpoint's metadata says: the functions that its thread has had, and the renames of the code that wrote it. */
interface Upgraded {
  state: string[];
  renamed_nodes: RenamedNodes;
  /** That code's keys without a reducer, so that code which lacks one can apply a pending write to it. */
  plain_keys?: string[];
}

/** The same for a step that goes on from an older checkpoint, as a pending write. The highest number counts. */
interface Note extends Upgraded {
  number: number;
  result?: states.Folded;
}

/** A graph, at the place in the thread where it is used. */
interface Place {
  renames: Renames;
  path: Step[];
  /** Whether it is the root, or a node itself all the way up to it. Such a subgraph shares keys with the root. */
  isNode: boolean;
}

export class Upgrading {
  /** Set if this code declares upgrades, or once the thread is seen to have had some. Until then nothing is touched. */
  isActive = false;
  /** Set once the output of the root's finished tasks is part of its state, so that they must not run again. */
  hasFoldedTasks = false;
  /** Set once a function has failed on a checkpoint that the call has loaded. */
  hasFailed = false;
  /** By namespace: the keys of the functions' result that the graph lacks. */
  readonly droppedKeys = new Map<string, string[]>();
  readonly #copies = new Copies();
  readonly #recorded: RenamedNodes = {};
  /** By namespace, then by checkpoint: the functions that it has had. The id "" stands for the one loaded last. */
  readonly #applied = new Map<string, Map<string, string[]>>();
  /** The functions run once for a checkpoint, however often the call loads it. */
  readonly #results = new Map<string, Promise<Note>>();
  /** The functions whose result has taken the place of a checkpoint's stored state. */
  readonly #inState = new Map<string, string[]>();
  readonly #unstored = new Map<string, [RunnableConfig, Note]>();
  readonly #heads = new Map<string, string | undefined>();
  /** The version of each loaded checkpoint's input. A child with another has taken new input. */
  readonly #loaded = new Map<string, unknown>();

  /** `root` is the call's own copy. */
  constructor(
    private readonly saver: Saver,
    private readonly root: Graph,
    private readonly upgrades: Upgrades,
    private start: Start,
  ) {
    redirectAllStreams(root, Upgrading.#toOwnCopy);
    if (upgrades.functions.length + Object.keys(upgrades.renamedNodes).length > 0) this.#activate();
  }

  /** Runs the call's own copy of a subgraph, since aliases are added to it. */
  static readonly #toOwnCopy: Parameters<typeof redirectAllStreams>[1] = (graph, options) => {
    const saver = (options?.configurable?.[CHECKPOINTER_KEY] ?? graph.checkpointer) as Partial<Saver> | undefined;
    if (!options?.configurable || !saver?.upgrading?.isActive) return [graph, options];
    const own = graph === saver.upgrading.root ? graph : saver.upgrading.#copies.of(graph);
    const interruptBefore = withAliases(own, options.interruptBefore ?? own.interruptBefore);
    const interruptAfter = withAliases(own, options.interruptAfter ?? own.interruptAfter);
    const configurable: Json = { ...options.configurable, [GRAPH_KEY]: () => own };
    // An older library runs a subgraph's finished tasks again if this key is there at all. Their output may be folded.
    if (saver.upgrading.start.keepsOutput && !configurable.checkpoint_id) delete configurable.checkpoint_id;
    return [own, { ...options, interruptBefore, interruptAfter, configurable }];
  };

  /** Prepares for a call that is addressed to a subgraph. */
  async begin(): Promise<void> {
    await this.#findSubgraph();
    const { thread, namespace, purpose } = this.start;
    if (!namespace || purpose !== "update" || this.upgrades.functions.length === 0) return;
    // An update stores the subgraph's upgraded state. Old code must not hand that to a root which is not upgraded.
    await this.reading(async () => {
      await readStep(this.root, configOf({ thread, namespace: "", id: "" }), this.saver);
      await this.saver.putNotes();
    });
  }

  /** Lets the library find the subgraph, if the namespace has an old name. */
  async #findSubgraph(): Promise<void> {
    const { thread, namespace } = this.start;
    if (!namespace || this.#placeOf(namespace)) return;
    for (const at of ["", namespace]) this.#learn(await this.saver.stored(configOf({ thread, namespace: at, id: "" })));
    this.#placeOf(namespace);
  }

  /** Returns what gives the present name of a node of the root graph. */
  async rootNames(): Promise<(node: string) => string> {
    this.#learn(await this.saver.stored(configOf({ thread: this.start.thread, namespace: "", id: "" })));
    const { renames } = this.#placeOf("") as Place;
    return (node) => renames.node(node);
  }

  /** Lets an update see the step as a read does, with its finished tasks, and forgets that afterwards. */
  async reading<T>(work: () => Promise<T>): Promise<T> {
    const { start } = this;
    this.#restart({ ...start, purpose: "read", id: undefined, keepsOutput: true, values: undefined });
    try {
      return await work();
    } finally {
      this.#restart(start);
    }
  }

  #restart(start: Start): void {
    this.start = start;
    for (const known of [this.#results, this.#inState, this.#heads, this.#unstored]) known.clear();
  }

  functionsIn({ checkpoint }: CheckpointTuple): string[] | undefined {
    return this.#inState.get(checkpoint.id);
  }

  #activate(): void {
    if (!this.isActive) this.#copies.listIn(this.root);
    this.isActive = true;
  }

  #learn(saved?: CheckpointTuple): void {
    for (const record of saved ? [recordOf(saved), ...notesOf(saved)] : []) {
      if (record === undefined) continue;
      this.#activate();
      Object.assign(this.#recorded, record.renamed_nodes);
    }
  }

  /** Follows a namespace from the root. Only `config` can name a graph that a node's function calls. */
  #placeOf(namespace: string, config?: RunnableConfig): Place | undefined {
    const renamesOf = (graph: Graph, path: Step[]): Renames =>
      new Renames(graph, [...path], this.upgrades.renamedNodes, this.#recorded);
    const path: Step[] = [];
    let [graph, isNode]: [Graph | undefined, boolean] = [this.root, true];
    for (const old of pathOf(namespace)) {
      const renames: Renames | undefined = graph && renamesOf(graph, path);
      const name: string = renames?.node(old) ?? old;
      if (graph && name !== old) addAlias(graph, old, name);
      path.push(renames?.namesOf(name) ?? [old]);
      isNode &&= isCompiledGraph(graph?.nodes[name]?.[NODE_RUNNABLE]);
      graph = graph && subgraphsOf(graph).find(([node]) => node === name)?.[1];
    }
    if (namespace) graph = (config?.configurable?.[GRAPH_KEY] as (() => Graph) | undefined)?.() ?? graph;
    return graph && { renames: renamesOf(graph, path), path, isNode };
  }

  // Loading

  /** `config` is what the checkpoint was asked for with. `isHead` spares a query, if it is known to be the newest. */
  async fit(stored: CheckpointTuple, config: RunnableConfig, isHead = false): Promise<CheckpointTuple> {
    const { thread, namespace, id } = addressOf(stored.config);
    if (thread !== this.start.thread) return stored;
    if (isHead) this.#heads.set(namespace, id);
    this.#learn(stored);
    const place = this.isActive ? this.#placeOf(namespace, config) : undefined;
    if (place === undefined) return stored;
    const pendingWrites = stored.pendingWrites?.filter(([, channel]) => channel !== NOTE_CHANNEL);
    const renamed = this.#renamed(place.renames, { ...stored, pendingWrites });
    const notes = notesOf(stored);
    const [saved, applied] = await this.#upgraded(place, renamed, notes);
    const { graph } = place.renames;
    // Newer code has had a function that this code lacks. It will look for its keys when it is back.
    const newer = applied.findLast((reference) => !this.#references().includes(reference));
    const lacking = this.#references().findLast((reference) => !applied.includes(reference));
    if (newer ?? lacking) {
      const plainKeys = (notes.findLast(({ result }) => result) ?? recordOf(saved))?.plain_keys ?? [];
      await this.#requireCarried(graph, saved, plainKeys, (lacking ?? newer) as string);
      const shown = lacking !== undefined && this.start.purpose !== "run";
      if (newer || shown) states.carryUnknownKeys(graph, saved, plainKeys, shown);
    }
    // A resume passes a breakpoint by marking the graph's channels as seen. Any other would hold it there.
    for (const [channel, version] of Object.entries(saved.checkpoint.channel_versions))
      if (!Object.hasOwn(graph.channels, channel))
        (versionsSeen(saved.checkpoint)[INTERRUPT] ??= {})[channel] = version;
    this.#noteApplied(namespace, id, applied);
    this.#loaded.set(`${namespace}|${id}`, stored.checkpoint.channel_versions[START]);
    return saved;
  }

  async #requireCarried(graph: Graph, saved: CheckpointTuple, plainKeys: string[], reference: string): Promise<void> {
    const { thread, purpose, keepsOutput, keepsTasks, values = {} } = this.start;
    if (purpose === "read" || !saved.pendingWrites?.length || !(await this.#isStart(saved))) return;
    const parts = { tasks: keepsOutput && (await this.#isHead(saved)), input: keepsTasks, plainKeys };
    // An update may replace the value on which a function of this code fails.
    const replaced = this.#references().includes(reference) ? Object.keys(values) : [];
    await states.blaming(reference, thread, () =>
      Promise.resolve(states.requireCarried(graph, saved, parts, replaced)),
    );
  }

  #renamed(renames: Renames, saved: CheckpointTuple): CheckpointTuple {
    const { graph } = renames;
    const { namespace } = addressOf(saved.config);
    const keepsTasks = this.start.keepsTasks || namespace !== "";
    const live = keepsTasks ? renames.liveTriggers(saved.checkpoint) : [];
    const gotos = keepsTasks ? gotosOf(saved) : {};
    const triggers = [...live, ...Object.keys(gotos).filter((channel) => renames.channel(channel) !== channel)];
    const sent = keepsTasks ? [...sendTargets(saved.checkpoint.channel_values), ...sendTargets(gotos)] : [];
    const waiting = [...triggers.map((channel) => addTrigger(renames, channel)), ...sent];
    const aliases = waiting.filter((old): old is string => typeof old === "string" && renames.node(old) !== old);
    for (const old of aliases) addAlias(graph, old, renames.node(old));
    const report = aliases.map((old) => [namespace ? `${namespace}|${old}` : old, renames.node(old)]);
    if (report.length > 0) this.saver.call.tell("aliases", Object.fromEntries(report));
    return {
      ...saved,
      checkpoint: renames.checkpoint(saved.checkpoint, keepsTasks ? [...live, SENDS] : []),
      pendingWrites: saved.pendingWrites?.map((write) =>
        keepsTasks && write[0] === COMMAND_TASK ? write : renames.write(write),
      ),
    };
  }

  /** Also returns the functions that the result has had. */
  async #upgraded(place: Place, saved: CheckpointTuple, notes: Note[]): Promise<[CheckpointTuple, string[]]> {
    const { graph } = place.renames;
    const { purpose, values = {} } = this.start;
    const applied = recordOf(saved)?.state ?? [];
    const lacksFunctions = this.#references().some((reference) => !applied.includes(reference));
    const hasRenames = Object.keys(this.upgrades.renamedNodes).length > 0;
    const isRecorded = !hasRenames || isDeepStrictEqual(recordOf(saved)?.renamed_nodes, this.upgrades.renamedNodes);
    if (!lacksFunctions && notes.length === 0 && (isRecorded || purpose !== "run")) return [saved, applied];
    try {
      if (await this.#isStart(saved)) {
        const note = await states.copyOf(await this.#resultAt(place, saved, notes));
        if (!note.result) return [saved, note.state];
        const upgraded = states.withState(graph, saved, note.result);
        applyMends(upgraded, note.state);
        this.#inState.set(saved.checkpoint.id, note.state);
        return [upgraded, note.state];
      }
    } catch (error) {
      if (!(error instanceof states.UpgradeError) || purpose === "run" || purpose === "check") throw error;
      this.hasFailed = true;
      // The thread can still be read, and an update may mend the old value that the function fails on.
      const mended = addressOf(saved.config).namespace === this.start.namespace ? states.unknownKeys(graph, saved) : [];
      states.setValues(
        saved.checkpoint,
        Object.entries(values).filter(([key]) => mended.includes(key)),
      );
    }
    return [saved, applied];
  }

  /** Any other checkpoint is history, and is shown as it was stored. */
  async #isStart(saved: CheckpointTuple): Promise<boolean> {
    const { namespace, id } = addressOf(saved.config);
    if (namespace && this.start.purpose !== "read") return true;
    if (namespace && triggeredNodes(saved.checkpoint.channel_values).length === 0) return false;
    return id === this.start.id || ((!this.start.id || this.start.purpose === "update") && this.#isHead(saved));
  }

  async #isHead({ config }: CheckpointTuple): Promise<boolean> {
    const at = addressOf(config);
    if (!this.#heads.has(at.namespace))
      this.#heads.set(at.namespace, (await this.saver.stored(configOf({ ...at, id: "" })))?.checkpoint.id);
    return this.#heads.get(at.namespace) === at.id;
  }

  #resultAt(place: Place, saved: CheckpointTuple, notes: Note[]): Promise<Note> {
    const { namespace, id } = addressOf(saved.config);
    const key = `${namespace}|${id}`;
    if (!this.#results.has(key)) this.#results.set(key, this.#workOut(place, saved, notes));
    return this.#results.get(key) as Promise<Note>;
  }

  async #workOut(place: Place, saved: CheckpointTuple, notes: Note[]): Promise<Note> {
    const { graph } = place.renames;
    const { thread, namespace, id } = addressOf(saved.config);
    const [tasks, input] = [this.start.keepsOutput && (await this.#isHead(saved)), this.start.keepsTasks];
    const last = notes.findLast(({ result }) => (tasks || !result?.tasks.length) && (input || !result?.input));
    const parts = { tasks, input, plainKeys: (last ?? recordOf(saved))?.plain_keys ?? [] };
    // Commands that came after a result have the new shape, even if that result is of no use here.
    const updates = notes.find(({ result }) => result)?.result?.updates;
    const applied = last?.state ?? recordOf(saved)?.state ?? [];
    const functions = this.upgrades.functions.filter(({ reference }) => !applied.includes(reference));
    const state = [...applied, ...functions.map(({ reference }) => reference)];
    const number = (notes.at(-1)?.number ?? 0) + 1;
    const note: Note = { number, state, renamed_nodes: this.upgrades.renamedNodes, result: last?.result };
    note.plain_keys = states.plainKeysOf(graph);
    const hasRootsKeys = isDeepStrictEqual(states.keysOf(graph).sort(), states.keysOf(this.root).sort());
    // A subgraph that keeps its state, and is between two calls, gets the root's values with the next one.
    const isInCall = namespace.includes(":") || triggeredNodes(saved.checkpoint.channel_values).length > 0;
    const sharesKeys = place.isNode || states.keysOf(graph).some((key) => states.keysOf(this.root).includes(key));
    if (functions[0] && (hasRootsKeys || (sharesKeys && isInCall))) {
      note.result = await states.blaming(functions[0].reference, thread, async () => {
        const folded = await (last?.result
          ? states.foldAgain(graph, this.saver, saved, parts, last.result, last.state)
          : states.fold(graph, this.saver, saved, { ...parts, updates }));
        if (!last?.result && !states.hasState(saved, folded)) return undefined;
        const drop = (keys: string[]): void => void this.droppedKeys.set(namespace, keys);
        const mendedAfter = (done: number): Json => valuesAfter(saved, state.slice(0, applied.length + done));
        const values = hasRootsKeys
          ? await states.applyFunctions(graph, functions, thread, folded.values, mendedAfter, drop)
          : await this.#followingRoot(place, folded.values, applied);
        return values ? { ...folded, values } : last?.result;
      });
    }
    if (!namespace && note.result?.tasks.length) this.hasFoldedTasks = true;
    const known = last ?? recordOf(saved);
    const isNews = functions.length > 0 || !isDeepStrictEqual(known?.renamed_nodes ?? {}, note.renamed_nodes);
    // A mend is worked out on a read of the step, and holds only together with the result that it mends.
    const goesOn = this.start.purpose === "read" ? functions.length > 0 : this.start.purpose === "run";
    if (isNews && goesOn && this.start.keepsTasks)
      this.#unstored.set(`${namespace}|${id}`, [saved.config, await states.copyOf(note)]);
    return note;
  }

  /** Returns undefined if the root's step began after the functions, which leaves nothing to follow. */
  async #followingRoot({ renames, isNode }: Place, own: Json, applied: string[]): Promise<Json | undefined> {
    const stored = await this.saver.stored(
      configOf({ thread: this.start.thread, namespace: "", id: this.start.id ?? "" }),
    );
    const place = this.#placeOf("");
    if (!stored || !place || this.#references().every((name) => recordOf(stored)?.state.includes(name)))
      return undefined;
    const root = this.#renamed(place.renames, stored);
    const { result } = await this.#resultAt(place, root, notesOf(stored));
    // The subgraph may have followed the step's earlier functions already.
    const earlier = notesOf(stored).findLast(({ state }) => isDeepStrictEqual(state, applied));
    const before = [true, false].map(async (tasks) => {
      const parts = { tasks, input: false, plainKeys: (earlier ?? recordOf(stored))?.plain_keys ?? [] };
      const folded = earlier?.result
        ? states.foldAgain(this.root, this.saver, root, parts, earlier.result, applied)
        : states.fold(this.root, this.saver, root, parts);
      return (await folded).values;
    });
    const values = result && states.followRoot(renames.graph, own, await Promise.all(before), result.values, isNode);
    return isNode || !isDeepStrictEqual(values, own) ? values : undefined;
  }

  #references(): string[] {
    return this.upgrades.functions.map(({ reference }) => reference);
  }

  #noteApplied(namespace: string, id: string, applied: string[]): void {
    const byId = this.#applied.get(namespace) ?? new Map<string, string[]>();
    this.#applied.set(namespace, byId.set(id, applied).set("", applied));
  }

  /**
   * A subgraph that keeps its state between calls stores it under the names of its nodes, with no task ids.
   * When it is called, this copies its newest checkpoint from where other code has kept it.
   */
  async moveKeptState(config: RunnableConfig): Promise<void> {
    const at = addressOf(config);
    const isCalled =
      this.start.purpose === "run" && at.thread === this.start.thread && config.configurable?.[GRAPH_KEY];
    const place = isCalled && !at.id && /^[^:]+$/.test(at.namespace) ? this.#placeOf(at.namespace, config) : undefined;
    let paths: string[][] = [[]];
    for (const names of place?.path ?? []) paths = paths.flatMap((path) => names.map((name) => [...path, name]));
    if (place === undefined || paths.length === 1) return;
    const own = await this.saver.stored(config);
    let newest = own;
    for (const path of paths) {
      const other = await this.saver.stored(configOf({ ...at, namespace: path.join("|") }));
      if (other && other.checkpoint.id > (newest?.checkpoint.id ?? "")) newest = other;
    }
    if (newest === undefined || newest === own) return;
    const { graph } = place.renames;
    // A DeltaChannel's history stays behind, so its value is stored whole.
    const state = await states.fold(graph, this.saver, newest, { tasks: false, input: false, plainKeys: [] });
    const { checkpoint } = states.withState(graph, newest, state);
    const parent = own?.checkpoint.id ?? "";
    this.#noteApplied(at.namespace, parent, recordOf(newest)?.state ?? []);
    this.#loaded.delete(`${at.namespace}|${parent}`);
    const target = { ...config, configurable: { ...config.configurable, checkpoint_id: parent } };
    await this.saver.put(target, checkpoint, newest.metadata as CheckpointMetadata, checkpoint.channel_versions);
  }

  // Storing

  /** Returns the notes to store before the call's first write. One that is refused before then leaves none. */
  takeNotes(): [config: RunnableConfig, task: string, write: [string, Note]][] {
    // A root that is upgraded beside a subgraph that is not would get old values back.
    const notes = this.hasFailed ? [] : [...this.#unstored.values()];
    this.#unstored.clear();
    return notes.map(([config, note]) => [config, randomUUID(), [NOTE_CHANNEL, note]]);
  }

  /** Returns undefined for a checkpoint that was loaded. With exit durability, old libraries store that again. */
  toStore(
    config: RunnableConfig,
    checkpoint: Checkpoint,
    given: CheckpointMetadata,
  ): [Checkpoint, CheckpointMetadata] | undefined {
    const { thread, namespace, id: parent } = addressOf(config);
    if (!this.isActive || thread !== this.start.thread) return [checkpoint, given];
    if (this.#loaded.has(`${namespace}|${checkpoint.id}`)) return undefined;
    this.#unstored.delete(`${namespace}|${parent}`);
    // A copy has the parent of its original.
    const from = this.start.purpose === "update" && given.source === "fork" ? "" : parent;
    // A first checkpoint needs none of this code's functions. A subgraph's also has its values from the root.
    const first = new Set([...(this.#applied.get("")?.get("") ?? []), ...this.#references()]);
    // So has a subgraph that keeps its state, when it is called again.
    const before = `${namespace}|${parent}`;
    const isCalled =
      namespace && this.#loaded.has(before) && this.#loaded.get(before) !== checkpoint.channel_versions[START];
    const state = (isCalled ? undefined : this.#applied.get(namespace)?.get(from)) ?? [...first];
    this.#noteApplied(namespace, checkpoint.id, state);
    const record: Upgraded = { state, renamed_nodes: this.upgrades.renamedNodes };
    const { renames, isNode } = this.#placeOf(namespace, config) ?? {};
    if (renames && isNode && state.length > 0) record.plain_keys = states.plainKeysOf(renames.graph);
    const metadata: Json = { ...given, [RECORD_KEY]: record };
    if (state.length + Object.keys(record.renamed_nodes).length === 0) Reflect.deleteProperty(metadata, RECORD_KEY);
    // A trigger that is still set keeps its name, since a fork's tasks run on under the ids that it gives.
    const renamed = renames?.checkpoint(checkpoint, [...renames.liveTriggers(checkpoint), SENDS]);
    return [renamed ?? checkpoint, metadata as CheckpointMetadata];
  }
}

function recordOf({ metadata }: CheckpointTuple): Upgraded | undefined {
  const record = (metadata as Json | undefined)?.[RECORD_KEY] as Partial<Upgraded> | undefined;
  return record ? { state: [], renamed_nodes: {}, ...record } : undefined;
}

function notesOf({ pendingWrites = [] }: CheckpointTuple): Note[] {
  const notes = pendingWrites.filter(([, channel]) => channel === NOTE_CHANNEL).map(([, , note]) => note as Note);
  return notes.sort((one, other) => one.number - other.number);
}
