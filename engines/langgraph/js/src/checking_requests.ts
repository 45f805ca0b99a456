// Tries the context, the input and the command of a future run on its graph, for `cairn check`.

import { type Problem, problemFrom } from "./checking_values.ts";
import { encode } from "./encoding.ts";
import { inputKeys, type Issue, stateKeys, validateContext, validateInput } from "./internals.ts";
import type { Call, Json, Message } from "./link.ts";
import type { Graph, Project, Use } from "./project.ts";
import { type CommandFields, toCommand } from "./state.ts";

interface PlannedRun extends Use {
  input: unknown;
  command: CommandFields | null;
  /** Says that each run may still add to the context. */
  partial: boolean;
}

export function checkRequest(project: Project, call: Call, args: PlannedRun): Promise<Message> {
  return project.withGraph(call, args, "assistants.read", async (graph) => {
    const context = args.context ?? {};
    const refused = await refusals("refused_context", () => validateContext(graph, context));
    const problems = refused.filter(({ name }) => !args.partial || Object.hasOwn(context, name));
    problems.push(...(args.command ? lostTargets(graph, args.command) : ignoredKeys(graph, args.input)));
    const input = args.command ? toCommand(args.command) : args.input;
    problems.push(...(await refusals("refused_input", () => validateInput(graph, input))));
    return { blobs: [encode({ problems, nodes: Object.keys(graph.nodes) })] };
  });
}

/** Returns a problem for each key that a schema refuses. */
async function refusals(cause: string, validate: () => Promise<unknown>): Promise<Problem[]> {
  try {
    await validate();
    return [];
  } catch (error) {
    const { issues } = Object(error) as { issues?: Issue[] };
    if (!Array.isArray(issues)) return [problemFrom(cause, error)];
    return issues.map(({ path = [], message }) => ({ cause, name: String(path[0] ?? ""), detail: message }));
  }
}

function lostTargets(graph: Graph, { goto }: CommandFields): Problem[] {
  return [goto ?? []]
    .flat()
    .map((target) => (typeof target === "string" ? target : target.node))
    .filter((node) => node !== "__end__" && !Object.hasOwn(graph.nodes, node))
    .map((name) => ({ cause: "missing_node", name, detail: "the command's goto names it" }));
}

function ignoredKeys(graph: Graph, input: unknown): Problem[] {
  const keys = inputKeys(graph);
  if (!keys || !Array.isArray(stateKeys(graph)) || typeof input !== "object" || Array.isArray(input)) return [];
  return Object.keys((input ?? {}) as Json)
    .filter((key) => !keys.includes(key))
    .map((name) => ({ cause: "ignored_input", name, detail: "", silent: true }));
}
