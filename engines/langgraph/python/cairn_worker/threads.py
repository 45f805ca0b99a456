"""The threads that synchronous nodes run on."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# A sync subgraph holds a thread while its own nodes need more, so the usual small pool could starve.
MAX_THREADS = 512

_working: contextvars.ContextVar[set[Future[Any]]] = contextvars.ContextVar("cairn_threads")


class TrackingExecutor(ThreadPoolExecutor):
    """Notes which call each job belongs to, because cancelling a call does not stop its threads."""

    def __init__(self) -> None:
        super().__init__(MAX_THREADS, thread_name_prefix="node")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        job = super().submit(fn, *args, **kwargs)
        if (jobs := _working.get(None)) is not None:
            jobs.add(job)
            job.add_done_callback(jobs.discard)
        return job


def track() -> None:
    _working.set(set())


async def wait_for_tracked() -> None:
    await asyncio.gather(*map(asyncio.wrap_future, _working.get().copy()), return_exceptions=True)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """For code that is called synchronously, perhaps on the thread of an event loop."""
    with ThreadPoolExecutor(1) as helper:
        return helper.submit(contextvars.copy_context().run, asyncio.run, work).result()
