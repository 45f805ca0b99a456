"""Graphs to measure a server with: no model, no network."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

# Seeded pseudo-English. Integer arithmetic only, so both languages write the same text.

COMMON = [
    "the",
    "of",
    "and",
    "to",
    "a",
    "in",
    "is",
    "that",
    "it",
    "for",
    "was",
    "on",
    "with",
    "as",
    "be",
    "at",
    "by",
    "this",
    "from",
    "or",
    "have",
    "an",
    "they",
    "which",
    "one",
    "you",
    "had",
    "not",
    "but",
    "what",
    "all",
    "were",
    "when",
    "we",
    "there",
    "can",
    "more",
    "if",
    "will",
    "about",
    "their",
    "would",
    "other",
    "into",
    "could",
    "time",
    "these",
    "first",
    "people",
    "after",
    "because",
]
ONSETS = ["b", "c", "d", "f", "g", "h", "l", "m", "n", "p", "r", "s", "t", "v", "w", "st", "tr", "pr", "ch", "sh"]
VOWELS = ["a", "e", "i", "o", "u", "ea", "ou", "e"]
ENDINGS = ["n", "r", "t", "s", "d", "l", "ng", "tion", "ment", "ly", "ed", "er"]


def dice(seed: int) -> Callable[[int], int]:
    """Return roll(n), giving 0..n-1 from a Lehmer generator."""
    x = (seed * 7919 + 104729) % 2147483646 + 1

    def roll(n: int) -> int:
        nonlocal x
        x = x * 48271 % 2147483647
        return x % n

    return roll


def make_vocabulary(size: int) -> list[str]:
    roll = dice(0)
    words = []
    for _ in range(size):
        word = ""
        for _ in range(1 + roll(2)):
            word += ONSETS[roll(len(ONSETS))] + VOWELS[roll(len(VOWELS))]
        words.append(word + ENDINGS[roll(len(ENDINGS))])
    return words


VOCABULARY = make_vocabulary(2048)


def pick_word(roll: Callable[[int], int]) -> str:
    """Low ranks are drawn far more often than high ones, as in real text."""
    if roll(100) < 45:
        return COMMON[roll(1 + roll(len(COMMON)))]
    return VOCABULARY[roll(16 << roll(8))]


def prose(seed: int, size: int) -> str:
    """Return exactly `size` ASCII characters of sentences."""
    roll = dice(seed)
    text = ""
    while len(text) < size:
        text += " ".join(pick_word(roll) for _ in range(6 + roll(14))).capitalize() + ". "
    return text[: size - 1] + "."


def chain(state: type, *nodes: Callable[..., Any]):
    """Compile a graph that runs the nodes once each, in order."""
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


# echo


async def reply(state: MessagesState):
    return {"messages": [AIMessage(f"echo: {state['messages'][-1].content}")]}


echo = chain(MessagesState, reply)


# steps


class StepsState(TypedDict, total=False):
    n: int
    count: int
    sleep_ms: int
    trace_file: str


def append_line(path: str, number: int) -> None:
    with open(path, "a") as f:
        f.write(f"{number}\n")


async def step(state: StepsState):
    count = state.get("count", 0) + 1
    if state.get("trace_file"):
        await asyncio.to_thread(append_line, state["trace_file"], count)
    if state.get("sleep_ms"):
        await asyncio.sleep(state["sleep_ms"] / 1000)
    return {"count": count}


async def step_again(state: StepsState):
    return "step" if state["count"] < state["n"] else END


steps = (
    StateGraph(StepsState)
    .add_node(step)
    .add_edge(START, "step")
    .add_conditional_edges("step", step_again, ["step", END])
    .compile()
)


# chat


def lookup_call(seed: int) -> AIMessage:
    call = {"id": f"call_{seed}", "name": "lookup", "args": {"query": prose(seed, 100)}}
    return AIMessage("", tool_calls=[call])


async def call_tool(state: MessagesState):
    return {"messages": [lookup_call(len(state["messages"]))]}


async def run_tool(state: MessagesState):
    call_id = state["messages"][-1].tool_calls[0]["id"]
    text = prose(len(state["messages"]), 1100)
    return {"messages": [ToolMessage(text, tool_call_id=call_id, name="lookup")]}


async def answer(state: MessagesState):
    return {"messages": [AIMessage(prose(len(state["messages"]), 800))]}


chat = chain(MessagesState, call_tool, run_tool, answer)


# agent: the turns of chat, made by create_agent


@tool
async def lookup(query: str) -> str:
    """Looks something up."""
    return prose(sum(query.encode()), 1100)


class LookupModel(BaseChatModel):
    """Answers a user with a tool call, and its result with text."""

    @property
    def _llm_type(self) -> str:
        return "lookup"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs) -> ChatResult:
        seed = len(messages)
        message = lookup_call(seed) if messages[-1].type == "human" else AIMessage(prose(seed, 800))
        return ChatResult(generations=[ChatGeneration(message=message)])


agent = create_agent(LookupModel(), [lookup])


# tokens


class CountingModel(BaseChatModel):
    """Says "t0 t1 t2 ... ", one chunk per token, without pausing."""

    n: int

    @property
    def _llm_type(self) -> str:
        return "counting"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs) -> ChatResult:
        text = "".join(f"t{i} " for i in range(self.n))
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs) -> AsyncIterator[ChatGenerationChunk]:
        for i in range(self.n):
            yield ChatGenerationChunk(message=AIMessageChunk(f"t{i} "))


class TokensState(MessagesState):
    n: int


async def speak(state: TokensState):
    return {"messages": [await CountingModel(n=state["n"]).ainvoke("count")]}


tokens = chain(TokensState, speak)


# approve


class ApproveState(TypedDict, total=False):
    question: str
    decision: Any


async def ask(state: ApproveState):
    return {"decision": interrupt({"question": state.get("question", "Approve?")})}


approve = chain(ApproveState, ask)


# memory


class MemoryState(TypedDict, total=False):
    key: str
    text: str
    recalled: str | None


NAMESPACE = ("yardstick", "memory")


async def remember(state: MemoryState):
    if state.get("text") is not None:
        await get_store().aput(NAMESPACE, state["key"], {"text": state["text"]})
    return {}


async def recall(state: MemoryState):
    item = await get_store().aget(NAMESPACE, state["key"])
    return {"recalled": item.value["text"] if item else None}


memory = chain(MemoryState, remember, recall)


# fail


async def explode(state: MessagesState):
    raise ValueError("yardstick: deliberate failure")


fail = chain(MessagesState, explode)
