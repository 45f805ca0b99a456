// An assistant that keeps notes in the server's Store. A person approves before it forgets them.

import { type BaseStore, getStore } from "@langchain/langgraph";
import { createAgent, humanInTheLoopMiddleware, tool } from "langchain";
import { z } from "zod";

import { ScriptedModel } from "./scripted_model.js";

const NOTES = ["notes"];

/** There is no store or checkpointer in this file: the server attaches its own. */
function store(): BaseStore {
  const attached = getStore();
  if (attached === undefined) throw new Error("this agent needs a store");
  return attached;
}

const remember = tool(
  async ({ note }) => {
    // The note is its own key, so a step that is retried stores it once.
    await store().put(NOTES, note, { note });
    return `Noted: ${note}`;
  },
  { name: "remember", description: "Keep a note for later conversations.", schema: z.object({ note: z.string() }) },
);

const recall = tool(
  async () => {
    const notes = await store().search(NOTES, { limit: 100 });
    return notes.map((item) => item.key).join("; ") || "There are no notes.";
  },
  { name: "recall", description: "List the notes.", schema: z.object({}) },
);

const forget = tool(
  async () => {
    const notes = await store().search(NOTES, { limit: 100 });
    await Promise.all(notes.map((item) => store().delete(NOTES, item.key)));
    return `Notes forgotten: ${notes.length}.`;
  },
  { name: "forget", description: "Delete the notes.", schema: z.object({}) },
);

function chooseModel(): string | ScriptedModel {
  if (process.env.ANTHROPIC_API_KEY) return "anthropic:claude-sonnet-5-5";
  if (process.env.OPENAI_API_KEY) return "openai:gpt-5.5";
  return new ScriptedModel({});
}

export const agent = createAgent({
  model: chooseModel(),
  tools: [remember, recall, forget],
  systemPrompt: "You keep the user's notes. Use your tools, and answer in a sentence or two.",
  middleware: [humanInTheLoopMiddleware({ interruptOn: { forget: { allowedDecisions: ["approve", "reject"] } } })],
});
