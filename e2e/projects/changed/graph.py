"""`ask` asks twice, beside `side`. A test edits DEPLOYED, which requires `region` and makes `notes` a list."""

import operator
from typing import Annotated

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

DEPLOYED = False


class Before(BaseModel):
    log: Annotated[list[str], operator.add] = []
    notes: str = ""


class After(BaseModel):
    log: Annotated[list[str], operator.add] = []
    notes: Annotated[list[str], operator.add] = []
    region: str


def ask(state):
    return {"log": [f"{interrupt('first?')} {interrupt('second?')} {state.region}"]}


def side(_):
    return {"log": ["side"], "notes": ["new"] if DEPLOYED else "old"}


builder = StateGraph(After if DEPLOYED else Before).add_node(ask).add_node(side)
graph = builder.add_edge(START, "ask").add_edge(START, "side").compile()
