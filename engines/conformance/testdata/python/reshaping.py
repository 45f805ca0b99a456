"""Versions of graphs whose state changes its shape. ../typescript/reshaping.ts has the same ones."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph import channels
from langgraph.graph import START, StateGraph
from renames import Log, ask_twice, line, say


class Euros(Log):
    euros: Any
    payer: str


class Cents(Log):
    cents: int
    customer: str


def to_cents(state: dict[str, Any]) -> Any:
    """The log shows how often it was applied, and what it saw."""
    if state["euros"] == "nothing":
        return None
    if not isinstance(state["euros"], int):
        raise TypeError("euros is no number")
    log = [entry.upper() for entry in state["log"]]
    return {"log": [*log, "cents"], "cents": state["euros"] * 100, "customer": state.get("payer", "nobody")}


async def add_fee(state: dict[str, Any]) -> Any:
    return state | {"log": [*state["log"], "fee"], "cents": state["cents"] + 1}


def order(version: int, state: Any, ask: str, name_key: str) -> Any:
    """`side` has finished while `ask` waits."""
    builder = StateGraph(state).add_node(ask, ask_twice(version)).add_node("then", say("then", version))
    builder.add_node("side", lambda _: {"log": [f"side {version}"], name_key: "Ada"})
    return builder.add_edge(START, ask).add_edge(START, "side").add_edge(ask, "then").compile()


order_1 = order(1, Euros, "approve", "payer")
order_2 = order(2, Cents, "review", "customer")
order_3 = order(3, Cents, "review", "customer")

shared_1 = line(("inner", line(("ask", ask_twice(1)), state=Euros)), state=Euros)
shared_2 = line(("inner", line(("ask", ask_twice(2)), state=Cents)), state=Cents)

# These subgraphs share only the log. One has added to it before it waits.
partly_1 = line(("inner", line(("ask", ask_twice(1)))), state=Euros)
partly_2 = line(("inner", line(("ask", ask_twice(2)))), state=Cents)
diverged_1 = line(("inner", line(("before", say("before", 1)), ("ask", ask_twice(1)))), state=Euros)
diverged_2 = line(("inner", line(("before", say("before", 2)), ("ask", ask_twice(2)))), state=Cents)


def extend(log: list[str], writes: Any) -> list[str]:
    return [*log, *(entry for write in writes for entry in write)]


# The oldest libraries have no DeltaChannel.
DeltaLog = Annotated[list[str], channels.DeltaChannel(extend) if hasattr(channels, "DeltaChannel") else operator.add]


class DeltaEuros(TypedDict):
    log: DeltaLog
    euros: Any
    payer: str


class DeltaCents(TypedDict):
    log: DeltaLog
    cents: int
    customer: str


delta_1 = order(1, DeltaEuros, "approve", "payer")
delta_2 = order(2, DeltaCents, "review", "customer")
