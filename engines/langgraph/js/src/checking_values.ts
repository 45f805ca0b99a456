// Tries a thread's stored values on a graph's channels and schemas, for `cairn check`.

import type { BaseChannel } from "@langchain/langgraph";
import type { CheckpointTuple } from "@langchain/langgraph-checkpoint";

import { describeError } from "./encoding.ts";
import {
  arrivals,
  channelKind,
  deltaChannels,
  isDeltaSnapshot,
  JOIN,
  TRIGGER,
  issuesWith,
  valueSchemas,
} from "./internals.ts";
import { type Json, ServerError } from "./link.ts";
import type { Graph } from "./project.ts";
import { countsForStoredValue } from "./state_upgrade.ts";

export interface Problem {
  cause: string;
  name: string;
  detail: string;
  silent?: boolean;
}

export function problemFrom(cause: string, error: unknown, name = ""): Problem {
  if (error instanceof ServerError) throw error;
  const { error: kind, message } = describeError(error) as { error: string; message: string };
  if (kind === "UpgradeError") return { cause: "failed_upgrade", name: "", detail: message };
  return { cause, name, detail: `${kind}: ${message}` };
}

/** A checkpoint does not say which kind of channel stored a value, so this goes by the value's form. */
export function changedChannels(graph: Graph, { checkpoint }: CheckpointTuple): Problem[] {
  return Object.entries(checkpoint.channel_values).flatMap(([name, value]): Problem[] => {
    // The library stores undefined for an untracked channel, and for the trigger of a deferred node that is not due.
    if (value === undefined || !Object.hasOwn(graph.channels, name)) return [];
    const channel = graph.channels[name] as BaseChannel;
    const changed = (detail: string, silent: boolean): Problem[] => [
      { cause: "changed_channel", name, detail, silent },
    ];
    if (name.startsWith(TRIGGER) || name.startsWith(JOIN)) {
      const wasDeferred = Array.isArray(value) && typeof value[1] === "boolean";
      const harmless = name.startsWith(JOIN)
        ? !wasDeferred && arrivals(value).length === 0
        : wasDeferred && value[1] === true;
      if (harmless || wasDeferred === channelKind(channel).endsWith("AfterFinish")) return [];
      return changed("its node's `defer` has changed", value !== null);
    }
    if (channelKind(channel) === "UntrackedValue")
      return changed("it is untracked now, so its value would be dropped", true);
    return canAddTo(channel, value) ? [] : changed(`its reducer cannot add to a stored ${typeof value}`, false);
  });
}

/** A reducer of lists may also take a string, and then gives a string or a list of letters. */
function canAddTo(channel: BaseChannel, value: unknown): boolean {
  if (channelKind(channel) === "Topic") return Array.isArray(value);
  if (channelKind(channel) !== "BinaryOperatorAggregate") return true;
  const [empty, loaded] = [channel.fromCheckpoint(undefined), channel.fromCheckpoint(value)];
  if (!empty.isAvailable() || !Array.isArray(empty.get()) || !loaded.isAvailable() || Array.isArray(loaded.get()))
    return true;
  try {
    loaded.update([[]]);
  } catch {
    return false;
  }
  const result: unknown = loaded.get();
  return (
    Array.isArray(result) &&
    (typeof value !== "string" || value.length < 2 || result.join("") !== value || result.length === 1)
  );
}

export async function unfitValues(graph: Graph, saved: CheckpointTuple, values: unknown): Promise<Problem[]> {
  const state = Object(values) as Json;
  const problems = lostHistories(graph, saved, state);
  // The library checks only what is written, so a node gets a stored value as it is, and nothing requires a key.
  for (const [name, schema] of valueSchemas(graph)) {
    // A schema's own function may throw, most of all for a value that is not set.
    const issues = await issuesWith(schema, state[name]).catch((error: unknown) => [{ message: String(error) }]);
    if (state[name] === undefined) {
      const channel = graph.channels[name];
      const isStored = channel !== undefined && channelKind(channel) !== "UntrackedValue";
      if (isStored && issues.length > 0) problems.push({ cause: "unset_key", name, detail: "", silent: true });
      continue;
    }
    const refusal = issues.find(countsForStoredValue);
    if (refusal) problems.push({ cause: "refused_state", name, detail: refusal.message, silent: true });
  }
  return problems;
}

function isEmpty(value: unknown): boolean {
  // Object.keys throws for a very long string.
  if (typeof value === "string") return value === "";
  return typeof value !== "number" && Object.keys(Object(value) as object).length === 0;
}

/** A DeltaChannel is rebuilt from earlier checkpoints, which most other channels cannot do. */
function lostHistories(graph: Graph, saved: CheckpointTuple, state: Json): Problem[] {
  const lost = Object.keys(saved.checkpoint.channel_versions).filter((name) => {
    const channel = graph.channels[name];
    if (channel === undefined || channelKind(channel) === "DeltaChannel") return false;
    const unread = deltaChannels(saved).includes(name) && !Object.hasOwn(saved.checkpoint.channel_values, name);
    return (unread && isEmpty(state[name])) || isDeltaSnapshot(state[name]);
  });
  const detail = "it was a DeltaChannel, so its value would be lost";
  return lost.map((name) => ({ cause: "changed_channel", name, detail, silent: true }));
}
