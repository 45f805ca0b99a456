"""Takes the OpenAPI document's examples. Whatever its input, it uses no file and no network."""

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def answer(state):
    if any(message.content == "ask" for message in state["messages"][-1:]):
        interrupt("Sure?")
    return {"messages": [("ai", "Hello, Ada")]}


inner = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
builder = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
