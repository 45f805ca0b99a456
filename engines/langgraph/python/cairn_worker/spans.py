"""Times a traced run's nodes, model calls and tools. The server exports them, so this needs no OpenTelemetry."""

import asyncio
import functools
import importlib
import os
import time
from types import ModuleType
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_HIDDEN
from langgraph.errors import GraphBubbleUp

from . import internals
from .link import Call, Json


def reporters(call: Call, traceparent: str | None) -> list[BaseCallbackHandler]:
    """Joins the run's trace, and returns the handler that reports its spans if the trace is sampled."""
    if traceparent is None:
        return []
    _, trace_id, span_id, flags = traceparent.split("-")
    _make_current(trace_id, span_id, flags)
    sampled = int(flags, 16) & 1
    return [_Reporter(call, trace_id, span_id, flags)] if sampled else []


@functools.cache
def _opentelemetry() -> tuple[ModuleType, ModuleType] | None:
    try:
        return importlib.import_module("opentelemetry.trace"), importlib.import_module("opentelemetry.context")
    except ImportError:
        return None


def _make_current(trace_id: str, span_id: str, flags: str) -> None:
    """Makes the project's own spans children of this one. It lasts as long as the task's context does."""
    if (modules := _opentelemetry()) is not None:
        trace, context = modules
        parent = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(int(flags, 16)))
        context.attach(trace.set_span_in_context(trace.NonRecordingSpan(parent)))


class _Reporter(BaseCallbackHandler):
    # In the node's own context, and with no hop to a thread.
    run_inline = True

    def __init__(self, call: Call, trace_id: str, span_id: str, flags: str) -> None:
        self._call = call
        self._trace_id, self._root, self._flags = trace_id, span_id, flags
        self._open: dict[UUID, Json] = {}
        # For each runnable in progress, its own span or that of its nearest ancestor with one.
        self._within: dict[UUID | None, str] = {}

    def _start(self, kind: str, name: str, attributes: Json, event: Json) -> str:
        parent = self._within.get(event.get("parent_run_id"), self._root)
        span_id = self._within[event["run_id"]] = os.urandom(8).hex()
        span = {"id": span_id, "parent": parent, "kind": kind, "name": name, "attributes": attributes}
        self._open[event["run_id"]] = span | {"start_us": time.time_ns() // 1000}
        return span_id

    def _end(self, run_id: UUID, error: BaseException | None = None) -> None:
        self._within.pop(run_id, None)
        if (span := self._open.pop(run_id, None)) is not None:
            # An interrupt, a command to the parent and a cancel are no failures.
            if error is not None and not isinstance(error, GraphBubbleUp | asyncio.CancelledError | GeneratorExit):
                span["error"] = type(error).__name__
            self._call.tell("span", span | {"end_us": time.time_ns() // 1000})

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        tags, metadata = event.get("tags") or (), event.get("metadata") or {}
        if TAG_HIDDEN not in tags and internals.is_node_run(tags):
            span_id = self._start("node", event.get("name", ""), {"cairn.step": metadata.get("langgraph_step")}, event)
            _make_current(self._trace_id, span_id, self._flags)
        else:
            self._within[event["run_id"]] = self._within.get(event.get("parent_run_id"), self._root)

    def on_chat_model_start(self, serialized: Any, messages: Any, **event: Any) -> None:
        metadata = event.get("metadata") or {}
        model = metadata.get("ls_model_name")
        attributes = {"gen_ai.request.model": model, "gen_ai.provider.name": metadata.get("ls_provider")}
        self._start("model", model or _name(serialized, event), attributes, event)

    def on_llm_start(self, serialized: Any, prompts: Any, **event: Any) -> None:
        self.on_chat_model_start(serialized, prompts, **event)

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        self._start("tool", _name(serialized, event), {}, event)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        first = next((generation for choices in response.generations for generation in choices), None)
        if (usage := getattr(getattr(first, "message", None), "usage_metadata", None)) and run_id in self._open:
            for count in ("input_tokens", "output_tokens"):
                self._open[run_id]["attributes"][f"gen_ai.usage.{count}"] = usage.get(count)
        self._end(run_id)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id, error)

    on_llm_error = on_tool_error = on_chain_error


def _name(serialized: Json | None, event: Json) -> str:
    return str(event.get("name") or (serialized or {}).get("name", ""))
