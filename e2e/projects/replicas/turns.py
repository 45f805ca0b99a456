"""A turn of three steps. If asked to, it then waits for two approvals, one after the other."""

import asyncio
import operator
from collections.abc import Awaitable, Callable
from typing import Annotated, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt


class State(TypedDict):
    turn: int
    needs_approval: bool
    log: Annotated[list[str], operator.add]


Node = Callable[[State], Awaitable[dict[str, list[str]]]]


def step(name: str) -> tuple[str, Node]:
    async def node(state: State) -> dict[str, list[str]]:
        for part in range(3):
            get_stream_writer()(f"{name}.{part}")
            await asyncio.sleep(0.02)
        return {"log": [f"{state['turn']}:{name}"]}

    return name, node


def approval(name: str) -> tuple[str, Node]:
    async def node(state: State) -> dict[str, list[str]]:
        answer = interrupt(name)
        await asyncio.sleep(0.05)
        return {"log": [f"{state['turn']}:{name} by {answer}"]}

    return name, node


builder = StateGraph(State)
builder.add_sequence([step("read"), step("think"), step("reply")]).add_edge(START, "read")
builder.add_sequence([approval("order"), approval("pay")])
builder.add_conditional_edges("reply", lambda state: "order" if state["needs_approval"] else END)
graph = builder.compile()
