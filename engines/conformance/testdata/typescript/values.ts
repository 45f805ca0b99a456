// A graph that shows objects in every way that a graph can. ../python/values.py has that language's.

import { Document } from "@langchain/core/documents";
import * as langgraph from "@langchain/langgraph";

const { Annotation, Command, interrupt, Overwrite, Send, START, StateGraph } = langgraph;

/** The library's serializer keeps what these hold. */
const STORED = {
  document: new Document({ pageContent: "text", metadata: { page: 1 } }),
  collections: [new Set([1]), new Map([["a", new Set([2])]])],
  texts: [new Date(0), new URL("https://example.com/"), new Uint8Array([255])],
  error: new Error("it broke"),
};
const STREAMED = {
  command: new Command({ update: { n: 1 }, goto: [new Send("node", 1)] }),
  send: new Send("node", { n: 1 }),
  // The oldest supported library has no Overwrite.
  overwrite: "Overwrite" in langgraph ? new Overwrite([1]) : null,
  numbers: [1n, 2n ** 64n, NaN, new Float32Array([0.5])],
  bytes: [Buffer.from([255]), new Uint8Array([255]).buffer],
  query: new URLSearchParams("a=1"),
  error: new TypeError("it broke"),
};

export const values = new StateGraph(Annotation.Root({ held: Annotation<unknown> }))
  .addNode("hold", (_, { writer }) => {
    writer?.(STREAMED);
    return { held: STORED };
  })
  .addNode("ask", () => ({ held: interrupt(STORED) }))
  .addEdge(START, "hold")
  .addEdge("hold", "ask");
