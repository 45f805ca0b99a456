"""A graph that makes runs of itself and waits for them, in each of the ways that a project can."""

import asyncio
import os
from pathlib import Path
from typing import TypedDict

from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_client, get_sync_client

FOLDER = Path(os.environ["PROBE_DIR"])
client = get_client()


class State(TypedDict, total=False):
    # How many generations are still to be made, and how many children each run has.
    below: int
    width: int
    way: str
    # A run waits here until the file exists, and a leaf at `leaf_gate`.
    gate: str
    leaf_gate: str
    graph: str
    url: str
    thread: str
    run: str
    # The number of runs in the family, this one included.
    size: int


async def pass_gate(name):
    if name:
        (FOLDER / f"{name}.at.{get_config()['configurable']['run_id']}").touch()
        while not (FOLDER / name).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def child(state):
    graph = state.get("graph", "family")
    asked = {key: state[key] for key in ("width", "way", "url", "leaf_gate") if key in state}
    asked["below"] = state["below"] - 1
    match state.get("way", "wait"):
        case "wait":
            return await client.runs.wait(state.get("thread"), graph, input=asked)
        case "poll":
            thread = (await client.threads.create())["thread_id"]
            run = (await client.runs.create(thread, graph, input=asked))["run_id"]
            while (await client.runs.get(thread, run))["status"] != "success":  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            return (await client.threads.get(thread))["values"]
        case "join":
            return await client.runs.join(state["thread"], state["run"])
        case "forget":
            await client.runs.create(None, graph, input=asked)
            return {"size": 0}
        case "url":
            return await get_client(url=state["url"], api_key=None).runs.wait(None, graph, input=asked)
        case "remote":
            thread = (await client.threads.create())["thread_id"]
            remote = RemoteGraph(graph, url=state["url"])
            return await remote.ainvoke(asked, {"configurable": {"thread_id": thread}})
        case "block":
            return get_sync_client().runs.wait(None, graph, input=asked)


async def work(state):
    await pass_gate(state.get("gate"))
    if not state.get("below"):
        await pass_gate(state.get("leaf_gate"))
        return {"size": 1}
    children = await asyncio.gather(*(child(state) for _ in range(state.get("width", 1))))
    return {"size": 1 + sum(result["size"] for result in children)}


graph = StateGraph(State).add_node(work).add_edge(START, "work").compile()
