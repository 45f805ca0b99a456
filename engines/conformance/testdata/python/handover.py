"""Graphs that are handed over. ../typescript/handover.ts has the same ones."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict

from langgraph.channels import UntrackedValue
from langgraph.config import get_config, get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import interrupt


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


async def work(name: str) -> dict[str, Any]:
    """Streams its name. The test asks for the hand-over when it sees the one in the setting `at`."""
    settings = get_config()["configurable"]
    entry = name + (" " + interrupt(name + "?") if name in settings.get("asking", ()) else "")
    get_stream_writer()(name)
    if name == settings.get("at"):
        # Old libraries have no public way to see that the request has arrived.
        while not settings["__pregel_checkpointer"]._call.draining:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        if settings.get("act") == "drain":
            get_runtime().control.request_drain("its own")
    return {"log": [entry]}


def node(name: str) -> tuple[str, Any]:
    async def run(_: Log) -> dict[str, Any]:
        return await work(name)

    return name, run


line = StateGraph(Log).add_sequence([node("a"), node("b"), node("c")]).add_edge(START, "a")


def around(inner: Any) -> Any:
    return StateGraph(Log).add_node("inner", inner).add_edge(START, "inner")


# `line` is two subgraphs down.
deep = around(around(line.compile()).compile())

subagent = line.compile()


async def tool(_: Log) -> dict[str, Any]:
    try:
        return await subagent.ainvoke({"log": []})
    except Exception as error:
        return {"log": [f"the tool failed: {error}"]}


# A node calls `line` as a tool does, with an error handler.
called = around(tool).add_node(*node("d")).add_edge("inner", "d")


@entrypoint()
async def tasks(_: Any) -> dict[str, Any]:
    return {"log": [(await task(work)(name))["log"][0] for name in "abc"]}


# In a subgraph, a node runs beside `line`.
beside = around(around(line.compile()).add_node(*node("side")).add_edge(START, "side").compile())


class Keyed(Log):
    key: Annotated[str, UntrackedValue]


# The last node needs a value that no checkpoint has.
untracked = StateGraph(Keyed).add_node("set", lambda _: {"key": "kept"}).add_node("inner", line.compile())
untracked.add_node("use", lambda state: {"log": [state.get("key")]})
untracked.add_edge(START, "set").add_edge("set", "inner").add_edge("inner", "use")
around_untracked = around(untracked.compile()).add_node(*node("d")).add_edge("inner", "d")
