"""A graph in two versions, for `cairn check`. ../typescript/checking.ts has the same one."""

from typing import Annotated, Any, TypedDict

from langgraph.channels import UntrackedValue
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

Old = TypedDict("Old", {"euros": int, "__memo": str, "scratch": Annotated[str, UntrackedValue]})


class New(BaseModel):
    euros: int
    cents: int


def payment(state: Any, ask: str) -> Any:
    builder = StateGraph(state).add_node(ask, lambda _: interrupt("pay?") and None).add_node("pay", lambda _: None)
    return builder.add_edge(START, ask).add_edge(ask, "pay")


# The second version renames a node, loses a deferred one and two keys, and requires a new key.
payment_1 = payment(Old, "approve").add_node("tidy", lambda _: None, defer=True).add_edge("pay", "tidy").compile()
payment_2 = payment(New, "review").compile()
