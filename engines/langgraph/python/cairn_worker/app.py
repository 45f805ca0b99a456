"""The project's Starlette or FastAPI app: what it serves, and its lifespan."""

import asyncio
import contextvars
import sys
from collections.abc import Coroutine, Iterator
from typing import Any

from . import threads
from .link import Json, Message

ASGI = {"version": "3.0", "spec_version": "2.3"}


class LifespanError(Exception):
    """The app's lifespan raised. The message has its traceback."""


class App:
    def __init__(self, app: Any, loop: asyncio.AbstractEventLoop) -> None:
        starlette = sys.modules.get("starlette.applications")
        if starlette is None or not isinstance(app, starlette.Starlette):
            raise TypeError(f"it is a {type(app).__name__}, not a Starlette or FastAPI app")
        self.asgi: Any = app
        # What the lifespan yields, which each request gets a copy of.
        self.state: Json = {}
        self._loop = loop
        self._requests: set[asyncio.Task[None]] = set()
        self._lifespan: _Lifespan | None = None
        self._starting: asyncio.Task[None] | None = None

    def described(self) -> Json:
        names = [getattr(entry.cls, "__name__", repr(entry.cls)) for entry in self.asgi.user_middleware]
        return {
            "routes": [*_routes(self.asgi)],
            "middleware": [{"name": name, "path": "/*"} for name in names],
            "lifespan": True,
        }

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
        self._events: asyncio.Queue[Json] = asyncio.Queue()
        self._answers: asyncio.Queue[Json] = asyncio.Queue()
        self._task = asyncio.create_task(self._run(app, {"type": "lifespan", "asgi": ASGI, "state": state}))

    async def _run(self, app: Any, scope: Json) -> None:
        try:
            await app(scope, self._events.get, self._answers.put)
        except BaseException as error:  # even sys.exit() must only fail the lifespan
            self._answers.put_nowait({"type": "failed", "message": repr(error)})
        else:
            self._answers.put_nowait({"type": "complete"})

    async def tell(self, event: str) -> None:
        self._events.put_nowait({"type": f"lifespan.{event}"})
        answer = await self._answers.get()
        if answer["type"].endswith("failed"):
            raise LifespanError(answer.get("message", "").rstrip())


def _routes(app: Any) -> Iterator[Json]:
    # Newer releases of FastAPI keep an included router whole.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    routing = sys.modules["starlette.routing"]
    for route in flatten(app.routes):
        original, path = getattr(route, "original_route", route), getattr(route, "path", None)
        if path is None:
            continue
        pattern, methods = route.path_regex.pattern, [*(getattr(route, "methods", None) or ())]
        if isinstance(original, routing.Mount):
            pattern = pattern.replace("/(?P<path>", "(?:$|/)(?P<path>")  # with its own root
        elif isinstance(original, routing.WebSocketRoute):
            methods = ["WEBSOCKET"]
        yield {"path": path, "pattern": pattern.replace(r"\Z", "$"), "methods": methods}
