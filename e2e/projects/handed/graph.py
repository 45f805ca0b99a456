"""Its second node is named after the code's version. The first waits for a file."""

import operator
import os
import time
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

VERSION = os.environ["VERSION"]


class State(TypedDict):
    gate: str
    log: Annotated[list[str], operator.add]


def first(state):
    while not os.path.exists(state["gate"]):
        time.sleep(0.02)
    return {"log": [f"first {VERSION}"]}


def line(second):
    nodes = [first, (second, lambda _: {"log": [f"second {VERSION}"]})]
    return StateGraph(State).add_sequence(nodes).add_edge(START, "first").compile()


renamed, same = line(VERSION), line("second")
