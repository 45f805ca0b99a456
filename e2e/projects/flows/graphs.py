"""Small graphs, one for each way that a run can go. Tests also run them in process, to compare."""

import operator
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Command, Send, interrupt


class Log(TypedDict, total=False):
    log: Annotated[list[Any], operator.add]
    note: Any


def chain(state: type, checkpointer: Any = None, context: Any = None, **nodes: Any) -> Any:
    builder = StateGraph(state, context_schema=context).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer)


def logs(name: str) -> Any:
    def node(state: Log) -> Log:
        get_stream_writer()({"at": name})
        return {"log": [name]}

    return node


def asks(question: str) -> Any:
    async def node(state: Log) -> Log:
        return {"log": [interrupt(question)]}

    return node


def explode(state: Log) -> Log:
    if state.get("note") != "mended":
        raise ValueError("it broke")
    return {"log": ["recovered"]}


def wait_at_gate(state: Log) -> Log:
    gate = Path(state["note"])
    gate.with_suffix(".reached").touch()
    while not gate.exists():
        time.sleep(0.02)
    return {"log": ["passed"]}


steps = chain(Log, a=logs("a"), b=logs("b"), c=logs("c"))
ask = chain(Log, a=logs("a"), ask=asks("ok?"), b=logs("b"))
fail = chain(Log, a=logs("a"), explode=explode)
gated = chain(Log, a=logs("a"), gate=wait_at_gate)
ask_both = (
    StateGraph(Log)
    .add_node("left", asks("left?"))
    .add_node("right", asks("right?"))
    .add_edge(START, "left")
    .add_edge(START, "right")
    .compile()
)


def scatter(state: Log) -> Command[Any]:
    return Command(update={"log": ["scatter"]}, goto=[Send("ask", {"note": number}) for number in range(2)])


fan_out = (
    StateGraph(Log)
    .add_node(scatter)
    .add_node("ask", lambda state: {"log": [interrupt(state["note"])]})
    .add_edge(START, "scatter")
    .compile()
)


# Subgraphs


def isolated(subgraph: Any) -> Any:
    """Calls a subgraph with a log of its own, and adds that as one entry."""

    async def node(state: Log) -> Log:
        return {"log": [(await subgraph.ainvoke({"log": ["in"]}))["log"]]}

    return node


nested = chain(Log, first=logs("first"), middle=chain(Log, enter=logs("enter"), inner=steps), last=logs("last"))
nested_ask = chain(Log, first=logs("first"), middle=chain(Log, inner=ask), last=logs("last"))
shallow_ask = chain(Log, first=logs("first"), inner=ask)
nested_fail = chain(Log, inner=fail)
remembering = chain(Log, child=isolated(chain(Log, checkpointer=True, a=logs("a"))))
remembering_ask = chain(Log, child=isolated(chain(Log, checkpointer=True, ask=asks("ok?"))))
forgetting = chain(Log, child=isolated(chain(Log, a=logs("a"))))
unsaved_child = chain(Log, checkpointer=False, a=logs("a"))
unsaved = chain(Log, child=isolated(unsaved_child))
unsaved_sync = chain(Log, child=lambda _: {"log": [unsaved_child.invoke({"log": ["in"]})["log"]]})


# Messages


async def speak(state: MessagesState) -> dict[str, Any]:
    answer = AIMessage("one two three", id=f"ai-{len(state['messages'])}")
    return {"messages": [await GenericFakeChatModel(messages=iter([answer])).ainvoke("")]}


@tool
def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number


def call_double(state: MessagesState) -> dict[str, Any]:
    return {"messages": [AIMessage("", tool_calls=[{"id": "call-1", "name": "double", "args": {"number": 21}}])]}


def mutate(state: MessagesState) -> dict[str, Any]:
    state["messages"][0].content = "mutated"
    return {"messages": [AIMessage("done")]}


def confirm(state: MessagesState) -> dict[str, Any]:
    return {"messages": [AIMessage(interrupt("go on?"))]}


chat = chain(MessagesState, speak=speak)
nested_chat = chain(MessagesState, inner=chat)
tools = chain(MessagesState, call=call_double, tools=ToolNode([double]))
mutating = chain(MessagesState, speak=speak, mutate=mutate)
subagent = chain(MessagesState, speak=speak, confirm=confirm)


async def delegate(state: MessagesState) -> dict[str, Any]:
    private = await subagent.ainvoke({"messages": ["private brief"]})
    return {"messages": [AIMessage(private["messages"][-1].content)]}


delegating = chain(MessagesState, delegate=delegate)


# Settings


@dataclass
class Settings:
    model: str = "small"
    credential: str = ""


def report(state: Log, config: RunnableConfig, runtime: Runtime[Settings]) -> Log:
    context = runtime.context
    plain = {key: value for key, value in config["configurable"].items() if isinstance(value, str | int)}
    plain.pop("credential", None)
    return {
        "note": {
            "model": context.model,
            "credential_length": len(context.credential),
            "configurable": plain,
            "tags": config.get("tags"),
            "metadata": {key: config["metadata"].get(key) for key in ("team", "origin", "topic", "run_attempt")},
            "server_info": runtime.server_info and [runtime.server_info.graph_id, runtime.server_info.assistant_id],
        }
    }


settings = chain(Log, context=Settings, report=report)
nested_settings = chain(Log, context=Settings, inner=settings)


def route(state: Log, config: RunnableConfig, runtime: Runtime[Any]) -> str:
    if runtime.context and runtime.context["model"] != config["configurable"]["model"]:
        raise ValueError("the context does not mirror the config")
    return str(config["configurable"]["model"])


routed = (
    StateGraph(Log)
    .add_node("a", logs("a"))
    .add_node("big", logs("big"))
    .add_edge(START, "a")
    .add_conditional_edges("a", route)
    .compile()
)
