// Passes a Command of the root graph for its parent on to the RemoteGraph that called it.

import { Command, isParentCommand } from "@langchain/langgraph";

import { encode } from "./encoding.ts";
import { wrapNode } from "./internals.ts";
import type { Call } from "./link.ts";
import type { Graph } from "./project.ts";
import { overriding } from "./refusals.ts";

/** The library drops such a command without a word, so it is taken as it leaves its node. `graph` is the run's own copy. */
export function handOverCommands(graph: Graph, call: Call): void {
  const report = (error: unknown): never => {
    // One that comes from a subgraph names this graph by now.
    if (isParentCommand(error) && error.command.graph === Command.PARENT) {
      const { graph, update = null, resume = null, goto = [] } = error.command;
      call.tell("event", undefined, [Buffer.from("command"), encode({ graph, update, resume, goto })]);
    }
    throw error;
  };
  graph.nodes = Object.fromEntries(
    Object.entries(graph.nodes).map(([name, node]) => [
      name,
      wrapNode(node, (own) => own && overriding(own, { invoke: (...args) => own.invoke(...args).catch(report) })),
    ]),
  );
}
