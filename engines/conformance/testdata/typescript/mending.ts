// A graph in two versions. ../python/mending.py has the same one, and says what it does.

import * as library from "@langchain/langgraph";
import { Annotation, getConfig, interrupt, Send, START, StateGraph } from "@langchain/langgraph";
import { Topic } from "@langchain/langgraph/channels";
import { withLangGraph } from "@langchain/langgraph/zod";
import { z } from "zod";

const reduced = (reducer) => Annotation({ reducer, default: () => [] });

function parts(add) {
  const { DeltaChannel } = library;
  return DeltaChannel ? new DeltaChannel((total, added) => added.reduce(add, total)) : reduced(add);
}

const list = () =>
  withLangGraph(z.array(z.string()), { reducer: { fn: (old, added) => [...old, ...added] }, default: () => [] });

// Only a Zod schema can require a key or refuse a value, and only an Annotation can have any channel.
const schema = (changes: string[]) =>
  changes.includes("region") || changes.includes("count") ? validating(changes) : annotated(changes);

const validating = (changes: string[]) =>
  z.object({
    log: list(),
    remarks: list(),
    amount: z.number().optional(),
    count: (changes.includes("count") ? z.number() : z.string()).optional(),
    ...Object.fromEntries(["note", "tags", "parts"].map((key) => [key, z.any()])),
    ...(changes.includes("region") && { region: z.string() }),
  });

const annotated = (changes: string[]) =>
  Annotation.Root({
    log: reduced((log, added) => [...log, ...added]),
    remarks: reduced((remarks, added) => [...remarks, ...added]),
    amount: Annotation(),
    count: Annotation(),
    note: reduced(changes.includes("note") ? (old, added) => [...old, ...added.keys()] : (_, added) => added),
    tags: changes.includes("tags") ? new Topic({ accumulate: true }) : Annotation(),
    parts: parts(changes.includes("parts") ? (total, part) => [...total, ...part] : (total, part) => [...total, part]),
  });

const ask = (state) => ({
  log: [`${interrupt("first?")} ${interrupt("second?")} ${state.region ?? "-"} ${state.count}`],
});

function side() {
  getConfig().writer?.("side");
  return { log: ["side"], note: "aside", parts: 2 };
}

export function graph({ configurable: settings }) {
  const builder = new StateGraph(schema(settings.changes ?? []))
    .addNode({ ask, side, end: () => ({ log: ["end"] }) })
    .addEdge(START, "ask")
    .addEdge(START, "side")
    .addEdge(["ask", "side"], "end");
  if (!settings.nested) return builder;
  return new StateGraph(schema(settings.changes ?? [])).addNode("inner", builder.compile()).addEdge(START, "inner");
}

export const addRemark = (state) => ({ ...state, remarks: [...(state.remarks ?? []), "upgraded"] });

export function routed({ configurable: settings }) {
  const changes = settings.changes ?? [];
  function choose(state) {
    const amount = changes.includes("count") ? state.count : state.amount;
    if (settings.sends) return [new Send("pay", { sum: amount })];
    return amount > 100 ? "boss" : "clerk";
  }
  const asking = (name: string, key: string) => (given) => ({ log: [`${interrupt(`${name}?`)} ${given[key]}`] });
  return new StateGraph(schema(changes))
    .addNode({ plan: () => ({}), pay: asking("pay", "sum") })
    .addNode({ clerk: asking("clerk", "amount"), boss: asking("boss", "amount") })
    .addEdge(START, "plan")
    .addConditionalEdges("plan", choose);
}
