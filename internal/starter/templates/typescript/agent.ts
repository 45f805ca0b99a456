// A chat that needs no key. To make it an agent, have `answer` call a model.
import { AIMessage } from "@langchain/core/messages";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";

function answer({ messages }: typeof MessagesAnnotation.State): typeof MessagesAnnotation.Update {
  return { messages: [new AIMessage(`You said: ${messages.at(-1)?.text} (message ${messages.length} of this thread)`)] };
}

// There is no checkpointer here: the server attaches its own.
export const graph = new StateGraph(MessagesAnnotation).addNode("answer", answer).addEdge(START, "answer").compile();
