import asyncio
import operator
import os
from typing import Annotated, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class Context(TypedDict, total=False):
    greeting: str


async def answer(state, runtime):
    text = f"{(runtime.context or {}).get('greeting', 'You said')} {state['messages'][-1].text}"
    return {"messages": [await GenericFakeChatModel(messages=iter([text])).ainvoke(state["messages"])]}


chat = StateGraph(MessagesState, context_schema=Context).add_node(answer).add_edge(START, "answer")


class Steps(TypedDict, total=False):
    log: Annotated[list, operator.add]
    gate: str
    ask: str
    fail: str


def first(state):
    get_stream_writer()({"progress": 1})
    return {"log": ["first"]}


async def second(state):
    while state.get("gate") and not await asyncio.to_thread(os.path.exists, state["gate"]):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    if state.get("fail"):
        raise ValueError(state["fail"])
    return {"log": [interrupt(state["ask"]) if state.get("ask") else "second"]}


steps = StateGraph(Steps).add_sequence([first, second]).add_edge(START, "first")
nested = StateGraph(Steps).add_node("inner", steps.compile()).add_edge(START, "inner")
