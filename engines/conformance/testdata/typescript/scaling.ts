// Graphs whose state function keeps a key and changes its unit. ../python/scaling.py has the same ones.

import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { z } from "zod";

import { askTwice, line, Log, say } from "./renames.ts";

const Amount = Annotation.Root({ ...Log.spec, amount: Annotation<number> });
const Part = Annotation.Root({ amount: Annotation<number>, own: Annotation<string> });
type State = typeof Amount.State;

export const scale = (state: State) => ({ ...state, amount: state.amount * 100 });
export const addOne = (state: State) => ({ ...state, amount: state.amount + 1 });

const ask = () => {
  askTwice(0)();
  return {};
};
const asking = (state: object, options = {}) => line({ before: () => ({}), ask }, state, options);

function calling(inner: ReturnType<typeof asking>, listed: boolean) {
  const call = async ({ amount, log }: State) => {
    const given = { amount: amount + Number(log.includes("fee")) };
    return { amount: ((await inner.invoke(given as object)) as State).amount };
  };
  return new StateGraph(Amount).addNode("call", call, listed ? { subgraphs: [inner] } : {}).addEdge(START, "call");
}

export const recalled = line({ inner: asking(Amount, { checkpointer: true }) }, Amount);
export const part = line({ inner: asking(Part) }, Amount);
export const unlisted = calling(asking(Amount), false);
export const listedPart = calling(asking(Part), true);
export const unlistedPart = calling(asking(Part), false);

const beside = (state: object, write: (state: typeof Log.State) => object) =>
  new StateGraph(state as typeof Log)
    .addNode("ask", askTwice(0))
    .addNode("side", write)
    .addEdge(START, "ask")
    .addEdge(START, "side");

const Scored = Annotation.Root({
  ...Amount.spec,
  points: Annotation<number>,
  text: Annotation<string>({ reducer: (text, added) => text + added, default: () => "" }),
});

export const scored1 = beside(Amount, say("side", 1));
export const scored2 = beside(Scored, ({ log }) => ({ points: 51, ...(log.includes("write") && { text: "two" }) }));

export const keepText = (state: typeof Scored.State) => ({ ...state, log: [state.text, String(state.points)] });

// The library lets a node run without a required key. A date comes back from a checkpoint as a string.
const Typed = z.object({ amount: z.number(), when: z.date().optional() });

const typed = (state: object) => line({ before: () => ({ when: new Date(0) }), ask }, state);

export const [typed1, typed2] = [typed(Typed), typed(Typed.extend({ region: z.string() }))];
