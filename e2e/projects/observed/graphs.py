import asyncio
import logging
import os
import sys
from typing import TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from opentelemetry import trace


class State(TypedDict, total=False):
    name: str
    current_span: str


async def in_pieces(state):
    print("hello", end=" ")
    await asyncio.sleep(0.05)
    print(state["name"])
    logging.getLogger("shop").warning("careful %s", state["name"])


def on_a_thread(state):
    print("stderr", state["name"], file=sys.stderr)
    sys.stdout.buffer.write(b"raw bytes\n")
    print("unfinished", state["name"], end="")


talk = StateGraph(State).add_sequence([in_pieces, on_a_thread]).add_edge(START, "in_pieces")


@tool
def look_up(word: str) -> str:
    """Looks a word up."""
    return word


def work(state):
    answer = AIMessage("hi", usage_metadata={"input_tokens": 3, "output_tokens": 5, "total_tokens": 8})
    GenericFakeChatModel(messages=iter([answer])).invoke(state["name"])
    look_up.invoke({"word": state["name"]})
    return {"current_span": format(trace.get_current_span().get_span_context().span_id, "016x")}


inner = StateGraph(State).add_node(work).add_edge(START, "work").compile()
nested = StateGraph(State).add_node("outer", inner).add_edge(START, "outer")


def last(state):
    if state["name"] == "ask":
        interrupt("ok?")
    if state["name"] == "crash":
        os._exit(1)
    raise KeyError(state["name"])


end = StateGraph(State).add_node(last).add_edge(START, "last")
