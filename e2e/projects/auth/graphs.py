import asyncio
import operator
import os
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client, get_sync_client
from langgraph_sdk.runtime import ServerRuntime

client = get_client()
_background = set()


class State(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    do: str
    args: Any
    result: Any


async def _later(store, value):
    await store.aput(("late",), "started", value)
    while not await store.aget(("late",), "go"):  # noqa: ASYNC110 - only the store can tell
        await asyncio.sleep(0.02)
    await store.aput(("late",), "done", value)


async def act(state, config, runtime):
    args, configurable = state.get("args"), config["configurable"]
    match state.get("do"):
        case "whoami":
            user = runtime.server_info.user
            same = user is configurable["langgraph_auth_user"] and user["identity"] == user.identity
            ids = [configurable[key] for key in ("user_id", "langgraph_auth_user_id")]
            return {"result": [user.identity, user.permissions, same, *ids]}
        case "lengths":  # secrets must reach the graph, but not its state
            user = configurable.get("langgraph_auth_user", {})
            return {"result": [len({**user, **configurable}.get(name, "")) for name in args]}
        case "ask":
            return {"result": interrupt("sure?")}
        case "remember":
            await runtime.store.aput(("memories",), "note", {"text": args})
        case "recall":
            found = await runtime.store.asearch((), limit=100)
            return {"result": {"items": [[item.namespace, item.value] for item in found]}}
        case "later":
            _background.add(asyncio.create_task(_later(runtime.store, {"text": args})))
        case "threads":
            here = await client.threads.search(limit=1000)
            there = await asyncio.to_thread(lambda: get_sync_client().threads.search(limit=1000))
            return {"result": [[thread["thread_id"] for thread in found] for found in (here, there)]}
        case "delegate":
            parts = client.runs.stream(None, "agent", input={"do": args, "notes": ["child"]})
            return {"result": [part.data async for part in parts if part.event == "values"][-1]}
        case "pid":
            return {"result": os.getpid()}
        case "port":
            return {"result": str(client.http.client.base_url)}
    return {}


builder = StateGraph(State).add_node(act).add_edge(START, "act")
_first_store = []


def made(runtime: ServerRuntime):
    """Like many factories, it keeps what it was given first."""
    identity = runtime.ensure_user().identity
    _first_store.append(runtime.store)

    async def remember(state):
        await _first_store[0].aput(("kept",), "by", {"identity": identity})
        return {"result": identity}

    return StateGraph(State).add_node("for_" + identity, remember).add_edge(START, "for_" + identity)
