// Finds out whether other values would have given a step other tasks. A mend keeps the tasks, so it must not.

import { isDeepStrictEqual } from "node:util";

import type { RunnableConfig } from "@langchain/core/runnables";
import { END } from "@langchain/langgraph";

import { presentName } from "./aliases.ts";
import type { Step } from "./fitting.ts";
import { choicesAt, edgesFrom, PULL, routersAt, SENDS, versionsSeen } from "./internals.ts";
import { type Json, ServerError } from "./link.ts";
import type { Graph } from "./project.ts";
import { copyOf } from "./state_upgrade.ts";

/** Only a Send has an argument. */
interface Target {
  node: string;
  args?: unknown;
}

/** Names what has used the values that these replace. Only a repair is trusted if an edge cannot be asked. */
export async function conflictWith(
  { graph, saved, snapshot, finished }: Step,
  values: Json,
  config: RunnableConfig,
  onlyRepairs: boolean,
): Promise<string | undefined> {
  const old = snapshot.values as Json;
  const changed = Object.keys(values).filter((key) => !isDeepStrictEqual(old[key], values[key]));
  if (changed.length === 0) return undefined;
  const stored = [saved.checkpoint.channel_values[SENDS] ?? []].flat(2) as Target[];
  const sends = stored.map(({ node, args }) => ({ node: presentName(graph, node), args }));
  for (const { node, args } of sends)
    if (changed.some((key) => old[key] !== undefined && isDeepStrictEqual((Object(args) as Json)[key], old[key])))
      return `a Send to '${node}'`;
  const names = (keep: (task: (typeof snapshot.tasks)[number]) => boolean): string[] =>
    snapshot.tasks.filter(keep).map(({ name }) => presentName(graph, name));
  const waiting: Target[] = [...sends, ...names(({ path }) => path?.[0] === PULL).map((node) => ({ node }))];
  const done = names(({ id }) => finished.has(id));
  for (const node of new Set([...Object.keys(versionsSeen(saved.checkpoint)), ...done])) {
    const [choices, always] = [choicesAt(graph, node), edgesFrom(graph, node)];
    const chosen = waiting.filter(
      (to) => (choices.includes(null) || choices.includes(to.node)) && ("args" in to || !always.includes(to.node)),
    );
    if (chosen.length === 0 && !done.includes(node)) continue;
    const before = await targetsOf(graph, node, old, config);
    const after = await targetsOf(graph, node, { ...old, ...values }, config);
    const holds = after
      ? isDeepStrictEqual(after, before) || (!done.includes(node) && haveSameItems(after, chosen))
      : !before && onlyRepairs;
    if (!holds) return `the conditional edge after '${node}'`;
  }
  return undefined;
}

/** Returns undefined if one of the node's conditional edges throws, as it may on a state that does not fit. */
async function targetsOf(
  graph: Graph,
  node: string,
  values: Json,
  config: RunnableConfig,
): Promise<Target[] | undefined> {
  const targets: Target[] = [];
  try {
    for (const { path, ends } of routersAt(graph, node))
      for (const to of [await path.invoke(await copyOf(values), config)].flat() as (Target | string)[])
        targets.push(typeof to === "object" ? { node: to.node, args: to.args } : { node: ends?.[to] ?? to });
  } catch (error) {
    if (error instanceof ServerError) throw error;
    return undefined;
  }
  return targets.filter((to) => to.node !== END);
}

function haveSameItems(one: Target[], other: Target[]): boolean {
  const count = (items: Target[], item: Target): number => items.filter((to) => isDeepStrictEqual(to, item)).length;
  return one.length === other.length && one.every((item) => count(one, item) === count(other, item));
}
