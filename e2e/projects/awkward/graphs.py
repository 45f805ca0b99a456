import dataclasses
import datetime
import decimal
import enum
import operator
import os
import pathlib
import threading
import uuid
from typing import Annotated, Any, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt


@dataclasses.dataclass
class Point:
    x: float
    name: str


class Colour(enum.Enum):
    RED = "red"


class Plain:
    pass


def cycle():
    items = [1]
    items.append(items)
    return items


MADE = {
    "nul": lambda: "a\x00b",
    "surrogate": lambda: "a\ud83db",
    "line breaks": lambda: "a\r\n\ndata: b\u2028\x85",
    "not finite": lambda: [float("nan"), float("inf"), -float("inf")],
    "beyond 64 bits": lambda: [2**64, -(2**70)],
    "beyond a double": lambda: 10**400,
    "5000 digits": lambda: 10**5000,
    "odd keys": lambda: {1: "a", None: "b", (1, 2): "c", "\x00": "d"},
    "surrogate key": lambda: {"\ud83d": 1},
    "bytes": lambda: b"\xff\x00",
    "set": lambda: {1},
    "date": lambda: datetime.date(2030, 1, 31),
    "decimal": lambda: decimal.Decimal("1.10"),
    "uuid": lambda: uuid.UUID(int=1),
    "path": lambda: pathlib.PurePosixPath("/a"),
    "enum": lambda: Colour.RED,
    "dataclass": lambda: Point(float("nan"), "\x00"),
    "object": Plain,
    "cycle": cycle,
    "lock": threading.Lock,
}


class Echo(TypedDict, total=False):
    make: str
    size: int
    then: str
    value: Any
    answer: Any
    seen: dict


def produce(state, config):
    value = MADE[state["make"]]() if state.get("make") else state.get("value")
    if state.get("size"):
        value = os.urandom(state["size"] // 2).hex()
    if state.get("then") == "raise":
        raise ValueError(value)
    if state.get("then") == "write":
        get_stream_writer()(value)
        return {}
    if state.get("then") == "look":
        return {"seen": {key: str(config["configurable"].get(key)) for key in value}}
    return {"value": value}


def pause(state):
    if state.get("then") == "ask":
        return {"answer": interrupt("Go on?" if state.get("size") else state["value"])}
    return {}


echo = StateGraph(Echo).add_sequence([produce, pause]).add_edge(START, "produce")


class Strict(TypedDict, total=False):
    total: Annotated[int, operator.add]
    messages: Annotated[list, add_messages]


strict = StateGraph(Strict).add_node("add", lambda state: {"total": 1}).add_edge(START, "add")

ODD_NAME = "a\r\nevent error\n\nb \x00é"
odd_names = StateGraph(Echo).add_node(ODD_NAME, echo.compile()).add_edge(START, ODD_NAME)
