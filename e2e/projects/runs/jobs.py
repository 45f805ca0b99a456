"""A graph whose middle node behaves, or misbehaves, as its input says."""

import asyncio
import contextlib
import os
import sys

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from probes import blocking_gate, gate, is_open, trace
from shapes import DeltaState, State

LEAKED = []


async def first(state):
    trace("first")
    return {"log": ["first"]}


async def work(state):
    trace("work")
    match state.get("topic"):
        case "hold":
            get_stream_writer()("half an answer")
            await gate()
        case "block":
            blocking_gate()
        case "hold_in_thread":
            await asyncio.to_thread(blocking_gate)
        case "ignore_cancel":
            while not is_open():
                with contextlib.suppress(asyncio.CancelledError):
                    await gate()
        case "crash":
            await gate()
            os._exit(9)
        case "exit":
            sys.exit(3)
        case "exit_in_thread":
            await asyncio.to_thread(sys.exit, 3)
        case "leak":
            LEAKED.append(os.urandom(1 << 20) * 40)
        case "raise":
            raise ValueError("no luck")
    return {"log": ["work"]}


def make(state):
    return StateGraph(state).add_sequence([first, work]).add_edge(START, "first").compile()


job = make(State)
delta_job = make(DeltaState)
sync_job = StateGraph(State).add_node("work", lambda _: trace("work") or blocking_gate()).add_edge(START, "work")
