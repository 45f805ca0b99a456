"""The kinds of graph, state and channel that a project may have."""

import operator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.channels.untracked_value import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel


class Log(TypedDict):
    log: Annotated[list[Any], operator.add]


def logging(entry: Any) -> Any:
    return StateGraph(Log).add_node("write", lambda state: {"log": [entry]}).add_edge(START, "write")


builder = logging("built")
own_checkpointer = logging("own").compile(InMemorySaver())


@task
def square(number: int) -> int:
    return number * number


@entrypoint()
def total(numbers: list[int], *, previous: int | None = None) -> entrypoint.final[dict[str, int], int]:
    added = sum(future.result() for future in [square(number) for number in numbers])
    return entrypoint.final(value={"added": added, "before": previous or 0}, save=(previous or 0) + added)


drafts: list[str] = []


@task
async def draft(topic: str) -> str:
    drafts.append(topic)
    return f"draft {drafts.count(topic)}"


@entrypoint()
async def reviewed(topic: str) -> list[Any]:
    text = await draft(topic)
    return [text, interrupt(text)]


class Item(BaseModel):
    name: str
    price: float = 1.5


class Basket(BaseModel):
    items: Annotated[list[Item], operator.add] = []
    seen: str = ""


class Shop(BaseModel):
    stock: Item


def buy(state: Basket, runtime: Runtime[Shop]) -> dict[str, Any]:
    return {"items": [runtime.context.stock], "seen": ",".join(item.name for item in state.items)}


pydantic_state = StateGraph(Basket, context_schema=Shop).add_node(buy).add_edge(START, "buy").compile(name="Shop")


@dataclass
class Point:
    x: int


@dataclass
class Walk:
    path: Annotated[list[Point], operator.add] = field(default_factory=list)


@dataclass
class Stride:
    length: int = 1


async def advance(state: Walk, runtime: Runtime[Stride]) -> dict[str, Any]:
    return {"path": [Point((state.path[-1].x if state.path else 0) + runtime.context.length)]}


dataclass_state = StateGraph(Walk, context_schema=Stride).add_node(advance).add_edge(START, "advance")


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Working(Question, Answer):
    schema: int
    handle: InMemorySaver
    scratch: Annotated[str, UntrackedValue(str)]


class Tone(TypedDict):
    tone: str


def reply(state: Working, runtime: Runtime[Tone]) -> dict[str, Any]:
    return {"answer": state["question"] + runtime.context["tone"], "schema": 1, "scratch": "not stored"}


narrowed = (
    StateGraph(Working, Tone, input_schema=Question, output_schema=Answer).add_node(reply).add_edge(START, "reply")
)


def extend(log: list[Any], batches: Any) -> list[Any]:
    return [*log, *(entry for batch in batches for entry in batch)]


class DeltaLog(TypedDict):
    log: Annotated[list[Any], DeltaChannel(extend, snapshot_frequency=5)]


def acknowledge(state: DeltaLog) -> dict[str, Any]:
    last = state["log"][-1]
    return {"log": [interrupt("?") if last == "?" else last.lower()]}


delta = StateGraph(DeltaLog).add_node(acknowledge).add_edge(START, "acknowledge")


class Transcript(TypedDict):
    messages: Annotated[list[Any], TranscriptChannel(list)]


def count(state: Transcript) -> dict[str, Any]:
    return {"messages": [AIMessage(str(len(state["messages"])))]}


transcript = StateGraph(Transcript).add_sequence([("one", count), ("two", count)]).add_edge(START, "one")
