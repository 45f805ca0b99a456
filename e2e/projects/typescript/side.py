from typing import Any, TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict, total=False):
    code: str
    result: Any


def evaluate(state, *, store):
    return {"result": eval(state["code"], {"store": store})}


graph = StateGraph(State).add_node(evaluate).add_edge(START, "evaluate")
