from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime


class State(TypedDict, total=False):
    topic: str
    seen: dict[str, Any]
    sent: bool


class Context(TypedDict, total=False):
    tone: str


async def draft(state: State, config: RunnableConfig, runtime: Runtime[Context]) -> State:
    return {"seen": {"context": runtime.context, "tags": config.get("tags"), "cron_id": config["metadata"]["cron_id"]}}


async def send(state: State) -> State:
    return {"sent": True}


report = StateGraph(State, context_schema=Context).add_sequence([draft, send]).add_edge(START, "draft").compile()
