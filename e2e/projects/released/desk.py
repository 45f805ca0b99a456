"""The graph of the threads in e2e/releases. They name its nodes and channels, so those must stay as they are."""

import asyncio
import operator
import os
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_store
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt


class Review(TypedDict):
    text: str
    verdict: str


class State(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
    log: Annotated[list[str], operator.add]
    verdict: str


def said(state: State) -> str:
    return state["messages"][-1].text.split()[0]


def draft(state: Review) -> dict[str, str]:
    return {"text": "the draft"}


def approve(state: Review) -> dict[str, str]:
    return {"verdict": f"{state['text']} is {interrupt('approve?')}"}


def listen(state: State) -> dict[str, Any]:
    return {"log": [f"heard {said(state)}"]}


async def reply(state: State, config: RunnableConfig) -> dict[str, Any]:
    word = said(state)
    if word == "slow" and os.environ.get("HOLD_SLOW_RUNS"):
        await asyncio.Event().wait()
    await get_store().aput(("replies", "python"), word, {"word": word}, index=False)
    tone = config["configurable"].get("tone", "plain")
    return {"messages": [AIMessage(f"{tone} reply to {word}")], "log": [f"{tone} reply"]}


def embed(texts: list[str]) -> list[list[float]]:
    return [[text.count(word) + 0.25 for word in ("tea", "coffee", "cake")] for text in texts]


review = StateGraph(Review).add_sequence([draft, approve]).add_edge(START, "draft").compile()
builder = StateGraph(State).add_node(listen).add_node("review", review).add_node(reply)
builder.add_edge(START, "listen").add_edge("review", "reply")
builder.add_conditional_edges("listen", lambda state: "review" if said(state) == "ask" else "reply")
graph = builder.compile()
