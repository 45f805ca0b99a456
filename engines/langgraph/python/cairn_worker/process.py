"""Makes the worker an ordinary program to the code in it: how it is named, its signals, and how it ends."""

import asyncio
import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Coroutine, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

log = logging.getLogger("cairn")

# How long a step on the event loop, and the project's threads, may hold up the end.
GRACE_SECONDS = 2
THREADS_GRACE_SECONDS = 5


def name_program(file: str) -> None:
    """A program without a file is taken for an interactive session, as by dotenv when it looks for an env file."""
    main = sys.modules["__main__"]
    # By this name, multiprocessing knows not to run the file in the processes that it spawns.
    main.__file__, main.__spec__ = file, ModuleSpec("__main__", None)
    sys.argv[:] = [file]


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, a handler is not inherited by the programs that a node starts."""


def ignore_stop_signals() -> None:
    """The server decides when its workers stop, even if a signal goes to all of a service's processes."""
    defaults = {stop: signal.signal(stop, _ignore) for stop in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for stop, handler in defaults.items():
            signal.signal(stop, handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, defaults)

    # What a node forks must be stoppable. Blocking keeps a signal that arrives before its handlers are back.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, defaults),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, defaults),
        after_in_child=restore,
    )


def flush_files_at_exit() -> None:
    """Call it before the project is imported, so that it follows the project's own exit handlers."""
    atexit.register(_flush_files)


def _flush_files() -> None:
    """Python does not close a file that a daemon thread can still reach, and a worker always has such threads."""
    gc.unfreeze()
    for found in gc.get_objects():
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):  # it may be closed
                found.flush()


async def end(closing: Coroutine[Any, Any, None]) -> None:
    """Does what comes before the interpreter's own exit. `closing` closes the project's store and checkpointer."""
    if callable(handler := signal.getsignal(signal.SIGTERM)) and handler is not _ignore:
        with contextlib.suppress(SystemExit, KeyboardInterrupt), _logging_failure("the handler of SIGTERM"):
            signal.raise_signal(signal.SIGTERM)
        # A handler that was added to the loop runs in a later turn, and may start a task.
        earlier = asyncio.all_tasks()
        await asyncio.sleep(0.05)
        await _wait_for(asyncio.all_tasks() - earlier)
    with _logging_failure("closing the store or the checkpointer"):
        await asyncio.wait_for(closing, GRACE_SECONDS)
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await _wait_for({*tasks, asyncio.create_task(asyncio.get_running_loop().shutdown_asyncgens())})


async def _wait_for(tasks: set[asyncio.Task[Any]]) -> None:
    if tasks:
        await asyncio.wait(tasks, timeout=GRACE_SECONDS)


@contextlib.contextmanager
def _logging_failure(what: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("%s failed", what)


def limit_wait_for_threads() -> None:
    """Python runs exit handlers only once every thread that is not a daemon has ended, which may be never."""
    handlers_began = threading.Event()
    atexit.register(handlers_began.set)

    def watch() -> None:
        if not handlers_began.wait(THREADS_GRACE_SECONDS):
            names = [thread.name for thread in threading.enumerate()[1:] if not thread.daemon]
            log.warning("the worker ends without waiting for these threads: %s", ", ".join(names))
            atexit._run_exitfuncs()  # noqa: SLF001
            os._exit(0)

    threading.Thread(target=watch, name="cairn-exit", daemon=True).start()
