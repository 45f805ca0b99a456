"""Graphs that store a text, and an embedding model that waits for the file which a text names."""

import asyncio
import time
from pathlib import Path
from typing import TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph_sdk.runtime import ServerRuntime


class State(TypedDict, total=False):
    key: str
    text: str
    in_background: bool
    fails: bool


def embed(texts):
    for gate in (Path(text) for text in texts if text.startswith("/")):
        gate.with_suffix(".reached").touch()
        while not gate.exists():
            time.sleep(0.02)
    return [[1.0] for _ in texts]


background = set()


def remembering(store_of):
    async def remember(state):
        if state.get("fails"):
            raise ValueError("as asked")
        put = asyncio.create_task(store_of().aput(("notes",), state["key"], {"text": state["text"]}))
        background.add(put)
        await (asyncio.sleep(0.1) if state.get("in_background") else put)

    return StateGraph(State).add_node(remember).add_edge(START, "remember").compile()


plain = remembering(get_store)
made = {}


def cached(config, runtime: ServerRuntime):
    """Makes one graph for each thread, which keeps the store of its first run."""
    if runtime.access_context != "threads.create_run":
        return plain
    return made.setdefault(config["configurable"]["thread_id"], remembering(lambda: runtime.store))
