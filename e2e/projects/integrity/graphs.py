"""Graphs that store every kind of record, fail on request, and lose a node on request."""

import hashlib
import operator
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt


def extend(items: list[str], batches: Sequence[list[str]]) -> list[str]:
    return [*items, *(item for batch in batches for item in batch)]


class Bank(TypedDict, total=False):
    pay: int
    paid: Annotated[list[int], operator.add]
    receipts: Annotated[list[str], operator.add]
    trail: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=1000)]


def book(state: Bank) -> Bank:
    """A receipt is too long to stay in its record, and does not compress."""
    receipt = hashlib.shake_128(str(state["pay"]).encode()).hexdigest(3000 if not state["paid"] else 300)
    return {"paid": [state["pay"]], "receipts": [receipt], "trail": [f"pay {state['pay']}"]}


def confirm(state: Bank) -> Bank:
    if state["pay"] < 0:
        raise ValueError("a payment cannot be negative")
    return {"pay": 0}


bank = StateGraph(Bank).add_sequence([book, confirm]).add_edge(START, "book").compile()


class Desk(TypedDict, total=False):
    topic: str
    answers: list[str]
    seen: list[str]


class Memory(Desk, total=False):
    topics: Annotated[list[str], operator.add]


def remember(state: Memory) -> Memory:
    return {"topics": [state["topic"]], "seen": [*state["topics"], state["topic"]]}


def ask(_: Desk) -> Desk:
    answers = [interrupt("first?"), interrupt("second?")]
    return {"answers": answers}


def judge(state: Desk) -> Desk:
    if "fail" in state["answers"]:
        raise ValueError("the answer is refused")
    return {}


memory = StateGraph(Memory).add_node(remember).add_edge(START, "remember").compile(checkpointer=True)
review = StateGraph(Desk).add_sequence([ask, judge]).add_edge(START, "ask").compile()
desk = StateGraph(Desk).add_sequence([("memory", memory), ("review", review)]).add_edge(START, "memory").compile()


def approve(_: Desk) -> Desk:
    return {"answers": [interrupt("approve?")]}


def idle(_: Desk) -> Desk:
    return {}


def remodelled(config: RunnableConfig) -> Any:
    """`route` says how the node that pauses is reached, and `node` what it is called."""
    settings = config["configurable"]
    node, route = settings.get("node", "approve"), settings.get("route", "edge")
    builder: Any = StateGraph(Desk).add_node(node, approve)
    if route == "send":
        return builder.add_conditional_edges(START, lambda state: [Send(node, state)])
    if route == "join":
        builder.add_node("a", idle).add_node("b", idle).add_edge(START, "a").add_edge(START, "b")
        return builder.add_edge(["a", "b"], node)
    builder.add_edge(START, node)
    if route == "edge":
        return builder
    inner = builder.compile(checkpointer=True if route == "persistent" else None)
    middle = StateGraph(Desk).add_node("inner", inner).add_edge(START, "inner").compile()
    return StateGraph(Desk).add_node("middle", middle).add_edge(START, "middle")
