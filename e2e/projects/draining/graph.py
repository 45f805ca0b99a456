"""Its first two steps ask for a drain. Each step logs the attempt that ran it."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph


class Log(TypedDict):
    log: Annotated[list, operator.add]


def step(name, drains):
    def node(state, config, runtime):
        if drains:
            runtime.control.request_drain("a test")
        return {"log": [f"{name}{config['metadata']['run_attempt']}"]}

    return name, node


steps = [step("a", drains=True), step("b", drains=True), step("c", drains=False), step("d", drains=False)]
graph = StateGraph(Log).add_sequence(steps).add_edge(START, "a").compile()
