"""Graphs in two versions. VERSION chooses one."""

import os
from dataclasses import dataclass
from typing import Any, TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

NEW = os.environ["VERSION"] == "new"

if NEW:

    class Context(BaseModel):
        limit: int = 0

    class State(TypedDict):
        subject: str

else:

    class Context(BaseModel):
        limit: str = ""

    class State(TypedDict):
        topic: str

    @dataclass
    class Receipt:
        total: int


class Kept(TypedDict):
    value: Any


def single(state, name, action, **options):
    return StateGraph(state, **options).add_node(name, action).add_edge(START, name).compile()


def ask(_):
    interrupt("Approve?")


async def approval():
    await get_store().aget(("notes",), "kept")
    await get_store().aput(("notes",), os.environ["VERSION"], {})
    return single(State, "approve_order" if NEW else "approve", ask, context_schema=Context)


def picky():
    if NEW:
        raise KeyError("model")
    return single(Kept, "ask", ask)


receipts = single(Kept, "pay", lambda _: {"value": Receipt(1)})
CHOICES = {"only": single(Kept, "ask", ask)}
choosing = single(Kept, "choose", lambda state: CHOICES["only"].invoke(state))


def upgrade(values):
    return {"subject": values["topic"]} if "topic" in values else values


def failing(values):
    raise ValueError("not this one")
