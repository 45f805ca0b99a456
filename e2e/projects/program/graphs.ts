// The twin of shop/graphs.py.

import { createWriteStream, realpathSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { getLogger } from "@langchain/langgraph-sdk/logging";

const { TRACES, AT_IMPORT } = process.env;
const trace = (name: string) => writeFileSync(`${TRACES}/${name}`, "");
const logger = getLogger();
const main = realpathSync(process.argv[1]);
const journal = createWriteStream(`${TRACES}/journal`);

process.on("exit", () => {
  trace("exit handler");
  process.stdout.write("goodbye");
});
process.on("SIGTERM", () => void setTimeout(10).then(() => trace("signal handler")));
if (AT_IMPORT === "raise") throw new Error("MODEL");
if (AT_IMPORT === "exit") process.exit(3);

const State = Annotation.Root({
  linger: Annotation<boolean>,
  main: Annotation<string>,
  arguments: Annotation<string[]>,
});

export const graph = new StateGraph(State)
  .addNode("node", ({ linger }) => {
    journal.write("written");
    if (linger) setInterval(() => undefined, 1000);
    // `node -e` makes a global of each built-in module.
    logger.warn("low on %s", "stock", { left: 2 }).info({ message: "checked", global: "fs" in globalThis });
    return { main, arguments: process.argv.slice(2) };
  })
  .addEdge(START, "node");
