// The twin of desk.py. The threads in e2e/releases name its nodes and channels, so those must stay as they are.

import { AIMessage } from "@langchain/core/messages";
import { Annotation, MessagesAnnotation, START, StateGraph, interrupt } from "@langchain/langgraph";

import { listChannel } from "../shared.ts";

const Review = Annotation.Root({ text: Annotation(), verdict: Annotation() });
const State = Annotation.Root({ ...MessagesAnnotation.spec, log: listChannel(), verdict: Annotation() });

const said = (state) => state.messages.at(-1).text.split(" ")[0];

const review = new StateGraph(Review)
  .addNode("draft", () => ({ text: "the draft" }))
  .addNode("approve", (state) => ({ verdict: `${state.text} is ${interrupt("approve?")}` }))
  .addEdge(START, "draft")
  .addEdge("draft", "approve")
  .compile();

async function reply(state, config) {
  const word = said(state);
  if (word === "slow" && process.env.HOLD_SLOW_RUNS) await new Promise(() => {});
  await config.store.put(["replies", "js"], word, { word }, false);
  const tone = config.configurable.tone ?? "plain";
  return { messages: [new AIMessage(`${tone} reply to ${word}`)], log: [`${tone} reply`] };
}

export const graph = new StateGraph(State)
  .addNode("listen", (state) => ({ log: [`heard ${said(state)}`] }))
  .addNode("review", review)
  .addNode("reply", reply)
  .addEdge(START, "listen")
  .addConditionalEdges("listen", (state) => (said(state) === "ask" ? "review" : "reply"))
  .addEdge("review", "reply")
  .compile();
