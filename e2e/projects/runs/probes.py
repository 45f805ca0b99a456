"""How the graphs tell a test what they do, and wait for it. Both go through files in PROBE_DIR."""

import asyncio
import json
import os
import threading
import time
from pathlib import Path

from langgraph.config import get_config

FOLDER = Path(os.environ["PROBE_DIR"])

if (FOLDER / "hang once").exists():
    (FOLDER / "hang once").unlink()
    time.sleep(3600)


def trace(event, config=None):
    in_task = config is None
    config = config or get_config()
    configurable = config["configurable"]
    entry = {
        "event": event,
        "run": configurable["run_id"],
        "attempt": config["metadata"]["run_attempt"],
        "key": configurable["__cairn_task_key"]() if in_task else None,
        "pid": os.getpid(),
        "main_thread": threading.current_thread() is threading.main_thread(),
    }
    with (FOLDER / f"{configurable['thread_id']}.trace").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def fail_if_due():
    """Raises if the thread's trace has just reached the length that the setting `fail_at` gives."""
    configurable = get_config()["configurable"]
    if configurable.get("fail_at") == (FOLDER / f"{configurable['thread_id']}.trace").read_text().count("\n"):
        raise ValueError("a bug")


def is_open():
    return (FOLDER / f"{get_config()['configurable']['thread_id']}.open").exists()


async def gate():
    while not is_open():  # noqa: ASYNC110
        await asyncio.sleep(0.05)


def blocking_gate():
    while not is_open():
        time.sleep(0.05)
