"""A chat that waits for an approval. With VERSION=new, its node and a key of its state have other names."""

import os
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt

NODE, KEY = ("review", "subject") if os.environ["VERSION"] == "new" else ("approve", "topic")
State = TypedDict("State", {"messages": Annotated[list, add_messages], KEY: str})


def ask(_):
    return {"messages": [interrupt("Send it?")]}


graph = StateGraph(State).add_node(NODE, ask).add_edge(START, NODE).compile()


def upgrade(values):
    return {"messages": values["messages"], "subject": values["topic"]}
