"""Turns what the library streams into the events that clients know."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, BaseMessageChunk, message_chunk_to_message

from .encoding import encode_state
from .internals import INTERRUPT
from .lifecycle import Lifecycle
from .link import Call, Json
from .state import coordinates

Namespace = tuple[str, ...]

# Client modes that the library knows by another name, or not at all.
_LIBRARY_MODE = {"messages-tuple": "messages", "lifecycle": "tasks", "events": "values"}
# How far down in an event a whole chat may be.
_STATE_DEPTH = {"values": 1, "updates": 2, "checkpoints": 2, "tasks": 2, "debug": 3, "events": 3}
_TOOL_EVENTS = {
    "tool-started": ("on_tool_start", "input", "input"),
    "tool-output-delta": ("on_tool_event", "delta", "data"),
    "tool-finished": ("on_tool_end", "output", "output"),
    "tool-error": ("on_tool_error", "message", "error"),
}


class Stream:
    def __init__(self, call: Call, modes: Sequence[str], *, subgraphs: bool, secret_keys: Sequence[str]) -> None:
        self._call = call
        self._modes = frozenset(modes)
        self._subgraphs = subgraphs
        self._secret_keys = frozenset(secret_keys)
        self._partials: dict[str | None, BaseMessageChunk] = {}
        self._announced: set[str | None] = set()
        self._tool_names: dict[str, str] = {}
        self.lifecycle = Lifecycle(call)

    def library_options(self) -> Json:
        return {
            "stream_mode": sorted({_LIBRARY_MODE.get(mode, mode) for mode in self._modes}),
            "subgraphs": self._subgraphs or "lifecycle" in self._modes,
        }

    def chunk(self, chunk: Any) -> None:
        namespace, mode, data = chunk[0] if len(chunk) == 3 else (), chunk[-2], chunk[-1]
        if mode == "tasks" and "lifecycle" in self._modes:
            self.lifecycle.task(namespace, data)
        if namespace and not self._subgraphs:
            return
        if mode == "messages":
            self._message(namespace, *data)
        elif mode in self._modes:
            self._forward(namespace, mode, data)

    def callback_event(self, event: Any) -> None:
        self._emit("events", (), event)

    def _forward(self, namespace: Namespace, mode: str, data: Any) -> None:
        pauses = False
        if mode in ("values", "updates"):
            pauses = isinstance(data, dict) and INTERRUPT in data
            if pauses and not namespace:
                return  # the server announces the thread's pause, from what was committed
        elif mode == "tools":
            data = self._tool(data)
        elif mode == "checkpoints":
            data = self._checkpoint(data)
        elif mode == "tasks":
            pauses = bool(data.get("interrupts"))
        elif mode == "debug" and data["type"] == "checkpoint":
            data = {**data, "payload": self._checkpoint(data["payload"])}
        elif mode == "debug":
            pauses = bool(data["payload"].get("interrupts"))
        self._emit(mode, namespace, data, pauses=pauses)

    def _emit(self, name: str, namespace: Namespace, data: Any, *, pauses: bool = False) -> None:
        full_name = "|".join((name, *namespace)).encode(errors="replace")
        self._call.tell(
            "pause_event" if pauses else "event", None, (full_name, encode_state(data, _STATE_DEPTH.get(name, 0)))
        )

    def _message(self, namespace: Namespace, message: BaseMessage, metadata: Json) -> None:
        if "messages-tuple" in self._modes:
            self._emit("messages", namespace, (message, metadata))
        if "messages" not in self._modes:
            return
        # The events of this mode have no namespace in their names, also from a subgraph.
        if message.id not in self._announced:
            self._announced.add(message.id)
            self._emit("messages/metadata", (), {message.id: {"metadata": metadata}})
        if not isinstance(message, BaseMessageChunk):
            self._emit("messages/complete", (), [message])
            return
        earlier = self._partials.get(message.id)
        self._partials[message.id] = message if earlier is None else earlier + message
        self._emit("messages/partial", (), [message_chunk_to_message(self._partials[message.id])])

    def _tool(self, data: Json) -> Json:
        event, source, target = _TOOL_EVENTS[data["event"]]
        name = self._tool_names.setdefault(data["tool_call_id"], data.get("tool_name", ""))
        return {"event": event, "toolCallId": data["tool_call_id"], "name": name, target: data.get(source)}

    def _checkpoint(self, payload: Json) -> Json:
        tasks = [
            task | {"state": self._public(task["state"]), "checkpoint": coordinates(task["state"])}
            if task.get("state")
            else task
            for task in payload["tasks"]
        ]
        return payload | {
            "config": self._public(payload["config"]),
            "parent_config": self._public(payload["parent_config"]),
            "checkpoint": coordinates(payload["config"]),
            "parent_checkpoint": coordinates(payload["parent_config"]),
            "tasks": tasks,
        }

    def _public(self, config: Json | None) -> Json | None:
        if config is None:
            return None
        return {
            "configurable": {
                key: value
                for key, value in config["configurable"].items()
                if not key.startswith("__") and key not in self._secret_keys and not callable(value)
            }
        }
