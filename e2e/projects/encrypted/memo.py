"""A graph that stores what it is told: in the Store, and in a thread that it makes with the SDK."""

from typing import TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph_sdk import get_client


class State(TypedDict, total=False):
    say: str
    place: str
    recalled: list[object]


async def remember(state: State) -> State:
    store, namespace = get_store(), ("memos", state["place"])
    await store.aput(namespace, "object", {"said": state["say"]})
    await store.aput(namespace, "text", state["say"])  # type: ignore[arg-type]
    await get_client().threads.create(metadata={"said": state["say"]})
    return {"recalled": sorted((item.value for item in await store.asearch(namespace)), key=str)}


memo = StateGraph(State).add_node(remember).add_edge(START, "remember").compile()
