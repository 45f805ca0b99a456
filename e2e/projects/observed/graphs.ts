import { setTimeout } from "node:timers/promises";

import { SimpleChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { z } from "zod";

const State = Annotation.Root({ name: Annotation });

export const talk = new StateGraph(State)
  .addNode("in_pieces", async ({ name }) => {
    process.stdout.write("hello ");
    await setTimeout(55);
    process.stdout.write(`${name}\n`);
    console.warn("shop: careful %s", name);
  })
  .addNode("at_once", ({ name }) => {
    process.stderr.write(`stderr ${name}\n`);
    process.stdout.write(Buffer.from("raw bytes\n"));
    process.stdout.write(`unfinished ${name}`);
  })
  .addEdge(START, "in_pieces")
  .addEdge("in_pieces", "at_once");

class GenericFakeChatModel extends SimpleChatModel {
  _llmType() {
    return "fake";
  }

  async _call() {
    return "hi";
  }

  async _generate() {
    const usage_metadata = { input_tokens: 3, output_tokens: 5, total_tokens: 8 };
    return { generations: [{ text: "hi", message: new AIMessage({ content: "hi", usage_metadata }) }] };
  }
}

const lookUp = tool(({ word }) => word, { name: "look_up", schema: z.object({ word: z.string() }) });

const inner = new StateGraph(State)
  .addNode("work", async ({ name }) => {
    await new GenericFakeChatModel({}).invoke(name);
    await lookUp.invoke({ word: name });
  })
  .addEdge(START, "work");

export const nested = new StateGraph(State).addNode("outer", inner.compile()).addEdge(START, "outer");

class KeyError extends Error {
  name = "KeyError";
}

export const end = new StateGraph(State)
  .addNode("last", ({ name }) => {
    if (name === "ask") interrupt("ok?");
    if (name === "crash") process.kill(process.pid, "SIGKILL");
    throw new KeyError(name);
  })
  .addEdge(START, "last");
