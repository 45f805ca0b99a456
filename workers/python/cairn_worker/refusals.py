"""Tells the server when a run's failure may be the graph's refusal of what the client sent."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp

from . import state_schema
from .link import Call, ServerError
from .views import view


async def report(graph: Any, call: Call, root: RunnableConfig, error: Exception) -> None:
    """The server undoes the run if its records show that no node has run."""
    if isinstance(error, ServerError | GraphBubbleUp) or await _router_failed(graph, root):
        return
    call.tell("possible_refusal", {"start_node": START in graph.nodes})


async def _router_failed(graph: Any, root: RunnableConfig) -> bool:
    """A conditional edge from START is the project's code, like a node, but runs in the task that applies the input."""
    if not getattr(getattr(graph, "builder", None), "branches", {}).get(START):
        return False
    saved = await graph.checkpointer.aget_tuple(root)
    if saved is None or not isinstance(given := saved.checkpoint["channel_values"].get(START), dict):
        return False
    try:
        values = (await view(graph).aget_state(saved.config)).values
        state_schema.check_changes(graph, values, given, whole=True)
    except Exception:
        return False
    return True
