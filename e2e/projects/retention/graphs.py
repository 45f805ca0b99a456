"""A graph whose input says what it does: loop, wait at a gate, or pause in a subgraph."""

import asyncio
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt


def extend(items: list[str], batches: Sequence[list[str]]) -> list[str]:
    return [*items, *(item for batch in batches for item in batch)]


class Inner(TypedDict, total=False):
    say: str
    ask: bool
    draft: str
    answers: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=50)]


class State(TypedDict, total=False):
    say: str
    ask: bool
    gate: str
    laps: int
    draft: str
    log: Annotated[list[str], operator.add]
    trail: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=7)]


class Plain(TypedDict, total=False):
    say: str
    draft: str


def prepare(state: Inner) -> Inner:
    return {"answers": [f"about {state['say']}"]}


def consult(state: Inner) -> Inner:
    return {"answers": [interrupt("first?"), interrupt("second?")] if state.get("ask") else []}


def conclude(state: Inner) -> Inner:
    return {"draft": " / ".join(state["answers"])}


def note(state: State) -> State:
    return {"log": [state["say"] * 40], "trail": [state["say"]], "laps": max(state.get("laps", 0) - 1, 0)}


async def finish(state: State) -> State:
    if gate := state.get("gate"):
        await asyncio.to_thread(Path(f"{gate}.reached").touch)
        while not await asyncio.to_thread(Path(gate).exists):  # noqa: ASYNC110 (another process opens the gate)
            await asyncio.sleep(0.02)
    return {"trail": [state["draft"]], "gate": "", "ask": False}


def echo_node(state: Plain) -> Plain:
    return {"draft": state["say"]}


inner = StateGraph(Inner).add_sequence([prepare, consult, conclude]).add_edge(START, "prepare").compile()

builder: Any = StateGraph(State).add_node(note).add_node("inner", inner).add_node(finish)
builder.add_edge(START, "note").add_conditional_edges("note", lambda state: "note" if state["laps"] else "inner")
journal = builder.add_edge("inner", "finish").add_edge("finish", END).compile()

echo = StateGraph(Plain).add_node("echo", echo_node).add_edge(START, "echo").compile()
