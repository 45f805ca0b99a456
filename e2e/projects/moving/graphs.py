"""Graphs that run both on LangGraph's own saver and in Cairn."""

import operator
import random
from datetime import UTC, datetime
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt


class Desk(MessagesState, total=False):
    mode: str
    turns: Annotated[int, lambda count, _: count + 1]
    ratio: float
    nothing: None
    seen: datetime
    log: Annotated[list[str], DeltaChannel(lambda log, batches: sum(batches, log), snapshot_frequency=5)]
    answers: Annotated[list[Any], operator.add]


def reply(state: Desk) -> dict[str, Any]:
    number = len(state["messages"])
    return {
        "messages": [AIMessage(random.Random(number).randbytes(300).hex(), id=f"ai-{number}")],
        "turns": 1,
        "ratio": 1.0,
        "nothing": None,
        "seen": datetime(2030, 1, 2, tzinfo=UTC),
        "log": [f"reply {number}"],
    }


def route(state: Desk) -> Any:
    if state.get("mode") == "fan":
        return [Send("part", {"name": name}) for name in ("quick", "slow")]
    return state.get("mode") or END


def ask(state: Desk) -> dict[str, Any]:
    return {"answers": [interrupt("first?"), interrupt("second?")]}


def part(state: dict[str, str]) -> dict[str, Any]:
    return {"answers": [interrupt("slow?") if state["name"] == "slow" else "quick"]}


def fail(state: Desk) -> None:
    raise ValueError("out of paper")


def jump(state: Desk) -> Command[Any]:
    return Command(goto="ask")


class Review(TypedDict, total=False):
    draft: str
    answers: list[Any]


review = StateGraph(Review)
review.add_node("write", lambda state: {"draft": "a draft"})
review.add_node("approve", lambda state: {"answers": [[state["draft"], interrupt("approve?")]]})
review.add_edge(START, "write").add_edge("write", "approve")

desk = StateGraph(Desk).add_node(reply).add_node(ask).add_node(part).add_node(fail).add_node(jump)
desk.add_node("review", review.compile()).add_edge(START, "reply")
desk.add_conditional_edges("reply", route, ["ask", "part", "fail", "jump", "review", END])

other = StateGraph(MessagesState).add_node("idle", lambda state: None).add_edge(START, "idle")
