// Loads a graph's entry of cairn.upgrades, and refuses one that does not fit the graph.

import { StateGraph } from "@langchain/langgraph";

import { stateKeys, subgraphsOf } from "./internals.ts";
import type { Json } from "./link.ts";
import { load, LoadError, loading, type Reference } from "./loading.ts";
import { log } from "./logging.ts";
import type { Graph } from "./project.ts";
import { isAt, type RenamedNodes, Renames, splitKey, type Step } from "./renames.ts";

/** As the server sends it. */
export interface Declaration {
  renamed_nodes: RenamedNodes;
  state: Reference[];
}

export interface StateFunction {
  reference: string;
  apply: (values: Json) => unknown;
}

export interface Upgrades {
  renamedNodes: RenamedNodes;
  functions: StateFunction[];
}

export const NO_UPGRADES: Upgrades = { renamedNodes: {}, functions: [] };

export async function loadUpgrades(graphId: string, declared: Declaration): Promise<Upgrades> {
  const functions = [];
  for (const entry of declared.state) {
    const apply = await loading(`cairn.upgrades.${graphId}.state`, entry.reference, async () => {
      const loaded = await load(entry);
      if (typeof loaded !== "function") throw new TypeError("it is not a function");
      return loaded as StateFunction["apply"];
    });
    functions.push({ reference: entry.reference, apply });
  }
  return { renamedNodes: declared.renamed_nodes, functions };
}

/** Returns the graphs that are compiled during `work`. The library cannot list those that a node or a tool calls. */
export async function compiledDuring(work: () => Promise<void>): Promise<Graph[]> {
  const compiled: Graph[] = [];
  const builder = StateGraph.prototype as unknown as { compile: (...args: unknown[]) => Graph };
  const { compile } = builder;
  let isWatching = true;
  // The wrapper stays, because the project may wrap it in turn.
  builder.compile = function (...args) {
    const graph = compile.apply(this, args);
    if (isWatching) compiled.push(graph);
    return graph;
  };
  try {
    await work();
  } finally {
    isWatching = false;
  }
  return compiled;
}

/**
 * Checks the graphs' upgrades. `graphs` has those that could be built, and `compiled` all that the project has made.
 * Any node may call one of those that is not known to be part of a graph.
 */
export function checkAll(upgrades: Map<string, Upgrades>, graphs: Map<string, Graph>, compiled: Graph[]): void {
  const listed = new Set(
    [...graphs.values()].flatMap((graph) => withSubgraphs(graph, {})).map(([, { graph }]) => graph.nodes),
  );
  const unlisted = compiled.filter(({ nodes }) => !listed.has(nodes));
  for (const [id, declared] of upgrades) {
    const graph = graphs.get(id);
    if (graph) checkUpgrades(id, declared, graph, unlisted);
  }
}

/** Returns a graph and all of its subgraphs, each with the nodes that lead to it. */
function withSubgraphs(graph: Graph, renamed: RenamedNodes, path: Step[] = []): [Step[], Renames][] {
  const renames = new Renames(graph, path, renamed, {});
  const within = ([node, inner]: [string, Graph]): [Step[], Renames][] =>
    withSubgraphs(inner, renamed, [...path, renames.namesOf(node)]);
  return [[path, renames], ...subgraphsOf(graph).flatMap(within)];
}

function checkUpgrades(graphId: string, upgrades: Upgrades, root: Graph, unlisted: Graph[]): void {
  const entry = `cairn.upgrades.${graphId}`;
  if (upgrades.functions.length > 0 && !Array.isArray(stateKeys(root)))
    throw new LoadError(`${entry}.state: a state function needs a StateGraph whose state has keys`);
  const listed = withSubgraphs(root, upgrades.renamedNodes);
  for (const [key, name] of Object.entries(upgrades.renamedNodes)) {
    const [scope, old] = splitKey(key);
    const graphs = listed.filter(([path]) => scope.length === 0 || isAt(scope, path)).map(([, { graph }]) => graph);
    const hasNew = (graph: Graph): boolean => Object.hasOwn(graph.nodes, name);
    const isNode = listed.some(([path, renames]) =>
      Object.keys(renames.graph.nodes).some((node) => isAt(scope, [...path, renames.namesOf(node)])),
    );
    // A project may compile graphs that it never calls, so those count only if the known ones give no answer.
    const isElsewhere = scope.length === 0 ? !graphs.some(hasNew) : isNode && graphs.length === 0;
    const candidates = isElsewhere ? unlisted : graphs;
    if (candidates.some((graph) => hasNew(graph) && !Object.hasOwn(graph.nodes, old))) continue;
    if (isNode && graphs.length === 0) {
      // The node may compile its graph as it runs.
      log("warn", `node '${scope.at(-1)}' shows no subgraph, so its rename of '${old}' is not checked`);
      continue;
    }
    const names = new Set(graphs.flatMap(({ nodes }) => Object.keys(nodes)).filter((node) => !node.startsWith("__")));
    let problem = `the graph has no node '${name}'; it has: ${[...names].sort().join(", ")}`;
    if (graphs.some(hasNew)) problem = `the graph still has a node '${old}'`;
    if (graphs.length === 0) problem = `the graph has no node '${scope.join(":")}'`;
    throw new LoadError(`${entry}.renamed_nodes ("${key}": "${name}"): ${problem}`);
  }
}
