"""Graphs for the thread protocol. graphs.mjs has the same ones."""

import asyncio
import contextlib
import json
import os
import re
import uuid
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.stream import CustomTransformer, StreamChannel, StreamTransformer
from langgraph.types import Command, Send, interrupt


class Model(BaseChatModel):
    """Repeats what it is told a word at a time, and reports what a tool gave.

    "call TOOL TEXT" calls a tool. Before the word "gate-X" it waits for that file, and at "boom" it raises.
    """

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _astream(self, messages, *args, **kwargs):
        last = messages[-1]
        if last.type == "human" and last.text.startswith("call "):
            _, name, text = last.text.split(" ", 2)
            arguments = json.dumps({"text": text} | ({"subagent_type": "helper"} if name == "task" else {}))
            first = {"name": name, "id": f"call_{uuid.uuid4().hex}", "args": arguments[:5], "index": 0}
            for call in (first, {"args": arguments[5:], "index": 0}):
                yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[call]))
            return
        for word in re.findall(r"\S+\s*", f"{'Result' if last.type == 'tool' else 'Echo'}: {last.text}"):
            while word.startswith("gate-") and not (Path(os.environ["GATES"]) / word.strip()).exists():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if word.strip() == "boom":
                raise ValueError("the model broke")
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
            await asyncio.sleep(0)


helper = create_agent(Model(), name="helper")


@tool
async def shout(text: str) -> str:
    """Gives the text in capitals."""
    return text.upper()


@tool
async def refund(text: str) -> str:
    """Asks a person first."""
    answer = interrupt({"action_requests": [{"name": "refund", "args": {"text": text}}]})
    return f"{answer['decisions'][0]['type']} {text}"


@tool
async def delegate(text: str) -> str:
    """Hands the text to another agent."""
    return (await helper.ainvoke({"messages": [("human", text)]}))["messages"][-1].text


@tool
async def task(text: str, subagent_type: str) -> str:
    """As delegate, in the form that useStream takes for a subagent's. It outlives the subagent's failure."""
    try:
        return await delegate.coroutine(text)
    except ValueError:
        return "no answer"


@tool
async def sketch(text: str) -> list[dict]:
    """Gives content blocks. Only Python has it, since only there is a tool's result a message of the stream."""
    return [{"type": "text", "text": text}, {"type": "image", "base64": "AA==", "mime_type": "image/png"}]


agent = create_agent(Model(), tools=[shout, refund, delegate, task, sketch])


def chain(*nodes, **options):
    builder = StateGraph(MessagesState).add_sequence(nodes)
    return builder.add_edge(START, nodes[0][0]).compile(**options)


def side_by_side(**nodes):
    builder = StateGraph(MessagesState)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


async def speak(state):
    return {"messages": [await Model().ainvoke(state["messages"])]}


def asking(*questions):
    async def ask(state):
        return {"messages": [AIMessage(" ".join(f"{question}={interrupt(question)}" for question in questions))]}

    return ask


def saying(text):
    async def say(state):
        return {"messages": [await Model().ainvoke(text)]}

    return say


async def report(state):
    get_stream_writer()({"done": 1})
    get_stream_writer()({"name": "progress", "payload": 50})
    return {"messages": [AIMessage("reported")]}


async def announce(state):
    get_stream_writer()({"name": "progress", "percent": 50})
    return {"messages": [await FakeListChatModel(responses=["whole"], disable_streaming=True).ainvoke("hi")]}


async def spin(state):
    """Calls a subgraph that exceeds its recursion limit, which is no error of any of its tasks."""
    endless = StateGraph(MessagesState).add_node("again", lambda _: {}).add_edge(START, "again")
    with contextlib.suppress(GraphRecursionError):
        await endless.add_edge("again", "again").compile().ainvoke(state, {"recursion_limit": 2})
    return {}


def handing(node):
    return lambda _: Command(graph=Command.PARENT, goto=node, update={"messages": [AIMessage(f"to {node}")]})


class Steps(StreamTransformer):
    required_stream_modes = ("updates",)

    def init(self):
        self.steps = StreamChannel("steps")
        return {"steps": self.steps}

    def process(self, event):
        if event["method"] == "updates":
            self.steps.push({"after": next(iter(event["params"]["data"]))})
        return True


nested = chain(("inner", chain(("speak", speak))), ("last", saying("bye")))
nested_ask = chain(("inner", chain(("ask", asking("sure")))), ("last", saying("bye")))
twice = chain(("ask", asking("first", "second")))
both = side_by_side(left=asking("left"), right=asking("right"))
chorus = side_by_side(left=saying("a b c d e"), right=saying("1 2 3 4 5"))
custom = chain(("report", report), transformers=[Steps])
announcing = chain(("announce", announce), ("report", report), transformers=[CustomTransformer])
spinning = chain(("spin", spin))
hands_over = chain(("inner", chain(("up", handing("out")))), ("out", handing("billing")))
sends_over = chain(("out", handing([Send("billing", {})])))
stepwise = chain(("speak", speak), ("last", saying("bye")), interrupt_before=["last"])


class WithoutEventStream(CompiledStateGraph):
    """It lacks astream_events(version="v3"), which the library has deprecated."""

    astream_events = stream_events = _apregel_stream_v3 = _pregel_stream_v3 = property()


class WithoutTransformers(WithoutEventStream):
    """It also lacks the stream transformers and the block events, which are deprecated with that."""

    stream_transformers = property(fset=lambda *_: None)

    def astream(self, given, config, **options):
        kept = {key: value for key, value in config["configurable"].items() if key != "__pregel_stream_messages_v2"}
        return super().astream(given, config | {"configurable": kept}, **options)


custom_reduced = custom.copy()
custom_reduced.__class__ = WithoutEventStream
plain = create_agent(Model(), tools=[shout])
plain.__class__ = WithoutTransformers
