// The graphs that the conformance suite runs. ../python/graphs.py has the same ones, and says what each does.

import { AIMessage } from "@langchain/core/messages";
import { FakeListChatModel } from "@langchain/core/utils/testing";
import {
  Annotation,
  type BaseCheckpointSaver,
  interrupt,
  type LangGraphRunnableConfig,
  MessagesAnnotation,
  START,
  StateGraph,
} from "@langchain/langgraph";

const Log = Annotation.Root({
  log: Annotation<string[]>({ reducer: (log, added) => [...log, ...added], default: () => [] }),
});

class Boom extends Error {
  override name = "Boom";
}

async function second(_: unknown, { configurable, signal, writer }: LangGraphRunnableConfig) {
  writer?.("working");
  switch (configurable?.act) {
    case "fail":
      throw new Boom("it broke");
    case "hang":
      return new Promise<never>((_, reject) => signal?.addEventListener("abort", () => reject(signal.reason)));
    case "ask":
      return { log: [interrupt("go on?")] };
    default:
      return { log: ["second"] };
  }
}

export const steps = new StateGraph(Log)
  .addSequence({ first: () => ({ log: ["first"] }), second, third: () => ({ log: ["third"] }) })
  .addEdge(START, "first");

export const nested = new StateGraph(Log).addNode("inner", steps.compile()).addEdge(START, "inner");

export const ask = new StateGraph(Log)
  .addNode("ask", () => ({ log: [interrupt("one?"), interrupt("two?")] }))
  .addEdge(START, "ask");

export const askBoth = new StateGraph(Log)
  .addNode("left", () => ({ log: [`left ${interrupt("left?")}`] }))
  .addNode("right", () => ({ log: [`right ${interrupt("right?")}`] }))
  .addEdge(START, "left")
  .addEdge(START, "right");

function addPositive(total: number, amount: number): number {
  if (amount < 0) throw new Boom("negative");
  return total + amount;
}

export const picky = new StateGraph(Annotation.Root({ total: Annotation({ reducer: addPositive, default: () => 0 }) }))
  .addNode("ask", () => ({ total: interrupt("how much?") }))
  .addEdge(START, "ask");

const Note = Annotation.Root({ key: Annotation<string>, text: Annotation<string>, previous: Annotation<unknown> });

export const remember = new StateGraph(Note)
  .addNode("swap", async ({ key, text }, { store }) => {
    const item = await store?.get(["notes"], key);
    await store?.put(["notes"], key, { text });
    return { previous: item?.value.text ?? null };
  })
  .addEdge(START, "swap");

const Answer = Annotation.Root({ answer: Annotation<string> });
const Working = Annotation.Root({ ...Answer.spec, question: Annotation<string>, draft: Annotation<string> });

export const narrowed = new StateGraph({ stateSchema: Working, output: Answer, context: Answer })
  .addNode("reply", (state) => ({ answer: `${state.question}!`, draft: "internal" }))
  .addEdge(START, "reply");

export function chosen({ configurable, checkpointer }: LangGraphRunnableConfig & { checkpointer: object }) {
  const name = configurable?.__is_for_execution__ ? "real" : "stub";
  const found = "put" in checkpointer && checkpointer === configurable?.__pregel_checkpointer;
  const entry = `${name}, ${found ? "with" : "without"} the checkpointer`;
  return new StateGraph(Log).addNode(name, () => ({ log: [entry] })).addEdge(START, name);
}

let made: unknown;

export function kept(config: LangGraphRunnableConfig) {
  return (made ??= steps.compile().withConfig(config));
}

const SaverRequest = Annotation.Root({
  prune: Annotation<string[] | undefined>,
  strategy: Annotation<string>,
  filter: Annotation<Record<string, unknown>>,
  limit: Annotation<number | undefined>,
  found: Annotation<string[]>,
});

type Checkpointer = BaseCheckpointSaver & { prune(threads: string[], strategy: string): Promise<void> };

export const saver = new StateGraph(SaverRequest)
  .addNode("use_saver", async ({ prune, strategy, filter, limit }, config) => {
    const checkpointer = config.configurable?.__pregel_checkpointer as Checkpointer;
    if (prune) {
      await checkpointer.prune(prune, strategy);
      return {};
    }
    const found = [];
    for await (const saved of checkpointer.list({}, { filter, limit }))
      found.push(saved.config.configurable?.thread_id);
    return { found };
  })
  .addEdge(START, "use_saver");

export const chat = new StateGraph(MessagesAnnotation)
  .addNode("speak", async ({ messages }, config) => ({
    messages: [
      config.configurable?.act === "stream"
        ? await new FakeListChatModel({ responses: ["hi"] }).invoke(messages)
        : new AIMessage({ content: "hi", id: "whole" }),
    ],
  }))
  .addEdge(START, "speak");
