// Gives the nodes that a run's request names their present names. The run may have been made for other code.

import { hasNode } from "./aliases.ts";
import { log } from "./logging.ts";
import type { Graph } from "./project.ts";
import type { Run } from "./running.ts";
import type { Saver } from "./saver.ts";
import type { CommandFields } from "./state.ts";

export async function withPresentNames(graph: Graph, given: Run, saver: Saver): Promise<Run> {
  const lacks = (node: string): boolean => !hasNode(graph, node) && node !== "__end__";
  const present = async (node: string): Promise<string> =>
    lacks(node) && saver.upgrading ? (await saver.upgrading.rootNames())(node) : node;
  const redirected = async (command: CommandFields): Promise<CommandFields> => {
    if (!command.goto) return command;
    const goto = [command.goto]
      .flat()
      .map(async (to) => (typeof to === "string" ? present(to) : { ...to, node: await present(to.node) }));
    return { ...command, goto: await Promise.all(goto) };
  };

  const run = { ...given };
  for (const option of ["interrupt_before", "interrupt_after"] as const) {
    const asked = run[option];
    if (!Array.isArray(asked)) continue;
    // Only a warning, since a client may send one list to several graphs. A colon names a subgraph's node.
    for (const node of (run[option] = await Promise.all(asked.map(present))))
      if (!node.includes(":") && lacks(node)) log("warn", `${option}: the graph has no node '${node}'`);
  }
  run.command &&= await redirected(run.command);
  if (run.recovery?.stored_command)
    run.recovery = { ...run.recovery, stored_command: await redirected(run.recovery.stored_command) };
  return run;
}
