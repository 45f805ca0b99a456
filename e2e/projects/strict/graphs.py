"""Graphs whose state has a schema and a reducer that refuse bad values, and whose nodes a deploy can rename."""

import asyncio
import operator
import os
from pathlib import Path
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel


def add_notes(old: Any, new: Any) -> Any:
    if isinstance(new, dict) and (crash := Path(new["crash"])).exists():
        crash.unlink()
        os._exit(1)
    if not isinstance(new, list):
        raise TypeError("notes must be a list")
    return [*(old or []), *new]


class State(BaseModel):
    count: int = 0
    topic: str = ""
    log: Annotated[list[str], operator.add] = []
    # The schema takes any value here, so only the reducer can refuse one.
    notes: Annotated[Any, add_notes] = None


def flag(name: str, config: RunnableConfig) -> bool:
    return (Path(os.environ["PROBE_DIR"]) / f"{config['configurable'].get('thread_id')}.{name}").exists()


def add(state: State) -> Any:
    if state.topic == "raise":
        raise ValueError("no luck")
    return {"count": "many" if state.topic == "spoil" else state.count + 1}


def route(state: State) -> str:
    if state.topic == "lost":
        raise ValueError("no route")
    return "add"


def asking(name: str, questions: int = 1) -> Any:
    def ask(_: State) -> Any:
        answers = []
        for number in range(questions):
            answers.append(interrupt(f"{name}?{number}"))
            if answers[-1] == "raise":
                raise ValueError("no such answer")
        return {"log": [":".join([name, *map(str, answers)])]}

    return ask


def pay(_: State, config: RunnableConfig) -> Any:
    if flag("broke", config):
        raise ValueError("no money")
    return {"log": ["pay"]}


async def hold(state: State, config: RunnableConfig) -> Any:
    if state.topic == "hold":
        (Path(os.environ["PROBE_DIR"]) / f"{config['configurable']['thread_id']}.held").touch()
        await asyncio.Event().wait()
    return {"log": ["work"]}


def confirm(_: State) -> Any:
    inner = tools["once"].invoke({})
    return {"log": [*inner["log"], interrupt("outer?0")]}


def line(**nodes: Any) -> Any:
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


counter = line(add=add, done=lambda _: {"log": ["done"]})
routed = StateGraph(State).add_node(add).add_conditional_edges(START, route)
approval = line(ask=asking("ask", 2), pay=pay)
nested = line(inner=approval.compile())
# The library cannot find this subgraph, as with one that a tool calls.
tools = {"approval": approval.compile(), "once": line(ask=asking("ask")).compile()}
hidden = line(inner=lambda state: tools["approval"].invoke(state))
nested_counter = line(inner=counter.compile())
remembering = line(inner=counter.compile(checkpointer=True))
survey = line(ask=asking("ask", 5))
confirming = line(outer=confirm)
parallel = line(left=asking("left")).add_node("right", asking("right")).add_edge(START, "right")


def hurried(config: RunnableConfig) -> Any:
    """Its one node asks if the topic is "ask", and then outlasts the step's timeout if there is a flag."""

    async def work(state: State) -> Any:
        if state.topic == "ask":
            interrupt("work?0")
        if flag("slow", config):
            await asyncio.Event().wait()
        return {"log": ["work"]}

    graph = line(work=work).compile()
    graph.step_timeout = 1 if flag("slow", config) else None
    return graph


def deployed_inside(config: RunnableConfig) -> Any:
    inner = line(**{"draft": lambda _: {}, "ask_v2" if flag("v2", config) else "ask": asking("ask")})
    return line(inner=inner.compile(), pay=pay).add_node("aside", lambda _: {})


def deployed(config: RunnableConfig) -> Any:
    suffix = "_v3" if flag("v3", config) else "_v2" if flag("v2", config) else ""
    nodes = {"first": asking("first"), "work": hold, "second": asking("second", 2)}
    return line(**{name + suffix: node for name, node in nodes.items()})
