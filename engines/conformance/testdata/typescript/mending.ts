// A graph in two versions. ../python/mending.py has the same one, and says what it does.

import * as library from "@langchain/langgraph";
import { Annotation, getConfig, interrupt, START, StateGraph } from "@langchain/langgraph";
import { Topic } from "@langchain/langgraph/channels";

const reduced = (reducer: (old: any, added: any) => any) => Annotation<any>({ reducer, default: () => [] });

function parts(add: (total: any, part: any) => any) {
  const { DeltaChannel } = library as any;
  return DeltaChannel ? new DeltaChannel((total: any, added: any[]) => added.reduce(add, total)) : reduced(add);
}

const schema = (changes: string[]) =>
  Annotation.Root({
    log: reduced((log, added) => [...log, ...added]),
    count: Annotation<any>(),
    note: reduced(changes.includes("note") ? (old, added) => [...old, ...added.keys()] : (_, added) => added),
    tags: changes.includes("tags") ? new Topic({ accumulate: true }) : Annotation<any>(),
    parts: parts(changes.includes("parts") ? (total, part) => [...total, ...part] : (total, part) => [...total, part]),
    ...(changes.includes("region") && { region: Annotation<string>() }),
  } as any);

const ask = (state: any) => ({
  log: [`${interrupt("first?")} ${interrupt("second?")} ${state.region ?? "-"} ${state.count}`],
});

function side() {
  getConfig().writer?.("side");
  return { log: ["side"], note: "aside", parts: 2 };
}

export function graph({ configurable: settings }: any) {
  const builder = new StateGraph(schema(settings.changes ?? []))
    .addNode({ ask, side, end: () => ({ log: ["end"] }) })
    .addEdge(START, "ask")
    .addEdge(START, "side")
    .addEdge(["ask", "side"], "end");
  if (!settings.nested) return builder;
  return new StateGraph(schema(settings.changes ?? [])).addNode("inner", builder.compile()).addEdge(START, "inner");
}
