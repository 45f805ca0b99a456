"""The graphs that the conformance suite runs. ../typescript/graphs.ts has the same ones."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

Json = dict[str, Any]


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


class Boom(Exception):
    pass


def first(state: Log) -> Json:
    return {"log": ["first"]}


async def second(state: Log, config: RunnableConfig) -> Json:
    """Streams a custom event, and then does what the setting `act` says."""
    get_stream_writer()("working")
    match config["configurable"].get("act"):
        case "fail":
            raise Boom("it broke")
        case "hang":
            await asyncio.Event().wait()
        case "ask":
            return {"log": [interrupt("go on?")]}
    return {"log": ["second"]}


def third(state: Log) -> Json:
    return {"log": ["third"]}


steps = StateGraph(Log).add_sequence([first, second, third]).add_edge(START, "first")

# Runs `steps` as its only node.
nested = StateGraph(Log).add_node("inner", steps.compile()).add_edge(START, "inner")

# One node asks two questions in turn.
ask = StateGraph(Log).add_node("ask", lambda _: {"log": [interrupt("one?"), interrupt("two?")]}).add_edge(START, "ask")

# Two nodes ask at the same time.
ask_both = (
    StateGraph(Log)
    .add_node("left", lambda _: {"log": ["left " + interrupt("left?")]})
    .add_node("right", lambda _: {"log": ["right " + interrupt("right?")]})
    .add_edge(START, "left")
    .add_edge(START, "right")
)


def add_positive(total: int, amount: int) -> int:
    if amount < 0:
        raise Boom("negative")
    return total + amount


class Total(TypedDict):
    total: Annotated[int, add_positive]


# Its reducer refuses a negative amount, and its node asks for one more amount.
picky = StateGraph(Total).add_node("ask", lambda _: {"total": interrupt("how much?")}).add_edge(START, "ask")


class Note(TypedDict, total=False):
    key: str
    text: str
    previous: str | None


async def swap(state: Note) -> Json:
    """Stores the text under the key, and returns the text that was there."""
    item = await get_store().aget(("notes",), state["key"])
    await get_store().aput(("notes",), state["key"], {"text": state["text"]})
    return {"previous": item and item.value["text"]}


remember = StateGraph(Note).add_node(swap).add_edge(START, "swap")


class Answer(TypedDict):
    answer: str


class Working(Answer):
    question: str
    draft: str


def reply(state: Working) -> Json:
    return {"answer": state["question"] + "!", "draft": "internal"}


# Its output schema has only one of the state's keys.
narrowed = StateGraph(Working, Answer, output_schema=Answer).add_node(reply).add_edge(START, "reply")


def chosen(config: RunnableConfig) -> Any:
    """Names its node by whether it is made for a run."""
    settings = config["configurable"]
    name = "real" if settings["__is_for_execution__"] else "stub"
    entry = f"{name}, {'with' if hasattr(settings['__pregel_checkpointer'], 'aput') else 'without'} the checkpointer"
    return StateGraph(Log).add_node(name, lambda _: {"log": [entry]}).add_edge(START, name)


made: Json = {}


def kept(config: RunnableConfig) -> Any:
    return made.setdefault("graph", steps.compile().with_config(config))


class SaverRequest(TypedDict, total=False):
    prune: list[str]
    strategy: str
    filter: Json
    limit: int
    found: list[str]


async def use_saver(state: SaverRequest, config: RunnableConfig) -> Json:
    """Prunes threads, or lists checkpoints without naming a thread and returns the thread of each."""
    checkpointer = config["configurable"]["__pregel_checkpointer"]
    if "prune" in state:
        await checkpointer.aprune(state["prune"], strategy=state["strategy"])
        return {}
    query = {"filter": state["filter"], "limit": state.get("limit")}
    found = [saved.config async for saved in checkpointer.alist(None, **query)]
    assert found == [saved.config for saved in checkpointer.list({}, **query)]
    return {"found": [config["configurable"]["thread_id"] for config in found]}


saver = StateGraph(SaverRequest).add_node(use_saver).add_edge(START, "use_saver")


async def speak(state: MessagesState, config: RunnableConfig) -> Json:
    """Says "hi": from a model, a letter at a time, if the setting `act` is "stream", and otherwise whole."""
    if config["configurable"].get("act") == "stream":
        return {"messages": [await FakeListChatModel(responses=["hi"]).ainvoke(state["messages"])]}
    return {"messages": [AIMessage("hi", id="whole")]}


chat = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
