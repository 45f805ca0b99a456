"""The worker process: loads the project, then serves calls until the server's socket closes."""

import asyncio
import contextlib
import functools
import os
import queue
import resource
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import BinaryIO, NoReturn

from . import cache, loading, output, process, tuning
from .link import Call, Json, Link, UnsupportedLibraryError
from .threads import TrackingExecutor


def main(connection: socket.socket, incoming: BinaryIO) -> None:
    process.ignore_stop_signals()
    process.flush_files_at_exit()
    output.capture_prints()
    link = Link(connection, incoming)
    cache.install(link)
    loop = asyncio.new_event_loop()
    loop.set_default_executor(TrackingExecutor())
    worker = Worker(link, loop)
    threading.Thread(target=worker.read, name="cairn-link", daemon=True).start()
    worker.load()
    tuning.keep_freed_buffers()
    asyncio.set_event_loop(loop)
    while not worker.has_ended:
        # asyncio lets a node's sys.exit() through the loop, and also hands it to the run that awaits the node.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    process.limit_wait_for_threads()


class Worker:
    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop) -> None:
        self._link = link
        self._loop = loop
        self._first: queue.SimpleQueue[Json] = queue.SimpleQueue()
        # What stays open for the life of the process.
        self._lifetime = contextlib.AsyncExitStack()
        self.has_ended = False

    def read(self) -> NoReturn:
        """Has a thread of its own, so that the worker ends with the server whatever the graphs are doing."""
        try:
            for request in self._link.requests():
                if request["op"] == "load":
                    self._first.put(request)
                else:
                    self._loop.call_soon_threadsafe(self._handle, request)
        except ConnectionError:
            pass
        except Exception:  # the process must end either way
            traceback.print_exc()
        os._exit(0)

    def load(self) -> None:
        """Runs before the event loop does, because modules call asyncio.run() as they are imported."""
        request = self._first.get()
        process.name_program(request["args"]["main"])
        loading.on_part.append(functools.partial(Call(self._link, 0).tell, "loading"))
        try:
            with tuning.importing_libraries():
                from .dispatch import Dispatcher  # a missing langgraph is reported, not a crash
                from .project import Project
                from .store import Store

            project = Project(request["args"])
            self._loop.run_until_complete(project.check_upgrades())
            project.load_app(request["args"]["app"], self._loop)
            self._loop.run_until_complete(project.open_store(self._lifetime))
            self._loop.run_until_complete(project.open_saver(request["args"]["saver"], self._lifetime))
        except Exception as error:
            self._link.send({"re": request["id"], "error": _explain(error)})
            return
        # The project may have loaded its env file itself, with the server's secrets in it.
        for name in request["args"].get("secret_variables", ()):
            os.environ.pop(name, None)
        # After the imports, so that a project's own logging set-up wins.
        output.set_up_logging()
        tuning.freeze_loaded_objects()
        if project.app:
            project.app.store = Store(Call(self._link, 0), request["args"]["store"]["ttl"])
        self._dispatcher = Dispatcher(self._link, project, isolated_loops=request["args"]["isolated_loops"])
        loaded: Json = {
            "names": project.names(),
            "library": project.library_version,
            "fingerprint": project.fingerprint,
        }
        loaded["saver"] = project.saver_host and project.saver_host.saver.abilities()
        loaded["app"] = project.app and project.app.described()
        handlers = [name for part in (project.auth, project.encryption) if part for name in part.by_name]
        self._link.send({"re": request["id"], "args": loaded | {"handlers": handlers}})

    def _handle(self, request: Json) -> None:
        if request["op"] == "ping":
            self._link.send({"op": "pong", "args": _resident_bytes()})
        elif request["op"] == "exit":
            self._ending = self._loop.create_task(self._end())
        elif request["op"] == "cancel":
            self._dispatcher.cancel(request["call"])
        elif request["op"] == "drain":
            self._dispatcher.drain(request["call"])
        else:
            self._dispatcher.start(request)

    async def _end(self) -> None:
        try:
            await process.end(self._lifetime.aclose())
        finally:
            # The reading thread outlives the interpreter's cleanup, which would skip all that it can reach.
            with contextlib.suppress(AttributeError):  # the project may have failed to load
                del self._dispatcher
            self.has_ended = True
            self._loop.stop()


def _explain(error: Exception) -> Json:
    cause = error.__cause__
    for raised in (error, cause):
        if isinstance(raised, UnsupportedLibraryError):
            return {"error": type(raised).__name__, "message": str(raised)}
    if not isinstance(error, loading.LoadError) or cause is None:
        advice = f"{sys.executable} cannot run LangGraph: {error}. Install the project's dependencies there"
        return {"error": type(error).__name__, "message": advice + ", pass --python, or use `cairn dev`"}
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if not frame.filename.startswith("<")]
    shown = [frame for frame in frames if "importlib" not in frame.filename]
    lines = ["", *traceback.format_list(shown), *traceback.format_exception_only(cause)]
    return {"error": type(error).__name__, "message": f"{error} failed to load:\n" + "".join(lines).rstrip()}


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS
