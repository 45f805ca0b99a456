// Keeps the updates of earlier commands on a paused step, which the library would drop for the next command's.

import type { Command } from "@langchain/langgraph";
import type { PendingWrite } from "@langchain/langgraph-checkpoint";

import { startOf } from "./missing_nodes.ts";
import type { Graph } from "./project.ts";
import type { RunSaver } from "./run_saver.ts";
import type { Run } from "./running.ts";
import { addressOf, COMMAND_TASK } from "./saver.ts";
import { rootOf } from "./state.ts";

interface Validating {
  _validateInput(input: Command): Promise<Command>;
}

/** Makes the run's command repeat the updates that the head has stored, before its own. `graph` is the run's own copy. */
export async function keepEarlierUpdates(graph: Graph, run: Run, saver: RunSaver): Promise<void> {
  const [head, { id }] = [await saver.getTuple(rootOf(run.config)), addressOf(startOf(run.config))];
  if (head === undefined || (id && id !== head.checkpoint.id)) return;
  const stored = (head.pendingWrites ?? [])
    .filter(([task, channel]) => task === COMMAND_TASK && !channel.startsWith("__") && !channel.startsWith("branch:"))
    .map(([, channel, value]): PendingWrite => [channel, value]);
  if (stored.length === 0) return;
  saver.repeatedUpdates = stored;
  // They are added after the validation, which keeps only the last update to each key.
  const validating = graph as unknown as Validating;
  const validate = validating._validateInput.bind(graph);
  validating._validateInput = async (input) => {
    const command = await validate(input);
    // An earlier attempt has stored the command's own among them.
    const own = command.update == null || run.recovery?.stored_command ? [] : command._updateAsTuples();
    command.update = [...stored, ...own];
    return command;
  };
}
