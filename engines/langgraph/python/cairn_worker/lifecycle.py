"""Reports tasks and subgraphs' failures, from which the server makes the lifecycle events of subgraphs."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphBubbleUp

from .encoding import describe_error, encode
from .internals import agent_name, is_node_run, tool_call_id
from .link import Call, Json


class Lifecycle(BaseCallbackHandler):
    """It is a callback handler because no stream mode tells of an exception that a subgraph's caller catches."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, call: Call) -> None:
        self._call = call
        # The namespace of each subgraph in progress, by the id of its run.
        self._subgraphs: dict[UUID, str] = {}

    def task(self, namespace: tuple[str, ...], task: Json) -> None:
        """Takes an event of the stream mode `tasks`."""
        report = {
            "id": task["id"],
            "name": task["name"],
            "ended": "result" in task,
            "paused": bool(task.get("interrupts")),
            "error": None if task.get("error") is None else describe_error(task["error"]),
            "agent": agent_name(task.get("metadata") or {}),
            "tool_call_id": tool_call_id(task.get("input")),
        }
        self._tell("|".join(namespace), report)

    def on_chain_start(
        self,
        *_: Any,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Json | None = None,
        **__: Any,
    ) -> None:
        namespace = (metadata or {}).get("langgraph_checkpoint_ns", "").rpartition("|")[0]
        if namespace and parent_run_id and is_node_run(tags or ()):
            self._subgraphs[parent_run_id] = namespace

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._ended(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._ended(run_id, None if isinstance(error, GraphBubbleUp) else error)

    def _ended(self, run_id: UUID, error: BaseException | None) -> None:
        if namespace := self._subgraphs.pop(run_id, None):
            self._tell(namespace, {"graph_ended": True, "error": None if error is None else describe_error(error)})

    def _tell(self, namespace: str, report: Json) -> None:
        self._call.tell("event", None, (f"task|{namespace}".encode(errors="replace"), encode(report)))
