// Graphs for the thread protocol. graphs.py has the same ones.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { env } from "node:process";
import { setImmediate, setTimeout } from "node:timers/promises";

import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { Command, CompiledStateGraph, interrupt, MessagesAnnotation, START, StateGraph, StreamChannel } from "@langchain/langgraph";
import { createAgent, tool } from "langchain";
import { z } from "zod";

async function* script(last) {
  if (last.type === "human" && last.text.startsWith("call ")) {
    const [, name, ...words] = last.text.split(" ");
    const args = JSON.stringify({ text: words.join(" "), ...(name === "task" && { subagent_type: "helper" }) });
    yield { content: "", tool_call_chunks: [{ name, id: `call_${randomUUID()}`, args: args.slice(0, 5), index: 0 }] };
    yield { content: "", tool_call_chunks: [{ args: args.slice(5), index: 0 }] };
    return;
  }
  for (const word of `${last.type === "tool" ? "Result" : "Echo"}: ${last.text}`.match(/\S+\s*/g)) {
    while (word.startsWith("gate-") && !existsSync(join(env.GATES, word.trim()))) await setTimeout(20);
    if (word.trim() === "boom") throw new Error("the model broke");
    yield { content: word };
    await setImmediate();
  }
}

class Model extends BaseChatModel {
  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  _generate() {
    throw new Error("the model only streams");
  }

  async *_streamResponseChunks(messages, _, runManager) {
    for await (const fields of script(messages.at(-1))) {
      const chunk = new ChatGenerationChunk({ text: fields.content, message: new AIMessageChunk(fields) });
      yield chunk;
      await runManager?.handleLLMNewToken(chunk.text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

const model = new Model({});
const helper = createAgent({ model, name: "helper" });

const actions = {
  shout: (text) => text.toUpperCase(),
  refund: (text) => `${interrupt({ action_requests: [{ name: "refund", args: { text } }] }).decisions[0].type} ${text}`,
  delegate: async (text) => (await helper.invoke({ messages: [["human", text]] })).messages.at(-1).text,
  task: (text) => actions.delegate(text).catch(() => "no answer"),
};
const schema = z.object({ text: z.string() });
const tools = Object.entries(actions).map(([name, act]) => tool(({ text }) => act(text), { name, description: name, schema }));

export const agent = createAgent({ model, tools });

function chain(nodes, options) {
  return new StateGraph(MessagesAnnotation).addSequence(nodes).addEdge(START, Object.keys(nodes)[0]).compile(options);
}

function sideBySide(nodes) {
  const builder = new StateGraph(MessagesAnnotation);
  for (const [name, node] of Object.entries(nodes)) builder.addNode(name, node).addEdge(START, name);
  return builder.compile();
}

const speak = async (state) => ({ messages: [await model.invoke(state.messages)] });
const saying = (text) => () => speak({ messages: text });

function asking(...questions) {
  return () => ({ messages: [new AIMessage(questions.map((question) => `${question}=${interrupt(question)}`).join(" "))] });
}

function report(_, { writer }) {
  writer({ done: 1 });
  writer({ name: "progress", payload: 50 });
  return { messages: [new AIMessage("reported")] };
}

async function spin(state) {
  const endless = new StateGraph(MessagesAnnotation).addNode("again", () => ({})).addEdge(START, "again");
  await endless.addEdge("again", "again").compile().invoke(state, { recursionLimit: 2 }).catch(() => {});
  return {};
}

function handing(node) {
  return () => new Command({ graph: Command.PARENT, goto: node, update: { messages: [new AIMessage(`to ${node}`)] } });
}

function steps() {
  const channel = StreamChannel.remote("steps");
  return {
    init: () => ({ steps: channel }),
    process({ method, params }) {
      if (method === "updates") channel.push({ after: params.node });
      return true;
    },
  };
}

export const nested = chain({ inner: chain({ speak }), last: saying("bye") });
export const nested_ask = chain({ inner: chain({ ask: asking("sure") }), last: saying("bye") });
export const twice = chain({ ask: asking("first", "second") });
export const both = sideBySide({ left: asking("left"), right: asking("right") });
export const chorus = sideBySide({ left: saying("a b c d e"), right: saying("1 2 3 4 5") });
export const custom = chain({ report }, { transformers: [steps] });
export const spinning = chain({ spin });
export const hands_over = chain({ inner: chain({ up: handing("out") }), out: handing("billing") });
export const stepwise = chain({ speak, last: saying("bye") }, { interruptBefore: ["last"] });

class WithoutEventStream extends CompiledStateGraph {
  streamEvents() {
    throw new Error("this release has no streamEvents");
  }
}

export const custom_reduced = Object.setPrototypeOf(chain({ report }, { transformers: [steps] }), WithoutEventStream.prototype);
