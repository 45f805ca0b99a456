"""Chats that grow by a message at each step, and a node that talks while its checkpoints cannot be stored."""

import asyncio
import random
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, StateGraph, add_messages


class Chat(TypedDict):
    messages: Annotated[list[Any], add_messages]
    steps: int


def add_batches(messages: Any, batches: Any) -> Any:
    return add_messages(messages, [message for batch in batches for message in batch])


class DeltaChat(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(add_batches, snapshot_frequency=25)]
    steps: int


def chat_over(schema: Any) -> Any:
    async def answer(state: dict[str, Any]) -> dict[str, Any]:
        number = len(state["messages"])
        text = random.Random(number).randbytes(600).hex()
        return {"messages": [AIMessage(text, id=str(number))], "steps": state["steps"] - 1}

    builder = StateGraph(schema).add_node(answer, input_schema=schema).add_edge(START, "answer")
    return builder.add_conditional_edges("answer", lambda state: "answer" if state["steps"] > 0 else END).compile()


chat = chat_over(Chat)
delta_chat = chat_over(DeltaChat)
nested_chat = StateGraph(Chat).add_node("inner", chat.builder.compile(checkpointer=True)).add_edge(START, "inner")


class Talk(TypedDict):
    folder: str
    megabytes: int


def mark(state: Talk, name: str) -> None:
    Path(state["folder"], name).touch()


async def until(state: Talk, name: str) -> None:
    while not Path(state["folder"], name).exists():  # noqa: ASYNC110, ASYNC240 (the test signals by files)
        await asyncio.sleep(0.02)


async def quiet(state: Talk) -> dict[str, Any]:
    await until(state, "go")
    return {}


async def talk(state: Talk) -> None:
    write = get_stream_writer()
    mark(state, "started")
    try:
        await until(state, "go")
        for number in range(state["megabytes"] * 10):
            write([number, "x" * 100_000])
            await asyncio.sleep(0.002)
        mark(state, "talked")
        await until(state, "finish")
    except asyncio.CancelledError:
        mark(state, "cancelled")
        raise


# The quiet nodes' writes fill a window, and the server waits for its commit while `talk` goes on.
talker = StateGraph(Talk).add_node(talk).add_edge(START, "talk")
for number in range(20):
    talker.add_node(f"quiet_{number}", quiet).add_edge(START, f"quiet_{number}")
