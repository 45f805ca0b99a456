// A node that asks twice, beside one that asks once. It fails after its first answer if the setting `act` says so.

import { setTimeout } from "node:timers/promises";

import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";

const Log = Annotation.Root({ log: Annotation<string[]>({ reducer: (a, b) => a.concat(b), default: () => [] }) });

class Boom extends Error {
  override name = "Boom";
}

export const graph = new StateGraph(Log)
  .addNode("calm", (_, config) => {
    const answer = interrupt<string, string>("calm?");
    config.writer?.({ calm: answer });
    return { log: [answer] };
  })
  .addNode("fragile", async (_, config) => {
    const answer = interrupt<string, string>("one?");
    config.writer?.({ key: (config.configurable?.__cairn_task_key as () => string)() });
    if (config.configurable?.act === "fail") {
      await setTimeout(50);
      throw new Boom("it broke");
    }
    return { log: [answer, interrupt<string, string>("two?")] };
  })
  .addEdge(START, "calm")
  .addEdge(START, "fragile");
