import { existsSync } from "node:fs";

import { AIMessage } from "@langchain/core/messages";
import * as library from "@langchain/langgraph";
import {
  Annotation,
  entrypoint,
  getPreviousState,
  interrupt,
  MemorySaver,
  MessagesValue,
  START,
  StateGraph,
  StateSchema,
  task,
} from "@langchain/langgraph";
import { Client } from "@langchain/langgraph-sdk";
import { z } from "zod";

import { ScriptedModel } from "../shared";
import { giving, single } from "./lib/single";

const client = new Client();
const AsyncFunction = (async () => {}).constructor as FunctionConstructor;

/** Evaluates the expression in its input. */
export const script = single(async ({ code, result }, config) => {
  const names = { ...library, client, config, store: config.store, previous: result };
  return { result: await AsyncFunction(...Object.keys(names), `return ${code}`)(...Object.values(names)) };
});

export default giving("default").compile({ name: "Named" });
export const builder = giving("builder");
export const promised = Promise.resolve(giving("promised"));
export const ownCheckpointer = giving("own_checkpointer").compile({ checkpointer: new MemorySaver() });

const model = new ScriptedModel(() => new AIMessage("word ".repeat(50).trim()));
export const talkative = single(async () => ({ result: (await model.invoke("")).text }));

const accesses = new Set();

export async function factory(config, { accessContext, executionRuntime }) {
  accesses.add(accessContext);
  return giving({
    model: config.configurable.model,
    context: executionRuntime?.context,
    accesses: [...accesses].sort(),
  });
}

const inner = new StateGraph(z.object({ count: z.number() }))
  .addSequence({ add: ({ count }) => ({ count: count + 1 }), rest: () => ({}) })
  .addEdge(START, "add");

export const typed = new StateGraph({
  state: z.object({ count: z.number(), hidden: z.string().optional() }),
  input: z.object({ count: z.number() }),
  context: z.object({ model: z.enum(["small", "big"]).default("small") }),
})
  .addNode("inner", inner.compile())
  .addEdge(START, "inner");

export const standard = new StateGraph(new StateSchema({ messages: MessagesValue, topic: z.string() }))
  .addNode("only", () => ({}))
  .addEdge(START, "only");

let doubled = 0;
const double = task("double", (number: number) => [2 * number, ++doubled]);

export const flow = entrypoint("flow", async ({ number }) => {
  const [twice, calls] = await double(number);
  return { twice, calls, answer: interrupt("ok?"), before: getPreviousState()?.twice ?? null };
});

/** Its second node has another name while the file `renamed` exists. */
export function changing({ configurable }) {
  const name = existsSync(configurable.renamed) ? "new" : "old";
  const graph = new StateGraph(Annotation.Root({ result: Annotation })).addSequence({
    first: () => ({}),
    [name]: () => ({ result: interrupt("ok?") }),
  });
  return graph.addEdge(START, "first");
}
