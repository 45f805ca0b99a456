"""Every form of function that makes a graph."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from graphs import Log, Stride, logging
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph_sdk.runtime import ServerRuntime

uses: list[str] = []


def of_nothing() -> Any:
    return logging("nothing").compile()


def of_config(config: RunnableConfig) -> Any:
    """Its node's name is a setting, so even reading its state needs the assistant's config."""
    name = config["configurable"].get("node", "plain")
    return StateGraph(Log).add_node(name, lambda state: {"log": [name]}).add_edge(START, name)


def of_runtime(runtime: ServerRuntime) -> Any:
    uses.append(runtime.access_context)
    return logging(sorted(set(uses)))


def of_both(config: RunnableConfig, runtime: ServerRuntime[Stride]) -> Any:
    execution = runtime.execution_runtime
    return logging([config["configurable"]["graph_id"], execution and execution.context.length])


def of_both_reversed(server: "ServerRuntime", settings: "RunnableConfig") -> Any:
    return logging([settings["configurable"]["graph_id"], server.access_context])


async def awaited(config: dict[str, Any]) -> Any:
    return logging(config["configurable"]["graph_id"]).compile()


connections: list[object] = []


@contextlib.contextmanager
def managed() -> Iterator[Any]:
    connections.append(object())
    try:
        yield StateGraph(Log).add_node("use", lambda state: {"log": [len(connections)]}).add_edge(START, "use")
    finally:
        connections.pop()


@contextlib.asynccontextmanager
async def async_managed(config: RunnableConfig) -> AsyncIterator[Any]:
    with managed() as builder:
        yield builder.compile()
