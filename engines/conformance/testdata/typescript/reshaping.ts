// Versions of graphs whose state changes its shape. ../python/reshaping.py has the same ones, and says what each does.

import * as library from "@langchain/langgraph";
import { Annotation, START, StateGraph } from "@langchain/langgraph";

import { askTwice, line, Log, say } from "./renames.ts";

const Euros = Annotation.Root({ ...Log.spec, euros: Annotation<unknown>, payer: Annotation<string> });
const Cents = Annotation.Root({ ...Log.spec, cents: Annotation<number>, customer: Annotation<string> });

export function toCents({ log, euros, payer = "nobody" }: typeof Euros.State) {
  if (euros === "nothing") return undefined;
  if (typeof euros !== "number") throw new TypeError("euros is no number");
  return { log: [...log.map((entry) => entry.toUpperCase()), "cents"], cents: euros * 100, customer: payer };
}

export async function addFee(state: typeof Cents.State) {
  return { ...state, log: [...state.log, "fee"], cents: state.cents + 1 };
}

const order = (version: number, state: object, ask: string, nameKey: string) =>
  new StateGraph(state as typeof Log)
    .addNode(ask, askTwice(version))
    .addNode("then", say("then", version))
    .addNode("side", () => ({ log: [`side ${version}`], [nameKey]: "Ada" }))
    .addEdge(START, ask)
    .addEdge(START, "side")
    .addEdge(ask, "then");

export const order1 = order(1, Euros, "approve", "payer");
export const order2 = order(2, Cents, "review", "customer");
export const order3 = order(3, Cents, "review", "customer");

export const shared1 = line({ inner: line({ ask: askTwice(1) }, Euros) }, Euros);
export const shared2 = line({ inner: line({ ask: askTwice(2) }, Cents) }, Cents);

export const partly1 = line({ inner: line({ ask: askTwice(1) }) }, Euros);
export const partly2 = line({ inner: line({ ask: askTwice(2) }) }, Cents);
export const diverged1 = line({ inner: line({ before: say("before", 1), ask: askTwice(1) }) }, Euros);
export const diverged2 = line({ inner: line({ before: say("before", 2), ask: askTwice(2) }) }, Cents);

// The oldest libraries have no DeltaChannel.
const extend = (log: string[], writes: string[][]) => [...log, ...writes.flat()];
const log = library.DeltaChannel ? new library.DeltaChannel(extend) : Log.spec.log;

export const delta1 = order(1, Annotation.Root({ ...Euros.spec, log }), "approve", "payer");
export const delta2 = order(2, Annotation.Root({ ...Cents.spec, log }), "review", "customer");
