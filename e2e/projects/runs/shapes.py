"""Graphs that pause and resume in every way, each at the root and as a subgraph."""

import asyncio
import contextlib
import functools
import itertools
import operator
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send, interrupt
from probes import fail_if_due, gate, trace


class Topic(TypedDict, total=False):
    topic: str


class State(Topic):
    log: Annotated[list, operator.add]


def extend(log, batches):
    return [*log, *itertools.chain(*batches)]


class DeltaState(Topic):
    log: Annotated[list, DeltaChannel(extend)]


async def work(name):
    trace(name)
    fail_if_due()
    if get_config()["configurable"].get("hold_at") == name:
        await gate()
    return name


def step(name, questions=0):
    async def node(state: Topic):
        answers = [interrupt(f"{name}?{number}") for number in range(questions)]
        return {"log": [await work(":".join([name, *answers]))]}

    return name, node


def builder(state, nested):
    # A subgraph that took the parent's log would hand it back twice.
    return StateGraph(state, input_schema=Topic if nested else state)


def chain(*steps, state=State, **options):
    def make(nested):
        return builder(state, nested).add_sequence(steps).add_edge(START, steps[0][0]).compile(**options)

    return make


def parallel(nested):
    graph = builder(State, nested).add_node(*step("join"))
    for name, questions in (("left", 2), ("right", 1), ("plain", 0)):
        graph.add_node(*step(name, questions)).add_edge(START, name)
    return graph.add_edge(["left", "right", "plain"], "join").compile()


def loop(nested):
    def route(state: State):
        return "again" if len(state["log"]) < 3 else END

    graph = builder(State, nested).add_node(*step("again")).add_edge(START, "again")
    return graph.add_conditional_edges("again", route).compile()


def fan(nested):
    graph = builder(State, nested).add_node("each", chain(step("a"))(True))
    return graph.add_conditional_edges(START, lambda _: [Send("each", {})] * 2).compile()


def calls(nested):
    inner = chain(step("a"))(True)

    async def call(_):
        return {"log": [*(await inner.ainvoke({}))["log"], *(await inner.ainvoke({}))["log"]]}

    return chain(("call", call))(nested)


def tasks(questions):
    @task
    async def leaf(name):
        return await work(name)

    @task
    async def branch(name):
        return await leaf(name)

    @task
    async def ask():
        return await work("ask:" + interrupt("ask?0"))

    @entrypoint()
    async def flow(_):
        log = [await leaf("a"), *await asyncio.gather(branch("a"), branch("a"))]
        if questions:
            log += [await ask(), await leaf("b:" + interrupt("flow?0"))]
        return {"log": log}

    return lambda nested: flow


def memory(nested):
    """Calls a subgraph that remembers its earlier calls, twice in each run."""

    async def recall(state: State):
        return {"log": [await work(f"{state['topic']}#{len(state['log'])}")]}

    inner = chain(("recall", recall), step("b"), checkpointer=True)(True)

    async def call(state: State):
        return {"log": ["+".join((await inner.ainvoke({"topic": state["topic"]}))["log"])]}

    graph = builder(State, nested).add_node(call).add_edge(START, "call")
    return graph.add_conditional_edges("call", lambda state: "call" if len(state["log"]) % 2 else END).compile()


APPROVALS = step("first", 1), step("pay"), step("second", 1)
LINE = step("a"), step("b"), step("c")
SHAPES = {
    "line": chain(*LINE),
    "approvals": chain(*APPROVALS),
    "delta": chain(*APPROVALS, state=DeltaState),
    "twice": chain(step("ask", 2)),
    "before": chain(*LINE, interrupt_before=["b", "c"]),
    "after": chain(*LINE, interrupt_after=["a", "b"]),
    "parallel": parallel,
    "loop": loop,
    "fan": fan,
    "calls": calls,
    "tasks": tasks(questions=False),
    "asking_tasks": tasks(questions=True),
    "memory": memory,
}


@functools.cache
def build(graph_id):
    shape, nested, _ = graph_id.partition("_nested")
    if not nested:
        return SHAPES[shape](False)
    return chain(("inner", SHAPES[shape](True)), step("end"), state=DeltaState if shape == "delta" else State)(False)


@contextlib.asynccontextmanager
async def graph(config):
    """With `linger`, a first attempt stays here: its graph has returned, but the run has not ended."""
    configurable = config["configurable"]
    yield build(configurable["graph_id"])
    if configurable.get("linger") and config.get("metadata", {}).get("run_attempt") == 1:
        trace("lingering", config)
        await asyncio.Event().wait()
