"""Streams a run that a command of the thread protocol started. The server makes the protocol's events from this."""

import contextlib
import importlib
import warnings
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessageChunk
from langchain_core.runnables import RunnableConfig

from .encoding import encode, encode_state, error_fields
from .internals import INTERRUPT, has_event_stream
from .link import Call, Json
from .project import Graph

MODES = ("values", "updates", "messages", "custom", "tasks", "tools", "checkpoints")
Namespace = tuple[str, ...]

warnings.filterwarnings("ignore", message=r'`astream_events\(version="v3"\)` is deprecated')


async def stream(graph: Graph, call: Call, graph_input: Any, config: RunnableConfig, options: Json) -> None:
    options = {name: value for name, value in options.items() if name not in ("stream_mode", "subgraphs")}
    with contextlib.closing(_Sender(call)) as sender:
        # Not every release has the event stream, and only it runs a graph's stream transformers.
        produce = _from_events if has_event_stream(graph) else _from_modes
        await produce(graph, graph_input, config, options, sender.send)


Send = Callable[[str, Namespace, Any], None]


async def _from_events(graph: Any, graph_input: Any, config: RunnableConfig, options: Json, send: Send) -> None:
    transformer: Any = importlib.import_module("langgraph.stream").StreamTransformer

    class Tasks(transformer):  # type: ignore[misc]
        """Asks for every mode, and takes the tasks, which the library keeps out of its stream."""

        required_stream_modes = MODES

        def init(self) -> Json:
            return {}

        def process(self, event: Json) -> bool:
            if event["method"] == "tasks" and not self.scope:
                send("tasks", tuple(event["params"]["namespace"]), event["params"]["data"])
            return True

    run = await graph.astream_events(graph_input, config, version="v3", transformers=[Tasks], **options)
    async with run:
        async for event in run:
            method, params = event["method"], event["params"]
            if method.startswith("custom:"):
                send("extension", tuple(params["namespace"]), {"name": method[7:], "payload": params["data"]})
            elif method in MODES and method != "tasks" and not params.get("interrupts"):
                send(method, tuple(params["namespace"]), params["data"])


async def _from_modes(graph: Any, graph_input: Any, config: RunnableConfig, options: Json, send: Send) -> None:
    chunks = graph.astream(graph_input, config, stream_mode=list(MODES), subgraphs=True, **options)
    async with contextlib.aclosing(chunks):
        async for namespace, mode, data in chunks:
            send(mode, namespace, data)


class _Sender:
    def __init__(self, call: Call) -> None:
        self._call = call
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
        elif mode == "tasks" and isinstance(data.get("error"), BaseException):
            self._tell(mode, namespace, encode(data | error_fields(data["error"])))
        elif mode != "checkpoints":
            self._tell(mode, namespace, encode(data), pauses=mode == "tasks" and bool(data.get("interrupts")))

    def close(self) -> None:
        self._release(())

    def _release(self, namespace: Namespace) -> None:
        for held in [inner for inner in self._held_values if inner[: len(namespace)] == namespace]:
            self._tell("values", held, self._held_values.pop(held))

    def _message(self, namespace: Namespace, payload: Any, metadata: Json) -> None:
        if isinstance(payload, AIMessage):
            last = not isinstance(payload, BaseMessageChunk) or getattr(payload, "chunk_position", None) == "last"
            blocks = getattr(payload, "content_blocks", None)
            if blocks is None:  # a release from before standard blocks
                blocks = [{"type": "text", "text": payload.content}] if isinstance(payload.content, str) else []
            payload = {"id": payload.id, "blocks": blocks, "usage": payload.usage_metadata, "last": last}
        if isinstance(payload, dict):
            origin = {key: metadata.get(key) for key in ("run_id", "langgraph_node", "langgraph_checkpoint_ns")}
            self._tell("messages", namespace, encode((payload, origin)))

    def _tell(self, mode: str, namespace: Namespace, data: bytes, *, pauses: bool = False) -> None:
        name = "|".join((mode, *namespace)).encode(errors="replace")
        self._call.tell("pause_event" if pauses else "event", None, (name, data))


def _checkpoint(snapshot: Json) -> Json:
    metadata, parent = snapshot["metadata"], snapshot["parent_config"]
    named = {"id": snapshot["config"]["configurable"]["checkpoint_id"]}
    if parent and parent["configurable"].get("checkpoint_id"):
        named["parent_id"] = parent["configurable"]["checkpoint_id"]
    return named | {"step": metadata.get("step"), "source": metadata.get("source")}
