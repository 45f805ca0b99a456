// Notes which nodes a call has started, because the library stops waiting for them on a cancel, and they run on.

import { Annotation, START, StateGraph } from "@langchain/langgraph";

import { scope } from "./scope.ts";

interface Invocable {
  invoke: (this: unknown, ...args: unknown[]) => Promise<unknown>;
}

/** The library wraps every function that is a node or a task in one class, which it does not export. */
export function trackNodes(): void {
  const sample = new StateGraph(Annotation.Root({})).addNode("node", () => ({})).addEdge(START, "node");
  const wrapper = Object.getPrototypeOf(sample.compile().nodes.node.bound) as Invocable;
  const { invoke } = wrapper;
  wrapper.invoke = function (...args) {
    const result = invoke.apply(this, args);
    const working = scope.getStore()?.working;
    if (working) {
      const forget = (): boolean => working.delete(result);
      working.add(result);
      result.then(forget, forget);
    }
    return result;
  };
}
