"""The project that package cairn's example and tests serve."""

from typing import TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict):
    text: str


def shout(state: State) -> State:
    return {"text": state["text"].upper()}


graph = StateGraph(State).add_node(shout).add_edge(START, "shout").compile()
