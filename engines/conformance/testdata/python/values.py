"""A graph that shows objects in every way that a graph can. ../typescript/values.ts has that language's."""

import collections
import dataclasses
import datetime
import enum
import pathlib
import types
import uuid
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

import langgraph.types
import numpy
import pydantic
import pydantic.v1
from langchain_core.documents import Document
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Send, interrupt


@dataclasses.dataclass
class Line:
    price: Decimal


class Order(pydantic.BaseModel):
    lines: list[Line]
    token: pydantic.SecretStr | None = None


class OldOrder(pydantic.v1.BaseModel):
    day: datetime.date


class Rate(enum.Enum):
    HALF = Decimal("0.5")


class Point(NamedTuple):
    x: int


class Moment(datetime.datetime):
    pass


class Frame:
    def to_dict(self) -> dict[str, Any]:
        return {"rows": 2}


class Client:
    def __repr__(self) -> str:
        return "Client(key='secret')"


NOON = datetime.datetime(2030, 1, 31, 12, tzinfo=datetime.UTC)
# The library's serializer gives these back as they were.
STORED = {
    "send": Send("node", {"n": 1}),
    "command": Command(update={"n": 1}, goto=[Send("node", 1)]),
    "interrupt": Interrupt("why?", id="i"),
    "document": Document("text", metadata={"page": 1}),
    "item": Item(value={"n": 1}, key="k", namespace=("a",), created_at=NOON, updated_at=NOON),
    "model": Order(lines=[Line(Decimal("1.50"))]),
    "old_model": OldOrder(day=NOON.date()),
    "enum": Rate.HALF,
    "collections": [{1}, frozenset([2]), collections.deque([3]), Point(4)],
    "texts": [pathlib.PurePosixPath("/a"), uuid.UUID(int=1), b"\xff"],
    "times": [NOON, datetime.timedelta(seconds=1.5)],
    "array": numpy.arange(4).reshape(2, 2).T,
}
STREAMED = {
    "error": KeyError("k"),
    # The oldest supported library has no Overwrite.
    "overwrite": langgraph.types.Overwrite([1]) if hasattr(langgraph.types, "Overwrite") else None,
    "numbers": [Decimal("NaN"), Decimal("1E+400"), numpy.float32(0.5), 1j],
    "collections": [{"a": 1}.values(), collections.UserList([2]), types.SimpleNamespace(a=3)],
    "subclass": Moment(2030, 1, 31),
    "own_method": Frame(),
    "secret": Order(lines=[], token=pydantic.SecretStr("secret")),
    "no_data": [Client(), Client, len],
}


class Held(TypedDict, total=False):
    held: Any


def hold(state: Held) -> Held:
    get_stream_writer()(STREAMED)
    return {"held": STORED}


values = StateGraph(Held).add_node(hold).add_node("ask", lambda _: interrupt(STORED))
values.add_edge(START, "hold").add_edge("hold", "ask")
