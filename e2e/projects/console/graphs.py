"""Graphs that give the console something of every kind to show."""

import asyncio
import operator
import os
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel, Field

from agent import refund_order
from scripted_model import ScriptedModel

SOURCES = ["news", "filings", "papers"]


class Brief(BaseModel):
    topic: str = Field(description="What to find out")
    depth: Literal["quick", "thorough"] = "quick"
    sources: int = Field(2, description="How many sources to search")
    review: bool = Field(False, description="Ask a person before publishing")


class Report(TypedDict, total=False):
    topic: str
    depth: str
    sources: int
    review: bool
    findings: Annotated[list[dict], operator.add]
    draft: str
    verdict: object


class Draft(TypedDict, total=False):
    topic: str
    draft: str


def plan(state):
    command, _, path = state["topic"].partition(" ")
    if command == "crash-once" and not Path(path).exists():
        Path(path).touch()
        os._exit(9)
    return {"sources": state.get("sources", 2)}


def fan_out(state: Report):
    return [Send("search", {"topic": state["topic"], "source": source}) for source in SOURCES[: state["sources"]]]


def search(task):
    if "paywall" in task["topic"] and task["source"] == "news":
        raise PermissionError(f"the {task['source']} archive answered 403 for {task['topic']!r}")
    return {"findings": [{"source": task["source"], "summary": f"Three items on {task['topic']}", "score": 0.82}]}


def outline(state):
    return {"draft": f"# {state['topic']}"}


def compose(state):
    return {"draft": state["draft"] + "\n\nDemand is rising, and supply lags by about two quarters."}


def review(state):
    if state.get("review"):
        return {"verdict": interrupt({"question": "Publish this report?", "draft": state["draft"]})}
    return {"verdict": True}


write = StateGraph(Draft).add_sequence([outline, compose]).add_edge(START, "outline").compile()
research = (
    StateGraph(Report, input_schema=Brief)
    .add_node(plan)
    .add_node(search)
    .add_node("write", write)
    .add_node(review)
    .add_edge(START, "plan")
    .add_conditional_edges("plan", fan_out, ["search"])
    .add_edge("search", "write")
    .add_edge("write", "review")
    .compile()
)


class Chat(MessagesState):
    # A turn is four messages. With `spread` one comes every fifth step; otherwise all come in the last.
    steps: int
    turns: int
    spread: bool


def turn(number):
    call = {"name": "look_up_order", "args": {"order_id": number}, "id": f"call_{number}"}
    return [
        HumanMessage(f"Where is order {number}?"),
        AIMessage("", tool_calls=[call]),
        ToolMessage(f"Order {number} left the warehouse. " * 40, tool_call_id=call["id"], name=call["name"]),
        AIMessage(f"Order **{number}** is on its way.\n\n" + "- It passed another depot on the way to you.\n" * 12),
    ]


def talk(state):
    done, left = len(state["messages"]) // 4, state["steps"] - 1
    due = state["turns"] - left // 5 if state.get("spread") or left == 0 else 0
    return {"steps": left, "messages": [message for number in range(done, due) for message in turn(number + 1)]}


long_chat = (
    StateGraph(Chat)
    .add_node(talk)
    .add_edge(START, "talk")
    .add_conditional_edges("talk", lambda state: "talk" if state["steps"] else END, ["talk", END])
    .compile()
)


async def speak(state):
    """Streams its answer, and then ends only once the file that the message names exists."""
    answer = await GenericFakeChatModel(messages=iter(["It comes one word at a time"])).ainvoke(state["messages"])
    while not await asyncio.to_thread(Path(state["messages"][-1].text).exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return {"messages": [answer]}


slow_talker = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak").compile()


per_call = HumanInTheLoopMiddleware(
    {"refund_order": {"allowed_decisions": ["edit", "respond"]}}, interrupt_mode="per_call"
)
careful = create_agent(ScriptedModel(), tools=[refund_order], middleware=[per_call])


class Question(TypedDict, total=False):
    asked: object
    answer: object


def ask(state):
    if state["asked"] == "What next?":
        return {"answer": interrupt(state["asked"], response_schema=Brief).model_dump()}
    return {"answer": interrupt(state["asked"])}


asker = StateGraph(Question).add_node(ask).add_edge(START, "ask").compile()
