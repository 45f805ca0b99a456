// Keeps the updates of earlier commands on a paused step, which the library would drop for the next command's.

import type { PendingWrite } from "@langchain/langgraph-checkpoint";

import { COMMAND_TASK, editUpdates, isStateChannel, NO_WRITES } from "./internals.ts";
import type { Graph } from "./project.ts";
import type { RunSaver } from "./run_saver.ts";
import type { Run } from "./running.ts";
import { rootOf } from "./state.ts";

/** Makes the run's command repeat the updates that the head has stored, before its own. `graph` is the run's own copy. */
export async function keepEarlierUpdates(graph: Graph, run: Run, saver: RunSaver): Promise<void> {
  const head = run.at_head ? await saver.getTuple(rootOf(run.config)) : undefined;
  // An update that a state function has taken in is a write that does nothing, and a retry must not give it again.
  const stored = (head?.pendingWrites ?? [])
    .filter(([task, channel]) => task === COMMAND_TASK && (isStateChannel(channel) || channel === NO_WRITES))
    .map(([, channel, value]): PendingWrite => [channel, value]);
  if (stored.length === 0) return;
  saver.repeatedUpdates = stored;
  // If an earlier attempt has stored the command, its own updates are among the stored ones.
  editUpdates(graph, (own) => (run.recovery?.stored_command ? [...stored] : [...stored, ...own]));
}
