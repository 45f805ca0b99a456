// The graphs of graphs.py, for the same tests.

import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { Annotation, Command, interrupt, MessagesAnnotation, Send, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

import { listChannel, ScriptedModel, ValueError } from "../shared";

const Log = Annotation.Root({ log: listChannel(), note: Annotation });

function chain(state, nodes, { checkpointer, context } = {}) {
  const builder = new StateGraph(state, context).addSequence(Object.entries(nodes));
  return builder.addEdge(START, Object.keys(nodes)[0]).compile({ checkpointer });
}

const logs = (name) => (_, config) => {
  config.writer({ at: name });
  return { log: [name] };
};

const asks = (question) => () => ({ log: [interrupt(question)] });

function explode(state) {
  if (state.note !== "mended") throw new ValueError("it broke");
  return { log: ["recovered"] };
}

async function waitAtGate(state) {
  writeFileSync(`${state.note}.reached`, "");
  while (!existsSync(state.note)) await sleep(20);
  return { log: ["passed"] };
}

export const steps = chain(Log, { a: logs("a"), b: logs("b"), c: logs("c") });
export const ask = chain(Log, { a: logs("a"), ask: asks("ok?"), b: logs("b") });
export const fail = chain(Log, { a: logs("a"), explode });
export const gated = chain(Log, { a: logs("a"), gate: waitAtGate });
export const ask_both = new StateGraph(Log)
  .addNode({ left: asks("left?"), right: asks("right?") })
  .addEdge(START, "left")
  .addEdge(START, "right");

const scatter = () =>
  new Command({ update: { log: ["scatter"] }, goto: [0, 1].map((note) => new Send("ask", { note })) });

export const fan_out = new StateGraph(Log)
  .addNode("scatter", scatter, { ends: ["ask"] })
  .addNode("ask", (state) => ({ log: [interrupt(state.note)] }))
  .addEdge(START, "scatter");

// Subgraphs

/** Calls a subgraph with a log of its own, and adds that as one entry. */
function calling(subgraph) {
  const child = async () => ({ log: [(await subgraph.invoke({ log: ["in"] })).log] });
  return new StateGraph(Log).addNode("child", child, { subgraphs: [subgraph] }).addEdge(START, "child");
}

const around = (middle) => chain(Log, { first: logs("first"), middle: chain(Log, middle), last: logs("last") });

export const nested = around({ enter: logs("enter"), inner: steps });
export const nested_ask = around({ inner: ask });
export const shallow_ask = chain(Log, { first: logs("first"), inner: ask });
export const nested_fail = chain(Log, { inner: fail });
export const remembering = calling(chain(Log, { a: logs("a") }, { checkpointer: true }));
export const remembering_ask = calling(chain(Log, { ask: asks("ok?") }, { checkpointer: true }));
export const unsaved = calling(chain(Log, { a: logs("a") }, { checkpointer: false }));
export const forgetting = calling(chain(Log, { a: logs("a") }));

// Messages

async function speak({ messages }) {
  const model = new ScriptedModel(() => new AIMessage({ content: "one two three", id: `ai-${messages.length}` }));
  return { messages: [await model.invoke("")] };
}

const double = tool(({ number }) => 2 * number, { name: "double", schema: z.object({ number: z.number() }) });
const call = () => ({
  messages: [new AIMessage({ content: "", tool_calls: [{ id: "call-1", name: "double", args: { number: 21 } }] })],
});

function mutate({ messages }) {
  messages[0].content = "mutated";
  return { messages: [new AIMessage("done")] };
}

export const chat = chain(MessagesAnnotation, { speak });
export const nested_chat = chain(MessagesAnnotation, { inner: chat });
export const tools = chain(MessagesAnnotation, { call, tools: new ToolNode([double]) });
export const mutating = chain(MessagesAnnotation, { speak, mutate });

const subagent = chain(MessagesAnnotation, {
  speak,
  confirm: () => ({ messages: [new AIMessage(interrupt("go on?"))] }),
});

async function delegate() {
  const { messages } = await subagent.invoke({ messages: ["private brief"] });
  return { messages: [new AIMessage(messages.at(-1).content)] };
}

export const delegating = new StateGraph(MessagesAnnotation)
  .addNode("delegate", delegate, { subgraphs: [subagent] })
  .addEdge(START, "delegate");

// Settings

const Settings = z.object({ model: z.string().default("small"), credential: z.string().default("") });

function report(_, { context: given, configurable, tags, metadata, serverInfo }) {
  const context = Settings.parse(given);
  const plain = Object.entries(configurable).filter(
    ([key, value]) => typeof value !== "object" && key !== "credential",
  );
  return {
    note: {
      model: context.model,
      credential_length: context.credential.length,
      configurable: JSON.parse(JSON.stringify(Object.fromEntries(plain))),
      tags,
      metadata: Object.fromEntries(
        ["team", "origin", "topic", "run_attempt"].map((key) => [key, metadata[key] ?? null]),
      ),
      server_info: [serverInfo.graphId, serverInfo.assistantId],
    },
  };
}

export const settings = chain(Log, { report }, { context: Settings });
export const nested_settings = chain(Log, { inner: settings }, { context: Settings });

function route(_, { context, configurable }) {
  if (context.model !== configurable.model) throw new ValueError("the context does not mirror the config");
  return configurable.model;
}

export const routed = new StateGraph(Log)
  .addNode({ a: logs("a"), big: logs("big") })
  .addEdge(START, "a")
  .addConditionalEdges("a", route);
