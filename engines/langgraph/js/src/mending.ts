// Applies a state update within the step that a thread waits in, if a new checkpoint could not mend the thread.

import { isDeepStrictEqual } from "node:util";

import type { RunnableConfig } from "@langchain/core/runnables";
import type { BaseChannel } from "@langchain/langgraph";

import { doesNotLoad, namespaceFor, readStep, type Step, walk } from "./fitting.ts";
import { channelKind, COMMAND_TASK, INTERRUPT, issuesWith, OVERWRITE, stateKeys, valueSchemas } from "./internals.ts";
import { type Json, ValueError } from "./link.ts";
import { storeMend } from "./mends.ts";
import type { Graph } from "./project.ts";
import type { Saver } from "./saver.ts";
import type { Updates } from "./state.ts";
import { keysOf, unknownKeys } from "./state_upgrade.ts";

/** Returns the checkpoint that it has mended, or undefined if the update is an ordinary one. */
export async function mend(graph: Graph, root: RunnableConfig, update: Updates): Promise<RunnableConfig | undefined> {
  const [first, ...more] = update.supersteps.flat();
  const changes = first?.as_node || more.length > 0 ? undefined : first?.values;
  if (!isObject(changes) || Object.keys(changes).length === 0 || !Array.isArray(stateKeys(graph))) return undefined;
  const saver = graph.checkpointer as Saver;
  const head = await readStep(graph, root, saver);
  if (!head || !needsMending(head, update.fingerprint)) return undefined;
  const step = walk(head).find((found) => isAt(found, update.checkpoint));
  if (!step) return undefined;
  // Nothing is written until every graph has accepted its values.
  const planned = (await plan(step, changes, {})).filter(([, values]) => Object.keys(values).length > 0);
  if (planned.length === 0) throw new ValueError(`the state has no key '${Object.keys(changes)[0]}'`);
  for (const [{ graph: own, saved }, values] of planned)
    await storeMend(saver, own, saved, values, saver.upgrading?.functionsIn(saved) ?? []);
  return step.snapshot.config;
}

function isAt(step: Step, at: Json): boolean {
  const isNewest = !at.checkpoint_id || at.checkpoint_id === step.saved.checkpoint.id;
  return isNewest && step.namespace === namespaceFor(step.graph, (at.checkpoint_ns ?? "") as string);
}

/**
 * One of the three signs alone is common on a thread whose code has not changed, or has nothing to lose.
 * The library does not validate a stored state, so other code may be the only sign that one no longer fits.
 */
function needsMending(head: Step, fingerprint: string): boolean {
  const unfit = walk(head).some((step) => step.refused.size > 0);
  const otherCode = ((head.saved.metadata as Json | undefined)?.graph_fingerprint ?? fingerprint) !== fingerprint;
  return doesNotLoad(head) || [unfit, otherCode, isUnderWay(head)].filter(Boolean).length >= 2;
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
