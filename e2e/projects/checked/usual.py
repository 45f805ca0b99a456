"""Graphs of the kinds that projects usually have. Each asks a question on its way. usual.ts has the same ones."""

import operator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from deepagents import create_deep_agent
from langchain.agents import create_agent, middleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel, EphemeralValue, Topic, UntrackedValue
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.types import interrupt
from pydantic import BaseModel


class Scripted(BaseChatModel):
    """Makes one of its calls in each turn since the user's last message."""

    calls: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        asked = max(at for at, message in enumerate(messages) if message.type == "human")
        left = self.calls[sum(message.type == "ai" for message in messages[asked:]) :]
        calls = [{"id": f"call{len(messages)}", "name": name, "args": given} for name, given in left[:1]]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])


@tool
def refund() -> str:
    """Pays back."""
    return f"refunded: {interrupt('Sure?')}"


class Verdict(BaseModel):
    paid: bool


PLAN = ("write_todos", {"todos": [{"content": "Refund", "status": "pending"}]})

agent = create_agent(
    Scripted(calls=[PLAN, ("refund", {}), ("Verdict", {"paid": True})]),
    [refund],
    response_format=ToolStrategy(Verdict),
    middleware=[
        middleware.TodoListMiddleware(),
        middleware.ModelCallLimitMiddleware(run_limit=50),
        middleware.ToolCallLimitMiddleware(run_limit=50),
        middleware.SummarizationMiddleware(Scripted(calls=[]), trigger=("messages", 500)),
        middleware.HumanInTheLoopMiddleware({"refund": True}),
    ],
)

clerk = {"name": "clerk", "description": "Refunds.", "system_prompt": "Refund.", "tools": [refund]}
WRITE = ("write_file", {"file_path": "/note.md", "content": "A refund"})
deep = create_deep_agent(
    Scripted(calls=[WRITE, ("task", {"subagent_type": "clerk", "description": "Refund"})]),
    subagents=[clerk | {"model": Scripted(calls=[("refund", {})])}],
    interrupt_on={"write_file": True, "refund": True},
)


@task
def question(text):
    return interrupt(text)


@entrypoint()
def functional(given, *, previous=None):
    answers = [question("One?").result(), interrupt("Two?"), question("Three?").result()]
    return entrypoint.final(value=answers, save=[*(previous or []), *answers])


def asking(state, update):
    """One node finishes while another waits."""
    builder = StateGraph(state).add_node("first", lambda _: update).add_node("side", lambda _: update)
    builder.add_node("ask", lambda _: interrupt("Go on?") and None).add_node("last", lambda _: update, defer=True)
    builder.add_edge(START, "first").add_edge("first", "ask").add_edge("first", "side")
    return builder.add_edge(["ask", "side"], "last").compile()


class Channels(MessagesState):
    delta: Annotated[list, DeltaChannel(lambda old, writes: sum(writes, old), snapshot_frequency=2)]
    untracked: Annotated[str, UntrackedValue]
    ephemeral: Annotated[str, EphemeralValue]
    topic: Annotated[list, Topic(str)]
    remaining: RemainingSteps


class Model(BaseModel):
    when: datetime | None = None
    verdict: Verdict | None = None
    log: Annotated[list[str], operator.add] = []


@dataclass
class Record:
    log: Annotated[list[str], operator.add] = field(default_factory=list)


SAID = {"messages": [AIMessage("said")]}
chat = asking(MessagesState, SAID)
channels = asking(Channels, {"delta": [1], "untracked": "u", "ephemeral": "e", "topic": "t"})
typed = asking(Model, {"when": datetime.now(UTC), "verdict": Verdict(paid=True), "log": ["x"]})
record = asking(Record, {"log": ["x"]})
nested = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile()
