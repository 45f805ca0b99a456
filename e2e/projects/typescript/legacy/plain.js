const { Annotation, interrupt, START, StateGraph } = require("@langchain/langgraph");

const graph = new StateGraph(Annotation.Root({ code: Annotation, result: Annotation }))
  .addNode("only", ({ code }) => ({ result: code ? interrupt(code) : "js" }))
  .addEdge(START, "only");

Object.assign(module.exports, { graph });
