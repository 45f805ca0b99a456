"""A graph that puts what it is told wherever state can go: messages, a DeltaChannel, a subgraph, pauses and errors."""

import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt


@dataclass
class Seal:
    text: str


def extend(items: list[str], batches: Sequence[list[str]]) -> list[str]:
    return [*items, *(item for batch in batches for item in batch)]


class Inner(TypedDict, total=False):
    say: str
    then: str
    answer: str


class State(Inner, total=False):
    messages: Annotated[list[Any], add_messages]
    trail: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=50)]
    pages: Annotated[list[str], operator.add]
    seal: Seal


def note(state: State) -> State:
    said = state["say"]
    if state.get("then") == "fail":
        raise ValueError(f"cannot note {said}")
    while state.get("then") == "wait" and not Path(said).exists():
        Path(f"{said}.reached").touch()
        time.sleep(0.02)
    sealed: State = {"seal": Seal(said)} if state.get("then") == "seal" else {}
    return {"messages": [AIMessage(said)], "trail": [said], "pages": [f"{said} " * 100], **sealed}


def consult(state: Inner) -> Inner:
    return {"answer": interrupt(f"keep {state['say']}?") if state.get("then") == "ask" else "", "then": ""}


inner = StateGraph(Inner).add_node(consult).add_edge(START, "consult").compile()
builder: Any = StateGraph(State).add_node(note).add_node("inner", inner)
diary = builder.add_edge(START, "note").add_edge("note", "inner").compile()
