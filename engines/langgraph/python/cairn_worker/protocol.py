"""Streams a run for the thread protocol. The server makes the protocol's events from this."""

import contextlib
import uuid
from collections.abc import AsyncGenerator, Collection
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessageChunk, ToolMessage
from langchain_core.runnables import RunnableConfig

from . import internals
from .encoding import encode, encode_state, error_fields
from .internals import INTERRUPT
from .lifecycle import Lifecycle
from .link import Call, Json
from .project import Graph
from .transformers import Transformers

MODES = ("values", "updates", "messages", "custom", "tasks", "tools", "checkpoints")
Namespace = tuple[str, ...]


async def stream(
    graph: Graph, call: Call, graph_input: Any, config: RunnableConfig, options: Json, lifecycle: Lifecycle
) -> None:
    def parts(more_modes: Collection[str] = ()) -> AsyncGenerator[Any, None]:
        given: Json = options | {"stream_mode": [*{*MODES, *more_modes}], "subgraphs": True, "version": "v2"}
        return cast(
            "AsyncGenerator[Any, None]", graph.astream(graph_input, internals.with_block_events(config), **given)
        )

    with contextlib.closing(_Sender(call, lifecycle)) as sender:
        if internals.stream_transformers(graph):
            transformers = Transformers(graph, on_task=lambda namespace, task: sender.send("tasks", namespace, task))
            # On the official server a stream writer is heard only then, and its object is the event's data.
            sender.bare_custom = "custom" in transformers.modes
            source = transformers.apply(parts(transformers.modes))
        else:
            source = parts()
        async with contextlib.aclosing(source):
            async for part in source:
                if isinstance(part, tuple):  # a release from before version="v2"
                    sender.send(part[1], part[0], part[2])
                elif not part.get("interrupts"):
                    sender.send(part["type"], part["ns"], part["data"])


class _Sender:
    def __init__(self, call: Call, lifecycle: Lifecycle) -> None:
        self._call = call
        self._lifecycle = lifecycle
        self.bare_custom = False
        # The library gives a step's values before its checkpoint, and clients expect them after it.
        self._held_values: dict[Namespace, bytes] = {}

    def send(self, mode: str, namespace: Namespace, data: Any) -> None:
        if mode in ("values", "updates") and isinstance(data, dict) and INTERRUPT in data:
            return  # the server announces a pause, from what was committed
        if mode == "checkpoints":
            self._tell(mode, namespace, encode(_checkpoint(data)))
        self._release(namespace)
        if mode == "values":
            self._held_values[namespace] = encode_state(data)
        elif mode == "messages":
            self._message(namespace, *data)
        elif mode == "tasks":
            self._task(namespace, data)
        elif mode.startswith("custom:"):
            self._tell("extension", namespace, encode({"name": mode.removeprefix("custom:"), "payload": data}))
        elif mode == "custom" and self.bare_custom:
            self._tell("custom/bare", namespace, encode(data))
        elif mode == "tools" and isinstance(data.get("output"), ToolMessage):
            self._tool_result(namespace, data, data["output"])
        elif mode in MODES and mode != "checkpoints":
            self._tell(mode, namespace, encode(data))

    def close(self) -> None:
        self._release(())

    def _release(self, namespace: Namespace) -> None:
        for held in [inner for inner in self._held_values if inner[: len(namespace)] == namespace]:
            self._tell("values", held, self._held_values.pop(held))

    def _task(self, namespace: Namespace, task: Json) -> None:
        self._lifecycle.task(namespace, task)
        if isinstance(task.get("error"), BaseException):
            task = task | error_fields(task["error"])
        self._tell("tasks", namespace, encode(task), pauses=bool(task.get("interrupts")))

    def _message(self, namespace: Namespace, payload: Any, metadata: Json) -> None:
        # Only a model's metadata has these keys. Clients get a message that a node made with the values.
        if isinstance(payload, AIMessage) and ("ls_model_type" in metadata or "ls_provider" in metadata):
            last = not isinstance(payload, BaseMessageChunk) or getattr(payload, "chunk_position", None) == "last"
            blocks = getattr(payload, "content_blocks", None)
            if blocks is None:  # a release from before standard blocks
                blocks = [{"type": "text", "text": payload.content}] if isinstance(payload.content, str) else []
            payload = {"id": payload.id, "blocks": blocks, "usage": payload.usage_metadata, "last": last}
        if isinstance(payload, dict):
            origin = {key: metadata.get(key) for key in ("run_id", "langgraph_node", "langgraph_checkpoint_ns")}
            self._tell("messages", namespace, encode((payload, origin)))

    def _tool_result(self, namespace: Namespace, event: Json, result: ToolMessage) -> None:
        # Clients match it with the state's by its id, which the library may not have given it yet.
        result.id = result.id or str(uuid.uuid4())
        self._tell("tools", namespace, encode(event))
        # The official server gives it as a message too, in a namespace that is named after the call.
        message = {"id": result.id, "role": "tool", "tool_call_id": result.tool_call_id, "last": True}
        content = result.content if isinstance(result.content, str) else encode(result.content).decode()
        text = {"blocks": [{"type": "text", "text": content}]}
        self._tell("messages", (*namespace, f"tools:{result.tool_call_id}"), encode((message | text, {})))

    def _tell(self, mode: str, namespace: Namespace, data: bytes, *, pauses: bool = False) -> None:
        name = "|".join((mode, *namespace)).encode(errors="replace")
        self._call.tell("pause_event" if pauses else "event", None, (name, data))


def _checkpoint(snapshot: Json) -> Json:
    metadata, parent = snapshot["metadata"], snapshot["parent_config"]
    named = {"id": snapshot["config"]["configurable"]["checkpoint_id"]}
    if parent and parent["configurable"].get("checkpoint_id"):
        named["parent_id"] = parent["configurable"]["checkpoint_id"]
    return named | {"step": metadata.get("step"), "source": metadata.get("source")}
