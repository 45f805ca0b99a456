"""Starts, cancels and answers the server's calls."""

import asyncio
import contextlib
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import cast

from . import asgi, checking, checking_requests, describing, history, memory, running, state, threads
from .app import App
from .auth import Handlers
from .encoding import describe_error, encode
from .encryption import EncryptionHandlers
from .link import Call, Json, Link, Message, parse_json
from .output import log_context
from .project import Project
from .saver_host import SaverHost

HANDLERS: dict[str, Callable[[Project, Call, Json], Awaitable[Message]]] = {
    "run": running.run,
    "read_state": state.read,
    "read_history": history.read,
    "update_state": state.update,
    "check_thread": checking.check_thread,
    "check_request": checking_requests.check_request,
    "draw": describing.draw,
    "schemas": describing.schemas,
    "subgraphs": describing.subgraphs,
    "authenticate": lambda project, call, args: cast(Handlers, project.auth).authenticate(call, args),
    "authorize": lambda project, _, args: cast(Handlers, project.auth).authorize(args),
    "encryption": lambda project, _, args: cast(EncryptionHandlers, project.encryption).serve(args),
    "saver": lambda project, _, args: cast(SaverHost, project.saver_host).serve(args),
    "embed": memory.embed,
    "store": memory.use_custom_store,
    "start_app": lambda project, *_: cast(App, project.app).start(),
    "stop_app": lambda project, _, args: cast(App, project.app).stop(args),
    "openapi": lambda project, *_: cast(App, project.app).document(),
    "http": lambda project, call, args: asgi.Request(cast(App, project.app), call, args).serve(),
    "websocket": lambda project, call, args: asgi.WebSocket(cast(App, project.app), call, args).serve(),
}
# Other operations wait until the app's lifespan has begun. These must not, because a lifespan may use the Store.
WITHOUT_LIFESPAN = ("embed", "store", "stop_app")


class Dispatcher:
    """Its methods are called on the main event loop."""

    def __init__(self, link: Link, project: Project, *, isolated_loops: bool) -> None:
        self._link = link
        self._project = project
        self._isolated_loops = isolated_loops
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._calls: dict[int, Call] = {}

    def start(self, request: Json) -> None:
        isolated = self._isolated_loops and request["op"] == "run"
        loop = asyncio.new_event_loop() if isolated else asyncio.get_running_loop()
        call = self._calls[request["id"]] = Call(self._link, request["id"])
        task = self._tasks[request["id"]] = loop.create_task(self._answer(call, request))
        task.add_done_callback(lambda _: self._done(request["id"], task))
        if isolated:
            threading.Thread(target=_run_in_own_loop, args=(task,), daemon=True).start()

    def cancel(self, call_id: int) -> None:
        if (task := self._tasks.get(call_id)) is not None and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)

    def drain(self, call_id: int) -> None:
        if (call := self._calls.get(call_id)) is not None:
            call.draining = True

    def _done(self, call_id: int, task: asyncio.Task[None]) -> None:
        del self._tasks[call_id], self._calls[call_id]
        if task.cancelled():
            self._link.send({"re": call_id, "error": {"error": "CancelledError", "message": "cancelled"}})

    async def _answer(self, call: Call, request: Json) -> None:
        call.tell("started")
        threads.track()
        try:
            if self._project.app and request["op"] not in WITHOUT_LIFESPAN:
                await self._project.app.start()
            with log_context(request["args"]):
                reply = await HANDLERS[request["op"]](self._project, call, request["args"])
            self._link.send({"re": request["id"], "args": reply.args}, reply.blobs)
        except asyncio.CancelledError:
            await threads.wait_for_tracked()
            raise
        except BaseException as error:  # even a node's sys.exit() must only fail its run
            # The server shows a client the text of some classes and their subclasses.
            bases = [kind.__name__ for kind in type(error).__mro__[1:] if kind not in Exception.__mro__]
            extras = {"traceback": traceback.format_exc()} | ({"bases": bases} if bases else {})
            described = parse_json(encode(describe_error(error) | extras))
            self._link.send({"re": request["id"], "error": described})


def _run_in_own_loop(task: asyncio.Task[None]) -> None:
    with asyncio.Runner(loop_factory=task.get_loop) as runner:
        runner.get_loop().set_default_executor(threads.TrackingExecutor())
        while not task.done():
            # As on the main loop, a node's sys.exit() also reaches the run that awaits the node.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                runner.get_loop().run_until_complete(asyncio.wait([task]))
