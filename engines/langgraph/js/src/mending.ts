// Applies a state update within the step that a thread waits in, if a new checkpoint could not mend the thread.

import { isDeepStrictEqual } from "node:util";

import type { RunnableConfig } from "@langchain/core/runnables";
import type { BaseChannel, LangGraphRunnableConfig } from "@langchain/langgraph";

import { doesNotLoad, namespaceFor, readStep, type Step, walk } from "./fitting.ts";
import {
  channelKind,
  COMMAND_TASK,
  INTERRUPT,
  issuesWith,
  NO_WRITES,
  OVERWRITE,
  stateKeys,
  valueSchemas,
} from "./internals.ts";
import { type Json, ValueError } from "./link.ts";
import { storeMend } from "./mends.ts";
import type { Graph } from "./project.ts";
import { conflictWith } from "./rerouting.ts";
import type { Saver } from "./saver.ts";
import type { Updates } from "./state.ts";
import { checkpointOf, countsForStoredValue, keysOf, unknownKeys } from "./state_upgrade.ts";

/** Returns the checkpoint that it has mended, or undefined if the update is an ordinary one. Edges get the config. */
export async function mend(
  graph: Graph,
  root: RunnableConfig,
  update: Updates,
  config: LangGraphRunnableConfig,
): Promise<RunnableConfig | undefined> {
  const [first, ...more] = update.supersteps.flat();
  const changes = first?.as_node || more.length > 0 ? undefined : first?.values;
  if (!isObject(changes) || Object.keys(changes).length === 0 || !Array.isArray(stateKeys(graph))) return undefined;
  const saver = graph.checkpointer as Saver;
  const head = await readStep(graph, root, saver);
  const step = head && walk(head).find((found) => isAt(found, update.checkpoint));
  if (!head || !step) return undefined;
  const upgradeFails = saver.upgrading?.hasFailed === true;
  const otherCode =
    ((head.saved.metadata as Json | undefined)?.graph_fingerprint ?? update.fingerprint) !== update.fingerprint;
  const isStuck = cannotGoOn(head, otherCode, upgradeFails);
  if (!isStuck && !(otherCode && isUnderWay(head))) return undefined;
  const unfit = (await Promise.all(walk(step).map(unfitKeys))).flat();
  // The library runs on with a state that its schema refuses, so only an update of the refused key is a repair.
  if (!isStuck && !Object.keys(changes).some((key) => unfit.includes(key))) return undefined;
  // Nothing is written until every graph has accepted its values.
  const planned = (await plan(step, changes, {})).filter(([, values]) => Object.keys(values).length > 0);
  if (planned.length === 0) throw new ValueError(`the state has no key '${Object.keys(changes)[0]}'`);
  for (const [found, values] of planned) {
    // Nothing tells which value a state function fails on.
    const onlyRepairs = upgradeFails || Object.keys(values).every((key) => unfit.includes(key));
    const user = await conflictWith(found, values, config, onlyRepairs);
    if (user === undefined) continue;
    // The key may be one that the older code had too, and that was left for a client to set.
    if (!isStuck) return undefined;
    throw new ValueError(
      `the update changes what ${user} has used: leave that value out of the mend,` +
        " or name a node in as_node to drop the waiting tasks and go on after that node",
    );
  }
  for (const [found, values] of planned) {
    const stored = Object.entries(values).map(([key, value]) => [key, checkpointOf(found.graph.channels[key], value)]);
    await storeMend(saver, found.graph, found.saved, Object.fromEntries(stored) as Json, found.functions);
  }
  return step.snapshot.config;
}

function isAt(step: Step, at: Json): boolean {
  const isNewest = !at.checkpoint_id || at.checkpoint_id === step.saved.checkpoint.id;
  return isNewest && step.namespace === namespaceFor(step.graph, (at.checkpoint_ns ?? "") as string);
}

/** A state that its own code has spoilt needs no mend, if the step has nothing to lose. */
function cannotGoOn(head: Step, otherCode: boolean, upgradeFails: boolean): boolean {
  const refused = walk(head).some((step) => step.refused.size > 0);
  return doesNotLoad(head) || (refused && otherCode) || ((refused || upgradeFails) && isUnderWay(head));
}

/** Returns the keys whose values a channel or the schema refuses, and those that it requires and the state lacks. */
async function unfitKeys({ graph, snapshot, refused }: Step): Promise<string[]> {
  const keys = [...refused.keys()];
  for (const [key, schema] of valueSchemas(graph)) {
    const value = (snapshot.values as Json)[key];
    const issues = await issuesWith(schema, value);
    if (issues.some((issue) => value === undefined || countsForStoredValue(issue))) keys.push(key);
  }
  return keys;
}

/** Tells whether a new checkpoint would lose a question, a task's result or a subgraph's steps. */
function isUnderWay({ saved, snapshot, finished, inner }: Step): boolean {
  const begun = saved.pendingWrites?.some(
    ([task, channel]) => channel === INTERRUPT || (task !== COMMAND_TASK && finished.has(task)),
  );
  return snapshot.tasks.some((task) => !finished.has(task.id)) && (begun === true || inner.length > 0);
}

/** Returns each graph's new values. A waiting subgraph has its own copy of the state, which needs them too. */
async function plan(step: Step, changes: Json, inherited: Json): Promise<[Step, Json][]> {
  const values = only(inherited, (key) => hasKey(step, key));
  for (const key of Object.keys(changes)) if (hasKey(step, key)) values[key] = changed(step, key, changes[key]);
  await requireFit(step, values);
  // A state function may fail on a value that the schema no longer has.
  Object.assign(
    values,
    only(changes, (key) => unknownKeys(step.graph, step.saved).includes(key)),
  );
  const planned: [Step, Json][] = [[step, values]];
  const unknown = only(changes, (key) => !hasKey(step, key));
  for (const inner of step.inner) {
    const [old, own] = [step.snapshot.values as Json, inner.snapshot.values as Json];
    // A value that the subgraph has changed is its own.
    const isShared = (key: string): boolean =>
      !Object.hasOwn(inner.saved.checkpoint.channel_versions, key) || isDeepStrictEqual(own[key], old[key]);
    planned.push(...(await plan(inner, unknown, inner.isNode ? only(values, isShared) : {})));
  }
  return planned;
}

function changed(step: Step, key: string, change: unknown): unknown {
  if (isObject(change) && isDeepStrictEqual(Object.keys(change), [OVERWRITE])) return change[OVERWRITE];
  if (channelKind(channelOf(step, key)) === "LastValue") return change;
  const advice = `to replace the value of '${key}', send {"${OVERWRITE}": ...}`;
  if (step.refused.has(key)) throw new ValueError(`nothing can be added to what is stored: ${advice}`);
  if (hasOutputIn(step, key))
    throw new ValueError(`a finished node's output would be added again on a replay: leave '${key}' out, or ${advice}`);
  const old = (step.snapshot.values as Json)[key];
  // A reducer may alter what it is given, and the subgraphs' values are yet to be compared with it.
  const channel = channelOf(step, key).fromCheckpoint(Array.isArray(old) ? [...(old as unknown[])] : old);
  try {
    channel.update([change]);
  } catch (error) {
    throw error instanceof TypeError ? new TypeError(`${error.message}: ${advice}`, { cause: error }) : error;
  }
  return channel.get();
}

/** Tells whether a value may hold what a task of this step has written. A state function may move that anywhere. */
function hasOutputIn({ saved, functions }: Step, key: string): boolean {
  const written = (saved.pendingWrites ?? []).filter(([task]) => task !== COMMAND_TASK).map(([, channel]) => channel);
  const isStored = Object.hasOwn(saved.checkpoint.channel_versions, key);
  return written.includes(key) || (functions.length > 0 && written.includes(NO_WRITES) && isStored);
}

async function requireFit(step: Step, values: Json): Promise<void> {
  const schemas = new Map(valueSchemas(step.graph));
  for (const [key, value] of Object.entries(values)) {
    const [issue] = await issuesWith(schemas.get(key), value);
    if (issue) throw new ValueError(`${[key, ...(issue.path ?? [])].join(".")}: ${issue.message}`);
    try {
      channelOf(step, key).fromCheckpoint(value);
    } catch (cause) {
      throw new ValueError(`the channel of '${key}' cannot hold a value of type ${typeof value}`, { cause });
    }
  }
}

function hasKey(step: Step, key: string): boolean {
  return keysOf(step.graph).includes(key) && channelKind(channelOf(step, key)) !== "UntrackedValue";
}

function channelOf(step: Step, key: string): BaseChannel {
  return step.graph.channels[key] as BaseChannel;
}

function only(values: Json, keep: (key: string) => boolean): Json {
  return Object.fromEntries(Object.entries(values).filter(([key]) => keep(key)));
}

function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
