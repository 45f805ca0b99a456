"""Graphs that use the checkpointer which the server gave them."""

import contextvars
import dataclasses
from collections.abc import AsyncIterator
from typing import Any, TypedDict

from graphs import delta
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import START, StateGraph


class Outcome(TypedDict):
    thread: str
    result: Any


async def run_suite(state: Outcome, config: RunnableConfig) -> dict[str, Any]:
    @checkpointer_test(name="cairn")
    async def injected() -> AsyncIterator[Any]:
        yield config["configurable"]["__pregel_checkpointer"]

    report = await validate(injected)
    return {"result": {name: dataclasses.asdict(result) for name, result in report.results.items()}}


def run_elsewhere(state: Outcome, config: RunnableConfig) -> dict[str, Any]:
    """Runs a graph on another thread, through the checkpointer's sync methods and not as a subgraph."""
    graph = delta.compile(config["configurable"]["__pregel_checkpointer"])
    other: RunnableConfig = {"configurable": {"thread_id": state["thread"]}}

    def turn() -> Any:
        graph.invoke({"log": ["A"]}, other)
        return [snapshot.values["log"] for snapshot in graph.get_state_history(other, limit=2)]

    return {"result": contextvars.Context().run(turn)}


class MethodCall(TypedDict):
    method: str
    args: list[Any]
    result: str | None


def call_method(state: MethodCall, config: RunnableConfig) -> dict[str, Any]:
    try:
        getattr(config["configurable"]["__pregel_checkpointer"], state["method"])(*state["args"])
    except ValueError as error:
        return {"result": f"ValueError: {error}"}
    return {"result": None}


saver_method = StateGraph(MethodCall).add_node(call_method).add_edge(START, "call_method")
conformance = StateGraph(Outcome).add_node(run_suite).add_edge(START, "run_suite")
elsewhere = StateGraph(Outcome).add_node(run_elsewhere).add_edge(START, "run_elsewhere")
