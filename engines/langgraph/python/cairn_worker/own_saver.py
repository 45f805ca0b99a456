"""The project's own checkpointer, which checkpointer.path names, wrapped in one async interface."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from .link import Json

REQUIRED = ("put", "put_writes", "get_tuple", "list", "delete_thread")
OPTIONAL = ("copy_thread", "prune", "delete_for_runs")


class OwnSaver:
    def __init__(self, saver: Any) -> None:
        if not isinstance(saver, BaseCheckpointSaver):
            raise TypeError(f"it gives a {type(saver).__name__}, which is not a BaseCheckpointSaver")
        self._saver = saver
        self._synchronous = False
        if missing := [f"a{name}" for name in REQUIRED if not self._has(name)]:
            raise TypeError(f"{type(saver).__name__} lacks {', '.join(missing)}")

    async def probe(self) -> None:
        """Reads once, so that a saver which cannot work stops the start. SqliteSaver's async methods only raise."""
        config = address("00000000-0000-0000-0000-000000000000", "")
        try:
            await self._saver.aget_tuple(config)
        except NotImplementedError:
            self._synchronous = True
            await self.get(config)

    def _overrides(self, name: str) -> bool:
        return getattr(type(self._saver), name, None) is not getattr(BaseCheckpointSaver, name, None)

    def _has(self, name: str) -> bool:
        return self._overrides(f"a{name}") or self._overrides(name)

    def abilities(self) -> Json:
        text_versions = isinstance(self._saver.get_next_version(None, None), str)
        return {name: self._has(name) for name in OPTIONAL} | {"text_versions": text_versions}

    async def call(self, name: str, *args: Any, **named: Any) -> Any:
        """Calls a method in its async form, or else its sync form on a thread."""
        if self._synchronous or (self._overrides(name) and not self._overrides(f"a{name}")):
            return await asyncio.to_thread(getattr(self._saver, name), *args, **named)
        return await getattr(self._saver, f"a{name}")(*args, **named)

    async def get(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = await self.call("get_tuple", config)
        return saved

    async def search(self, config: RunnableConfig, **options: Any) -> AsyncIterator[CheckpointTuple]:
        """A saver may hold a lock until this ends, so make no other call meanwhile."""
        if self._synchronous or not self._overrides("alist"):
            for saved in await asyncio.to_thread(lambda: [*self._saver.list(config, **options)]):
                yield saved
        else:
            async for saved in self._saver.alist(config, **options):
                yield saved


def address(thread: str, namespace: str | None = None, checkpoint_id: str | None = None) -> RunnableConfig:
    """Without a namespace, the config selects all namespaces."""
    configurable = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id or None}
    return {"configurable": {key: value for key, value in configurable.items() if value is not None}}


def place_of(saved: CheckpointTuple) -> tuple[str, str]:
    return saved.config["configurable"].get("checkpoint_ns", ""), saved.checkpoint["id"]


def parent_of(saved: CheckpointTuple) -> str:
    return str((saved.parent_config or {}).get("configurable", {}).get("checkpoint_id") or "")
