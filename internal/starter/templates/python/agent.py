"""A chat that needs no key. To make it an agent, have `answer` call a model."""

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph


def answer(state: MessagesState) -> MessagesState:
    messages = state["messages"]
    return {"messages": [AIMessage(f"You said: {messages[-1].text} (message {len(messages)} of this thread)")]}


# There is no checkpointer here: the server attaches its own.
graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
