"""A graph that gives away whatever its run can reach."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    do: str


async def act(state, config, runtime):
    settings = config["configurable"]
    match state.get("do"):
        case "remember":
            await runtime.store.aput(("memories",), "note", {"text": "alice-secret-memory"})
        case "recall":
            found = [await runtime.store.aget(("memories",), "note"), *await runtime.store.asearch((), limit=100)]
            return {"notes": [item.value for item in found if item]}
        case "ask":
            return {"notes": [interrupt("alice-secret-question")]}
        case "tenant":
            return {"notes": [f"{settings.get('tenant')}-secret-tenant"]}
        case "settings":
            return {"notes": [settings.get("prompt")]}
    return {}


agent = StateGraph(State).add_node(act).add_edge(START, "act").compile()
