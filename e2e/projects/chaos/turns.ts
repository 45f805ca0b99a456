// The twin of turns.py and turns_v2.py, with the errands that ask questions or use the Store.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { Annotation, END, interrupt, START, StateGraph } from "@langchain/langgraph";

import { listChannel, ValueError } from "../shared.ts";

const fields = {
  user: Annotation(),
  turn: Annotation(),
  errand: Annotation(),
  result: Annotation(),
  log: listChannel(),
  audits: listChannel(),
};

const step = (name) => async (state, config) => {
  for (const part of [0, 1, 2]) {
    config.writer(`${name}.${part}`);
    await sleep(20);
  }
  return { log: [`${state.turn}:${name}`] };
};

const ask = (state, name) => `${state.turn}:${name} by ${interrupt(name)}`;

const nodes = {
  read: step("read"),
  think: step("think"),
  reply: step("reply"),
  order: (state) => ({ log: [ask(state, "order")] }),
  pay: (state) => ({ log: [ask(state, "pay")] }),
  review: (state) => ({ log: [ask(state, "amount"), ask(state, "account")] }),
  audit: () => ({ audits: [randomUUID()] }),
  close: (state) => ({ log: [`${state.turn}:close`] }),
  async remember(state, { store }) {
    await store.put(["memories"], state.user, { user: state.user });
    return { result: (await store.search(["memories"])).map((item) => item.value) };
  },
};

function build(schema, renamed, validate = (state) => state) {
  const named = (node) => renamed[node] ?? node;
  const builder = new StateGraph(Annotation.Root(schema));
  for (const [name, node] of Object.entries(nodes)) {
    builder.addNode(named(name), (state, config) => node(validate(state), config));
  }
  const afterReply = ({ errand }) => (errand === "review" ? ["review", "audit"] : [errand ?? END]).map(named);
  return builder
    .addEdge(START, "read")
    .addEdge("read", named("think"))
    .addEdge(named("think"), "reply")
    .addConditionalEdges("reply", afterReply)
    .addEdge(named("order"), "pay")
    .addEdge([named("review"), "audit"], "close")
    .compile();
}

export const graph = build(fields, {});

// The library does not validate stored state, so the nodes do.
function needsCurrency(state) {
  if (!state.currency) throw new ValueError("the state has no currency");
  return state;
}

export const v2 = build(
  { ...fields, currency: Annotation(), upgrades: Annotation() },
  { think: "plan", order: "place_order", review: "confirm" },
  needsCurrency,
);

export const upgrade = (state) => ({ ...state, currency: "EUR", upgrades: (state.upgrades ?? 0) + 1 });
