"""A turn of three steps. Its input can add one errand, such as two approvals or a child run."""

import asyncio
import operator
import os
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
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
    audits: Annotated[list[str], operator.add]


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


async def review(state: State) -> dict[str, list[str]]:
    """Asks twice, so that an answer can be given to the wrong question."""
    return {"log": [f"{state['turn']}:{name} by {interrupt(name)}" for name in ("amount", "account")]}


async def audit(state: State) -> dict[str, list[str]]:
    """Ends while `review` waits. If it ran again, its result would be another."""
    return {"audits": [uuid.uuid4().hex]}


async def close(state: State) -> dict[str, list[str]]:
    return {"log": [f"{state['turn']}:close"]}


def build(schema: type, renamed: dict[str, str]) -> CompiledStateGraph:
    def named(node: str) -> str:
        return renamed.get(node, node)

    def after_reply(state: Any) -> list[str]:
        first = ["review", "audit"] if state["errand"] == "review" else [state["errand"] or END]
        return [named(node) for node in first]

    builder = StateGraph(schema)
    nodes = dict([step("read"), step("think"), step("reply"), approval("order"), approval("pay")])
    nodes |= {node.__name__: node for node in (hold, delegate, remember, review, audit, close)}
    for name, node in nodes.items():
        builder.add_node(named(name), node, input_schema=schema)
    for source, target in [(START, "read"), ("read", "think"), ("think", "reply"), ("order", "pay")]:
        builder.add_edge(named(source), named(target))
    builder.add_edge([named("review"), named("audit")], named("close"))
    return builder.add_conditional_edges(named("reply"), after_reply).compile()


graph = build(State, {})
