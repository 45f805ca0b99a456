"""Does what programs do at their start and their end. It leaves its traces in the folder TRACES."""

import argparse
import asyncio
import atexit
import contextlib
import gzip
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

TRACES = Path(os.environ["TRACES"])
tasks = []


def trace(name):
    (TRACES / name).touch()


def double(number):
    return 2 * number


if multiprocessing.parent_process() is None:
    argparse.ArgumentParser().parse_args()
    sys.stderr = io.TextIOWrapper(sys.stderr.buffer, encoding="utf-8", line_buffering=True)
    journal = (TRACES / "journal").open("w")
    packed = gzip.open(TRACES / "packed", "wt")  # noqa: SIM115
    atexit.register(trace, "exit handler")
    atexit.register(print, "goodbye", end="")
    signal.signal(signal.SIGTERM, lambda *_: (trace("signal handler"), sys.exit(1)))
    if os.environ.get("AT_IMPORT") == "raise":
        raise KeyError("MODEL")
    if os.environ.get("AT_IMPORT") == "exit":
        os._exit(3)


@contextlib.contextmanager
def open_store():
    yield InMemoryStore()
    trace("store")


async def in_background():
    try:
        await asyncio.Event().wait()
    finally:
        trace("task")


def finish_late():
    while threading.main_thread().is_alive():
        time.sleep(0.01)
    trace("thread")


async def node(state):
    for file in (journal, packed):
        file.write("written")
    print("to the new stream", file=sys.stderr)
    tasks.append(asyncio.create_task(in_background()))
    threading.Thread(target=threading.Event().wait if state.get("linger") else finish_late, daemon=False).start()
    found = {"main": sys.modules["__main__"].__file__, "arguments": sys.argv[1:]}
    if state.get("spawn"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found["doubled"] = await asyncio.wrap_future(pool.submit(double, 2))
    return found


graph = StateGraph(dict).add_node(node).add_edge(START, "node")
