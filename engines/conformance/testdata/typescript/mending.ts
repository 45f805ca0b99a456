// A graph in two versions. ../python/mending.py has the same one, and says what it does.

import * as library from "@langchain/langgraph";
import { Annotation, getConfig, interrupt, START, StateGraph } from "@langchain/langgraph";
import { Topic } from "@langchain/langgraph/channels";

const reduced = (reducer) => Annotation({ reducer, default: () => [] });

function parts(add) {
  const { DeltaChannel } = library;
  return DeltaChannel ? new DeltaChannel((total, added) => added.reduce(add, total)) : reduced(add);
}

const schema = (changes: string[]) =>
  Annotation.Root({
    log: reduced((log, added) => [...log, ...added]),
    count: Annotation(),
    note: reduced(changes.includes("note") ? (old, added) => [...old, ...added.keys()] : (_, added) => added),
    tags: changes.includes("tags") ? new Topic({ accumulate: true }) : Annotation(),
    parts: parts(changes.includes("parts") ? (total, part) => [...total, ...part] : (total, part) => [...total, part]),
    ...(changes.includes("region") && { region: Annotation<string>() }),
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
