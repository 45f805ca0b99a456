// The graphs of graphs.py, for the same tests.

import { createHash } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  DeltaChannel,
  END,
  MessagesAnnotation,
  messagesDeltaReducer,
  START,
  StateGraph,
} from "@langchain/langgraph";

const Chat = Annotation.Root({ ...MessagesAnnotation.spec, steps: Annotation() });
const DeltaChat = Annotation.Root({
  messages: () => new DeltaChannel(messagesDeltaReducer, { snapshotFrequency: 25 }),
  steps: Annotation(),
});

function answer({ messages, steps }) {
  const id = String(messages.length);
  const content = createHash("shake256", { outputLength: 600 }).update(id).digest("hex");
  return { messages: [new AIMessage({ content, id })], steps: steps - 1 };
}

const chatOver = (schema) =>
  new StateGraph(schema)
    .addNode("answer", answer)
    .addEdge(START, "answer")
    .addConditionalEdges("answer", ({ steps }) => (steps > 0 ? "answer" : END));

export const chat = chatOver(Chat);
export const delta_chat = chatOver(DeltaChat);
export const nested_chat = new StateGraph(Chat)
  .addNode("inner", chatOver(Chat).compile({ checkpointer: true }))
  .addEdge(START, "inner");

const Talk = Annotation.Root({ folder: Annotation(), megabytes: Annotation() });

async function until(path, signal) {
  while (!existsSync(path)) await sleep(20, undefined, { signal });
}

async function quiet({ folder }, { signal }) {
  await until(`${folder}/go`, signal);
  return {};
}

async function talk({ folder, megabytes }, { writer, signal }) {
  writeFileSync(`${folder}/started`, "");
  try {
    await until(`${folder}/go`, signal);
    for (let number = 0; number < megabytes * 10; number++) {
      writer([number, "x".repeat(100_000)]);
      await sleep(2, undefined, { signal });
    }
    writeFileSync(`${folder}/talked`, "");
    await until(`${folder}/finish`, signal);
  } catch (error) {
    writeFileSync(`${folder}/cancelled`, "");
    throw error;
  }
  return {};
}

export const talker = new StateGraph(Talk).addNode("talk", talk).addEdge(START, "talk");
for (let number = 0; number < 20; number++) talker.addNode(`quiet_${number}`, quiet).addEdge(START, `quiet_${number}`);
