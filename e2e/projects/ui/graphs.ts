import { Annotation, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { typedUi, uiMessageReducer } from "@langchain/langgraph-sdk/react-ui/server";

const State = Annotation.Root({
  ...MessagesAnnotation.spec,
  ui: Annotation({ reducer: uiMessageReducer, default: () => [] }),
});

export const agent = new StateGraph(State)
  .addNode("show", (state, config) => {
    const ui = typedUi(config);
    ui.push({ id: "forecast", name: "weather", props: { city: state.messages.at(-1)?.text } });
    ui.push({ id: "question", name: "it's <asking>", props: {} });
    return {};
  })
  .addNode("update", (_, config) => {
    const ui = typedUi(config);
    ui.push({ id: "forecast", name: "weather", props: { degrees: interrupt("How warm?") } }, { merge: true });
    ui.delete("question");
    return {};
  })
  .addEdge(START, "show")
  .addEdge("show", "update");
