"""A turn of three steps. Its input can add one errand, such as two approvals or a child run."""

import asyncio
import operator
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client

client = get_client()


class State(TypedDict):
    user: str
    turn: int
    # The node that follows the three steps, if any.
    errand: str | None
    # A file that `hold` and `delegate` wait for.
    gate: str | None
    child: dict[str, Any]
    result: Any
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


async def hold(state: State) -> None:
    """Leaves the process id of its replica beside the gate, and waits for the gate."""
    Path(state["gate"]).with_name(str(os.getppid())).touch()
    while not os.access(state["gate"], os.F_OK):  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def delegate(state: State) -> dict[str, Any]:
    """Waits for a child run. The key makes a repeated node wait for the same child."""
    if state["gate"]:
        await hold(state)
    child, created = state["child"], []
    answer = await client.runs.wait(
        child["thread_id"],
        child["assistant_id"],
        input=child["input"],
        headers={"Idempotency-Key": "child"},
        on_run_created=created.append,
    )
    return {"result": {"run_id": created[0]["run_id"], "answer": answer}}


async def remember(state: State) -> dict[str, Any]:
    await get_store().aput(("memories",), state["user"], {"user": state["user"]})
    return {"result": [item.value for item in await get_store().asearch(("memories",))]}


builder = StateGraph(State).add_node(hold).add_node(delegate).add_node(remember)
builder.add_sequence([step("read"), step("think"), step("reply")]).add_edge(START, "read")
builder.add_sequence([approval("order"), approval("pay")])
builder.add_conditional_edges("reply", lambda state: state["errand"] or END)
graph = builder.compile()
