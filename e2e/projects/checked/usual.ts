// The graphs of usual.py, without the deep agent.
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  DeltaChannel,
  entrypoint,
  getPreviousState,
  interrupt,
  MessagesAnnotation,
  MessagesValue,
  MessagesZodState,
  ReducedValue,
  START,
  StateGraph,
  StateSchema,
  task,
  UntrackedValue,
  UntrackedValueChannel,
} from "@langchain/langgraph";
import { EphemeralValue, Topic } from "@langchain/langgraph/channels";
import * as langchain from "langchain";
import { z } from "zod";

class Scripted extends BaseChatModel {
  constructor(readonly calls) {
    super({});
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const since = messages.slice(messages.findLastIndex(({ type }) => type === "human"));
    const left = this.calls.slice(since.filter(({ type }) => type === "ai").length);
    const calls = left.slice(0, 1).map(([name, args]) => ({ id: `call${messages.length}`, name, args }));
    return { generations: [{ text: "done", message: new AIMessage({ content: "done", tool_calls: calls }) }] };
  }
}

const refund = langchain.tool(() => `refunded: ${interrupt("Sure?")}`, {
  name: "refund",
  description: "Pays back.",
  schema: z.object({}),
});

const verdict = langchain.toolStrategy(z.object({ paid: z.boolean() }));

export const agent = langchain.createAgent({
  model: new Scripted([
    ["write_todos", { todos: [{ content: "Refund", status: "pending" }] }],
    ["refund", {}],
    [verdict[0].name, { paid: true }],
  ]),
  tools: [refund],
  responseFormat: verdict,
  middleware: [
    langchain.todoListMiddleware(),
    langchain.modelCallLimitMiddleware({ runLimit: 50 }),
    langchain.toolCallLimitMiddleware({ runLimit: 50 }),
    langchain.summarizationMiddleware({ model: new Scripted([]), trigger: { messages: 500 } }),
    langchain.humanInTheLoopMiddleware({ interruptOn: { refund: true } }),
  ],
});

const question = task("question", async (text) => interrupt(text));

export const functional = entrypoint("functional", async () => {
  const answers = [await question("One?"), interrupt("Two?"), await question("Three?")];
  return entrypoint.final({ value: answers, save: [...(getPreviousState() ?? []), ...answers] });
});

const asking = (state, update) =>
  new StateGraph(state)
    .addNode({ first: () => update, side: () => update, ask: () => void interrupt("Go on?") })
    .addNode("last", () => update, { defer: true })
    .addEdge(START, "first")
    .addEdge("first", "ask")
    .addEdge("first", "side")
    .addEdge(["ask", "side"], "last")
    .compile();

const Channels = Annotation.Root({
  ...MessagesAnnotation.spec,
  delta: new DeltaChannel((old, writes) => [...old, ...writes.flat()], { snapshotFrequency: 2 }),
  untracked: new UntrackedValueChannel(),
  ephemeral: new EphemeralValue(),
  topic: new Topic(),
});

const Typed = new StateSchema({
  messages: MessagesValue,
  when: z.date().optional(),
  untracked: new UntrackedValue(z.string()),
  log: new ReducedValue(z.array(z.string()).default([]), {
    inputSchema: z.string(),
    reducer: (log, added) => [...log, added],
  }),
});

const said = { messages: [new AIMessage("said")] };
export const chat = asking(MessagesAnnotation, said);
export const channels = asking(Channels, { delta: [1], untracked: "u", ephemeral: "e", topic: "t" });
export const typed = asking(Typed, { ...said, when: new Date(), untracked: "u", log: "x" });
export const record = asking(MessagesZodState, said);
export const nested = new StateGraph(MessagesAnnotation)
  .addNode("agent", agent.graph)
  .addEdge(START, "agent")
  .compile();
