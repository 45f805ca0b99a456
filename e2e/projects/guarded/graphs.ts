// The twin of graphs.py.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { Annotation, END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

const TEXT = ["cannot reach postgres://app:", "hunter2", "@db.internal/", "orders"].join("");

class DriverError extends Error {}

const errorOf = (name) => new { own: DriverError, value: Error }[name](TEXT);

function checked(current, update) {
  if (update) throw errorOf(update);
  return current;
}

const State = Annotation.Root({
  notes: Annotation({ reducer: (a, b) => a.concat(b), default: () => [] }),
  refuse: Annotation({ reducer: checked, default: () => null }),
  do: Annotation(),
  args: Annotation(),
  result: Annotation(),
});

const lookUp = tool(
  ({ kind }) => {
    throw errorOf(kind);
  },
  { name: "look_up", description: "Fails.", schema: z.object({ kind: z.string() }) },
);

const tools = new StateGraph(MessagesAnnotation)
  .addNode("tools", new ToolNode([lookUp], { handleToolErrors: false }))
  .addEdge(START, "tools")
  .compile();

async function act({ do: what, args }, config) {
  if (what === "settings") return { result: [config.configurable[args] ?? null, config.context?.[args] ?? null] };
  if (what === "wait") {
    config.writer("waiting");
    while (!existsSync(`${process.env.GATES}/${args}`)) await sleep(20);
    return { notes: ["after the gate"] };
  }
  if (what === "raise") throw errorOf(args);
  if (what === "tool") {
    const call = { id: "1", name: "look_up", args: { kind: args } };
    await tools.invoke({ messages: [new AIMessage({ content: "", tool_calls: [call] })] });
  }
  return {};
}

export const graph = new StateGraph(State)
  .addNode("act", act)
  .addNode("aside", () => ({}))
  .addEdge(START, "act")
  .addConditionalEdges("act", (_, config) => config.configurable.then_go ?? END, ["aside", END]);
