"""Three steps that note each execution in a journal. The middle one does what the job asks, and waits at a gate."""

import asyncio
import operator
import os
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph


class State(TypedDict):
    job: dict[str, Any]
    log: Annotated[list[str], operator.add]


def note(state: State, entry: str) -> dict[str, list[str]]:
    with Path(state["job"]["folder"], "journal").open("a") as journal:
        journal.write(entry + "\n")
    return {"log": [f"{state['job']['name']}:{entry}"]}


async def first(state: State) -> dict[str, list[str]]:
    return note(state, "first")


async def second(state: State) -> dict[str, list[str]]:
    job, write = state["job"], get_stream_writer()
    for number in range(1, job["burst"] + 1):
        write({"number": number, "padding": os.urandom(job["padding"] // 2).hex()})
        await asyncio.sleep(0)
    update = note(state, "second")
    while not os.access(Path(job["folder"], "gate"), os.F_OK):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    if job["fail"]:
        raise ValueError("asked to fail")
    write({"passed": True})
    return update


async def third(state: State) -> dict[str, list[str]]:
    return note(state, "third")


graph = StateGraph(State).add_sequence([first, second, third]).add_edge(START, "first").compile()
