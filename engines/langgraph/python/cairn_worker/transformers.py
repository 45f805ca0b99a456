"""Runs a graph's own stream transformers over its stream, in the releases of the library that have them."""

import contextlib
import functools
import importlib
from collections.abc import AsyncGenerator, Callable
from typing import Any

from . import internals
from .link import Json

Namespace = tuple[str, ...]


class Transformers:
    def __init__(self, graph: Any, on_task: Callable[[Namespace, Json], None]) -> None:
        """`on_task` gets the events of the mode `tasks`, which the library keeps out of the transformed stream."""
        self._library: Any = importlib.import_module("langgraph.stream")
        # The stream modes that the transformers ask for.
        self.modes: set[str] = set()

        class Tasks(self._library.StreamTransformer):  # type: ignore[misc,name-defined]
            def init(self) -> Json:
                return {}

            def process(self, event: Json) -> bool:
                if event["method"] == "tasks" and not self.scope:
                    on_task(tuple(event["params"]["namespace"]), event["params"]["data"])
                return True

        own = [functools.partial(self._make, factory) for factory in internals.stream_transformers(graph)]
        self._mux = internals.transformer_mux([*own, Tasks])

    def _make(self, factory: Callable[[Namespace], Any], scope: Namespace) -> Any:
        transformer = factory(scope)
        self.modes.update(getattr(transformer, "required_stream_modes", ()))
        return transformer

    async def apply(self, parts: AsyncGenerator[Json, None]) -> AsyncGenerator[Json, None]:
        """Yields the parts as the transformers leave them, and a part of the type `custom:<name>` for each they add."""
        async with contextlib.aclosing(parts), self._library.AsyncGraphRunStream(parts, self._mux) as events:
            async for event in events:
                yield event["params"] | {"type": event["method"], "ns": tuple(event["params"]["namespace"])}
