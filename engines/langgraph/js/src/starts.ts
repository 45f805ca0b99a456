// Works out how a call will use the checkpoint that it starts from, which decides how that is upgraded.

import type { Json } from "./link.ts";
import type { Use } from "./project.ts";
import type { Run } from "./running.ts";
import type { CommandFields } from "./state.ts";

export interface Start {
  thread: string;
  /** A check is a read that asks whether a run could go on. */
  purpose: "read" | "check" | "update" | "run";
  /** The root checkpoint. Without one, the call starts from the head. */
  id?: string;
  /** The subgraph that a read or an update is addressed to. */
  namespace: string;
  /** Whether the waiting tasks are taken up again, under their ids. */
  keepsTasks: boolean;
  /** Whether the output of finished tasks counts, at the head. Otherwise the library drops it, or runs them again. */
  keepsOutput: boolean;
  /** What an update sets. */
  values?: Json;
}

type Update = { values?: unknown; command?: CommandFields | null; as_node?: string | null };
type Args = Use & Partial<Run> & { checkpoint?: Json; supersteps?: Update[][] };

/** Returns undefined for a call that is not about a thread. */
export function startOf(access: string, args: Args): Start | undefined {
  const address = args.checkpoint ?? args.config.configurable;
  const { thread_id: thread, checkpoint_id: given, checkpoint_ns: namespace = "" } = address as Record<string, string>;
  if (thread === undefined || !access.startsWith("threads.")) return undefined;
  const id = args.start?.configurable?.checkpoint_id as string | undefined;
  const start = { thread, namespace, keepsTasks: true, keepsOutput: true };
  if (access === "threads.read")
    return args.require_nodes ? { ...start, purpose: "check", id } : { ...start, purpose: "read" };
  if (access === "threads.update") {
    const { values, command, as_node: node } = args.supersteps?.[0]?.[0] ?? {};
    const writes = (values ?? command ?? node) != null && node !== "__copy__" && node !== "__input__";
    const keepsOutput = node === "__end__" || (writes && !given);
    const set = Object(values ?? command?.update) as Json;
    return { ...start, purpose: "update", id: namespace ? undefined : given, keepsOutput, values: set };
  }
  // A command without an answer starts a new step, as an input does.
  const goesOn = args.command ? args.command.resume != null : args.input == null;
  const keepsTasks = goesOn || Boolean(args.recovery?.checkpoints?.length);
  return { ...start, purpose: "run", id, namespace: "", keepsTasks, keepsOutput: keepsTasks && !namespace };
}
