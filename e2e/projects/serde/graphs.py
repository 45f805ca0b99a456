"""Keeps objects in state, and says in a later run what came back."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

built: list[object] = []


@dataclass
class Listed:
    value: int = 1


@dataclass
class Unlisted:
    value: int = 1


class Canary:
    def __init__(self, *args: Any, **options: Any) -> None:
        built.append(self)


KINDS = {"listed": Listed, "unlisted": Unlisted, "picklable": Fraction}


class State(TypedDict, total=False):
    make: str
    kept: Any
    found: str
    built: int


def keep(state: State) -> State:
    if state.get("make"):
        return {"make": "", "kept": KINDS[state["make"]]()}
    return {"found": type(state["kept"]).__name__, "built": len(built)}


keeper = StateGraph(State).add_node(keep).add_edge(START, "keep")
