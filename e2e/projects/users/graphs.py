"""Graphs that use the store, their user and their environment as the input says."""

import os
import subprocess
from typing import Any, TypedDict

from langchain_core.runnables import RunnableLambda
from langgraph.config import get_store
from langgraph.graph import END, START, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.store.base import GetOp, Item, ListNamespacesOp, PutOp, SearchOp
from langgraph_sdk import get_sync_client
from langgraph_sdk.runtime import ServerRuntime

# As load_dotenv() would.
if secret := os.environ.get("LOADS_FROM_ITS_ENV_FILE"):
    os.environ["CAIRN_WEBHOOK_SECRET"] = secret + "-loaded"


class State(TypedDict, total=False):
    do: str
    args: Any
    result: Any
    note: str


def operation(kind, namespace=(), text=None):
    return {
        "put": PutOp(tuple(namespace), "k", {"text": text}),
        "delete": PutOp(tuple(namespace), "k", None),
        "get": GetOp(tuple(namespace), "k"),
        "search": SearchOp(tuple(namespace), limit=1000),
        "list": ListNamespacesOp(limit=1000),
    }[kind]


def shown(result):
    if isinstance(result, list):
        return sorted(map(shown, result))
    return [list(result.namespace), result.value.get("text")] if isinstance(result, Item) else result


def act(state, config, runtime):
    args, user = state.get("args"), config["configurable"]["langgraph_auth_user"]
    match state.get("do"):
        case "batch":
            return {"result": [shown(result) for result in runtime.store.batch([operation(*op) for op in args])]}
        case "client":
            get_sync_client().store.put_item(args, "k", {"text": "by the client"})
            found = get_sync_client().store.search_items(args)["items"]
            return {"result": [item["namespace"] for item in found]}
        case "user":
            lengths = [len(text) for text in (user["api_token"], user.api_token, config["configurable"]["cookie"])]
            RunnableLambda(lambda _: None).invoke(None, config)
            return {"result": [runtime.server_info.user.identity, *lengths, "hush" in repr(user)]}
        case "keep_user":
            return {"result": user}
        case "remote":
            RemoteGraph("agent", url=args, api_key=None).invoke({}, config)
        case "shell":
            return {"result": subprocess.run(args, shell=True, capture_output=True, text=True, check=False).stdout}
    return {}


def route(state):
    if "note" in state:
        get_store().put(("routed",), "k", {"text": state["note"]})
    return END


agent = StateGraph(State).add_node(act).add_edge(START, "act").add_conditional_edges("act", route, [END])


async def made(runtime: ServerRuntime):
    await runtime.store.aput(("made",), runtime.access_context, {"text": runtime.user.identity})
    return agent
