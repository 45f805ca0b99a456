// The twin of planned.py.
import { appendFileSync } from "node:fs";

import { interrupt, ReducedValue, Send, StateGraph, StateSchema } from "@langchain/langgraph";
import { z } from "zod";

const VALUES = { string: "seven", number: 7 };
const done = new ReducedValue(
  z.record(z.string(), z.array(z.string())).default(() => ({})),
  { reducer: (old, added) => ({ ...old, ...added }) },
);

const work = (node, keys) => (state, config) => {
  // The library does not validate what is stored, so this stands for code that relies on the types.
  for (const [key, kind] of Object.entries(keys))
    if (state[key] !== undefined && typeof state[key] !== kind) throw new TypeError(`${key} is no ${kind}`);
  const role = node.role + (node.copies ? state.copy : "");
  const answers = Array.from({ length: node.asks }, (_, number) => interrupt(`${role}?${number}`));
  appendFileSync(process.env.EFFECTS, `${config.configurable.thread_id} ${role}\n`);
  return { done: { [role]: answers }, ...Object.fromEntries(node.writes.map((key) => [key, VALUES[keys[key]]])) };
};

export function build(plan) {
  const fields = Object.fromEntries(Object.entries(plan.keys).map(([key, kind]) => [key, z[kind]().optional()]));
  const compiled = (graph) => {
    const builder = new StateGraph(new StateSchema(graph.narrow ? { done } : { done, ...fields }));
    for (const node of graph.nodes)
      builder.addNode(node.name, node.graph ? compiled(node.graph) : work(node, plan.keys), { defer: node.defer });
    for (const [source, target] of graph.edges) builder.addEdge(source, target);
    for (const [source, targets] of Object.entries(graph.sends)) {
      const sends = targets.map(([target, copy]) => new Send(target, { copy }));
      builder.addConditionalEdges(
        source,
        () => sends,
        sends.map(({ node }) => node),
      );
    }
    return builder.compile();
  };
  return compiled(plan.graph);
}

export const upgradeFor = (plan) => (values) => {
  const held = Object.keys(values)
    .map((key) => plan.moved[key] ?? key)
    .filter((key) => key in plan.keys);
  return { done: values.done ?? {}, ...Object.fromEntries(held.map((key) => [key, VALUES[plan.keys[key]]])) };
};
