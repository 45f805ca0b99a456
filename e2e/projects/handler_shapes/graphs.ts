// The twin of graphs.py.

import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";

const State = Annotation.Root({
  notes: Annotation({ reducer: (notes, more) => notes.concat(more), default: () => [] }),
  do: Annotation,
});

async function act(state, { store, configurable }) {
  switch (state.do) {
    case "remember":
      await store.put(["memories"], "note", { text: "alice-secret-memory" });
      break;
    case "recall": {
      const found = [await store.get(["memories"], "note"), ...(await store.search([], { limit: 100 }))];
      return { notes: found.map((item) => item?.value) };
    }
    case "ask":
      return { notes: [interrupt("alice-secret-question")] };
    case "tenant":
      return { notes: [`${configurable.tenant}-secret-tenant`] };
    case "settings":
      return { notes: [configurable.prompt] };
  }
  return {};
}

export const agent = new StateGraph(State).addNode("act", act).addEdge(START, "act").compile();
