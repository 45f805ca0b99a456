"""Chats whose every turn adds the same amount of text that does not compress away."""

import random
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages


def noise(seed: object) -> str:
    return random.Random(str(seed)).randbytes(300).hex()


@tool
async def lookup(query: str) -> str:
    """Looks something up."""
    return noise(query)


class ScriptedModel(BaseChatModel):
    """Answers a user with three parallel tool calls, and their results with text."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        ids = [f"call-{len(messages)}-{n}" for n in range(3)]
        calls = [{"id": call, "name": "lookup", "args": {"query": call}} for call in ids]
        answer = AIMessage("", tool_calls=calls) if messages[-1].type == "human" else AIMessage(noise(len(messages)))
        return ChatResult(generations=[ChatGeneration(message=answer)])


agent = create_agent(ScriptedModel(), [lookup])
agent_as_subgraph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")


def add_batches(messages: Any, batches: Any) -> Any:
    return add_messages(messages, [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(add_batches, snapshot_frequency=25)]


async def answer(state: DeltaState) -> dict[str, Any]:
    return {"messages": [AIMessage(noise(len(state["messages"])))]}


delta_chat = StateGraph(DeltaState).add_node(answer).add_edge(START, "answer")
