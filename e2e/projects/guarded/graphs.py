"""A graph that keeps notes, and does what its input says on the way."""

import asyncio
import operator
import os
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

# In parts, so that no traceback has it by quoting this file.
TEXT = "cannot reach postgres://app:" + "hunter2" + "@db.internal/" + "orders"


class DriverError(Exception):
    pass


class OrderError(ValueError):
    pass


def error_of(name):
    return {"own": DriverError, "value": ValueError, "subclass": OrderError}[name](TEXT)


def checked(current, update):
    if update:
        raise error_of(update)
    return current


class State(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    refuse: Annotated[str, checked]
    do: str
    args: Any
    result: Any


@tool
def look_up(kind: str) -> str:
    """Fails."""
    raise error_of(kind)


tools = StateGraph(MessagesState).add_node(ToolNode([look_up], handle_tool_errors=False))
tools = tools.add_edge(START, "tools").compile()


async def act(state, config, runtime):
    args = state.get("args")
    match state.get("do"):
        case "settings":
            return {"result": [config["configurable"].get(args), (runtime.context or {}).get(args)]}
        case "wait":
            runtime.stream_writer("waiting")
            while not (Path(os.environ["GATES"]) / args).exists():  # noqa: ASYNC110 - only the file can tell
                await asyncio.sleep(0.02)
            return {"notes": ["after the gate"]}
        case "raise":
            raise error_of(args)
        case "tool":
            call = {"id": "1", "name": "look_up", "args": {"kind": args}}
            await tools.ainvoke({"messages": [AIMessage("", tool_calls=[call])]})
    return {}


graph = StateGraph(State).add_node(act).add_node("aside", lambda _: {}).add_edge(START, "act")
graph.add_conditional_edges("act", lambda _, config: config["configurable"].get("then_go", END), ["aside", END])
