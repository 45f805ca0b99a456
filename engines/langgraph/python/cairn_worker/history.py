"""Renders a thread's past states a page at a time, so that a long history takes no more memory than a short one."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import StateSnapshot

from .forgiving import forgiving
from .link import Call, Json, Message, ServerError
from .message_cache import sharing_messages
from .project import Graph, Project
from .saver import Saver, list_request
from .state import config_at, render
from .stored_tasks import with_stored_names

# States are handed to the server once this much has gathered.
BATCH_BYTES = 1 << 20


@dataclass
class _Page:
    """The current page. It is a separate object so that the library's copies of the saver share it."""

    checkpoints: Message | None = None
    is_last: bool = True


class _PagingSaver(Saver):
    """Lists only the current page, because the library loads all that is listed before it yields a state."""

    def __init__(self, call: Call, serde: SerializerProtocol) -> None:
        super().__init__(call, serde)
        self._page = _Page()

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        if self._page.checkpoints is None:
            reply = await self._call.aask("list_page", *list_request(config or {}, filter, before, limit))
            self._page.checkpoints, self._page.is_last = Message(reply.args["rows"], reply.blobs), reply.args["last"]
        for saved in self._tuples(config or {}, self._page.checkpoints):
            yield await self._aupgraded(saved)

    def next_page(self) -> bool:
        """Returns whether there is another page."""
        more = not self._page.is_last
        self._page.checkpoints, self._page.is_last = None, True
        return more


async def read(project: Project, call: Call, args: Json) -> Message:
    blobs: list[bytes] = []

    async def send(state: list[bytes]) -> None:
        blobs.extend(state)
        if sum(map(len, blobs)) >= BATCH_BYTES:
            await call.aask("states", None, blobs)
            blobs.clear()

    saver = _PagingSaver(call, project.serde)
    async with project.graph(call, args, "threads.read", saver) as graph:
        await render_listed(graph, args, send)
        while saver.next_page():
            await render_listed(graph, args, send)
    return Message(None, blobs)


async def _snapshots(graph: Graph, config: RunnableConfig, **query: Any) -> AsyncIterator[StateSnapshot]:
    """From the first state that the graph's channels refuse, goes on with channels that forgive."""
    done = 0
    try:
        async for snapshot in graph.aget_state_history(config, **query):
            yield snapshot
            done += 1
    except ServerError:
        raise
    except Exception:
        async for snapshot in forgiving(graph, {}).aget_state_history(config, **query):
            if (done := done - 1) < 0:
                yield snapshot


async def render_listed(graph: Graph, args: Json, send: Callable[[list[bytes]], Awaitable[None]]) -> None:
    """Sends the state of each checkpoint that the graph's checkpointer lists."""
    before: RunnableConfig | None = {"configurable": {"checkpoint_id": args["before"]}} if args["before"] else None

    async def states(skip: int) -> AsyncGenerator[list[bytes]]:
        async for snapshot in _snapshots(
            graph, config_at(args), filter=args["metadata"], before=before, limit=args["limit"]
        ):
            if (skip := skip - 1) < 0:
                yield render(with_stored_names(snapshot if args["values"] else snapshot._replace(values=None)))

    sent = 0
    with sharing_messages() as shared:
        async with contextlib.aclosing(states(0)) as rendered:
            async for state in rendered:
                if not shared.is_intact():
                    break
                await send(state)
                sent += 1
            else:
                return
    # The project's code has changed a message that the checkpoints share, so the rest get their own.
    async with contextlib.aclosing(states(sent)) as rendered:
        async for state in rendered:
            await send(state)
