"""The project's Starlette or FastAPI app: what it serves, and its lifespan."""

import asyncio
import contextvars
import sys
import traceback
from collections.abc import Coroutine
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore

from . import app_routes, forwarding, internals, threads
from .encoding import encode
from .link import Json, Message

ASGI = {"version": "3.0", "spec_version": "2.3"}


class LifespanError(Exception):
    """The app's lifespan raised, or its middleware could not be built. The message says which, with the traceback."""


class App:
    def __init__(self, app: Any, loop: asyncio.AbstractEventLoop) -> None:
        starlette = sys.modules.get("starlette.applications")
        if starlette is None or not isinstance(app, starlette.Starlette):
            raise TypeError(f"it is a {type(app).__name__}, not a Starlette or FastAPI app")
        self.asgi: Any = app
        # What the lifespan yields, which each request gets a copy of.
        self.state: Json = {}
        self.store: BaseStore | None = None
        self._routes: list[Json] = []
        self._middleware = ["/*"] if _has_middleware(app) else []
        if self._middleware:
            app.router.middleware_stack = forwarding.behind_middleware(app.router.middleware_stack)
        self._loop = loop
        self._requests: set[asyncio.Task[None]] = set()
        self._lifespan: _Lifespan | None = None
        self._starting: asyncio.Task[None] | None = None

    def read_routes(self) -> None:
        self._routes = [*app_routes.describe(self.asgi)]

    def described(self) -> Json:
        return {"routes": self._routes, "middleware": self._middleware, "asgi": True, "lifespan": True}

    async def document(self) -> Message:
        return Message(None, [encode(app_routes.document(self.asgi))])

    def offer_store(self) -> None:
        """Makes get_store() work in the rest of the current task."""
        var_child_runnable_config.set({"configurable": {internals.RUNTIME_KEY: Runtime(store=self.store)}})

    async def start(self) -> Message:
        """Waits until the lifespan has begun. It is usable from any event loop, and tries again after a failure."""
        if self._lifespan is None:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._start_once(), self._loop))
        return Message(None)

    async def _start_once(self) -> None:
        if self._starting is None:
            # In a context of its own, since it outlasts the call that came first and is not that user's.
            self._starting = asyncio.create_task(self._begin(), context=contextvars.Context())
        await asyncio.shield(self._starting)

    async def _begin(self) -> None:
        try:
            self.offer_store()
            lifespan = _Lifespan(self.asgi, self.state)
            await lifespan.tell("startup")
            self._lifespan = lifespan
        except BaseException:
            self._starting = None
            raise

    async def stop(self, args: Json) -> Message:
        if self._requests:
            await asyncio.wait(self._requests, timeout=args["tasks_seconds"])
        if self._lifespan is not None:
            await self._lifespan.tell("shutdown")
        return Message(None)

    def spawn(self, request: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A request has a task of its own, because its background tasks outlast its response and its client."""
        task = asyncio.create_task(request)
        threads.track()  # starts a new set, so that the call does not wait for that task's threads
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)
        return task


class _Lifespan:
    def __init__(self, app: Any, state: Json) -> None:
        self._app = app
        self._events: asyncio.Queue[Json] = asyncio.Queue()
        self._answers: asyncio.Queue[Json] = asyncio.Queue()
        self._task = asyncio.create_task(self._run({"type": "lifespan", "asgi": ASGI, "state": state}))

    async def _run(self, scope: Json) -> None:
        try:
            await self._app(scope, self._events.get, self._answers.put)
        except BaseException:  # even sys.exit() must only fail the lifespan
            self._answers.put_nowait({"type": "failed", "message": traceback.format_exc()})
        else:
            self._answers.put_nowait({"type": "complete"})

    async def tell(self, event: str) -> None:
        self._events.put_nowait({"type": f"lifespan.{event}"})
        answer = await self._answers.get()
        if answer["type"].endswith("failed"):
            # Starlette builds the middleware when it is first called, which is for the lifespan.
            part = "middleware" if self._app.middleware_stack is None else "lifespan"
            raise LifespanError(f"its {part} raised:\n{answer.get('message', '').rstrip()}")


def _has_middleware(app: Any) -> bool:
    """A subclass, or a library that instruments the app, can wrap requests without add_middleware."""
    makers = {
        getattr(method, "__module__", "").partition(".")[0]
        for method in (type(app).__call__, app.build_middleware_stack)
    }
    return bool(app.user_middleware or app.middleware_stack or makers - {"starlette", "fastapi"})
