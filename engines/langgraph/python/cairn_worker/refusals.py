"""Tells the server when a run may have failed because the graph rejected the client's input."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp

from . import internals, state_schema
from .link import Call, ServerError
from .views import view


class NodeWatcher(BaseCallbackHandler):
    """Notes whether a node has begun. Checkpoints do not always show that: a step that times out may leave no write."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True
    began = False

    @property
    def ignore_chain(self) -> bool:
        return self.began

    def on_chain_start(
        self, *_: Any, parent_run_id: UUID | None = None, metadata: dict[str, Any] | None = None, **__: Any
    ) -> None:
        # The graph's own metadata may name the node of a remote graph that called it.
        if parent_run_id is not None and (metadata or {}).get("langgraph_node", START) != START:
            self.began = True


async def report(graph: Any, call: Call, root: RunnableConfig, error: Exception) -> None:
    """For an attempt that began no node. The server undoes the run unless an earlier attempt got further."""
    if isinstance(error, ServerError | GraphBubbleUp) or await _router_failed(graph, root):
        return
    call.tell("possible_refusal", {"start_node": START in graph.nodes})


async def _router_failed(graph: Any, root: RunnableConfig) -> bool:
    """A conditional edge from START is the project's code, like a node, but runs in the task that applies the input."""
    if not internals.has_router_at_start(graph):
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
