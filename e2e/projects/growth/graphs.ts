// The chats of graphs.py, for the same tests.

import { createHash } from "node:crypto";

import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  DeltaChannel,
  MessagesAnnotation,
  messagesDeltaReducer,
  START,
  StateGraph,
} from "@langchain/langgraph";
import { createAgent, tool } from "langchain";
import { z } from "zod";

import { ScriptedModel } from "../shared";

const noise = (seed) => createHash("shake256", { outputLength: 300 }).update(String(seed)).digest("hex");

const lookup = tool(({ query }) => noise(query), { name: "lookup", schema: z.object({ query: z.string() }) });

/** Answers a user with three parallel tool calls, and their results with text. */
function script(messages) {
  const calls = [0, 1, 2]
    .map((n) => `call-${messages.length}-${n}`)
    .map((id) => ({ id, name: "lookup", args: { query: id } }));
  return new AIMessage(messages.at(-1).type === "human" ? { content: "", tool_calls: calls } : noise(messages.length));
}

export const agent = createAgent({ model: new ScriptedModel(script), tools: [lookup] });
export const agent_as_subgraph = new StateGraph(MessagesAnnotation)
  .addNode("agent", agent.graph)
  .addEdge(START, "agent");

const DeltaState = Annotation.Root({
  messages: () => new DeltaChannel(messagesDeltaReducer, { snapshotFrequency: 25 }),
});

export const delta_chat = new StateGraph(DeltaState)
  .addNode("answer", ({ messages }) => ({ messages: [new AIMessage(noise(messages.length))] }))
  .addEdge(START, "answer");
