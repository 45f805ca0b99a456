"""Takes the figures of one server, or of a floor, as one result for each workload."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import psycopg

from comparison.servers import WORKER_MODULES, Running, project
from harness import PYTHON, ROOT, clean_environment
from infrastructure import Postgres

Result = dict[str, Any]
Start = Callable[[Path], AbstractContextManager[Running]]

MEASURE = ROOT / "bin" / "measure"
RUNS = ("idle", "graphs", "run-latency", "steps", "stream", "run-throughput")
RESOURCES = ("store-put", "store-get", "thread-search", "thread-get", "thread-create")
CHAT = ("conversation", "state-read", "history-read")
FLOORS = ("run-latency", "steps", "stream", "conversation", "agent")
WORKLOADS = (*RUNS, *RESOURCES, *CHAT, "agent", "commit")


def results_of(command: Sequence[str | Path], folder: Path = ROOT) -> Iterator[Result]:
    with subprocess.Popen(command, cwd=folder, env=clean_environment(), stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout)


def measure(server: Running, workloads: Sequence[str], *flags: str) -> Iterator[Result]:
    if workloads:
        yield from results_of([MEASURE, *flags, server.url, *workloads])


def measure_with_bytes(server: Running, workloads: Sequence[str], *flags: str) -> Iterator[Result]:
    """Adds to each result what the databases grew by, so only the first workload may write."""
    if not server.postgres:
        yield from measure(server, workloads, *flags)
        return
    server.checkpoint()
    disk, wal = server.stored_bytes()
    results = list(measure(server, workloads, *flags))
    disk_after, wal_after = server.stored_bytes()
    for result in results:
        yield result | {"disk_mb": (disk_after - disk) / 1e6, "wal_mb": (wal_after - wal) / 1e6}


def idle(server: Running) -> Result:
    time.sleep(1)
    own, total = server.resident_mib()
    return {"workload": "idle", "ok": True, "own_mib": own, "total_mib": total}


def of_server(start: Start, workloads: Sequence[str], duration: float, log: Path) -> Iterator[Result]:
    flags = ("-duration", f"{duration}s", "-timeout", "5m")
    if short := [name for name in workloads if name in (*RUNS, *RESOURCES)]:
        with start(log) as server:
            if "idle" in short:
                yield idle(server)
            yield from measure(server, [name for name in short if name != "idle"], *flags)
    # A new start, or vacuuming the rows of the workloads above would count as the conversation's WAL.
    if long := [name for name in workloads if name not in short]:
        with start(log) as server:
            if chat := [name for name in long if name in CHAT]:
                yield from measure_with_bytes(server, chat, *flags)
            yield from measure(server, [name for name in long if name not in CHAT], *flags)


def commit() -> Result:
    """One small row, from sending its INSERT to hearing that it is on disk."""
    times = []
    with Postgres(fsync=True) as postgres, psycopg.connect(postgres.uri, autocommit=True) as connection:
        connection.execute("CREATE TABLE commits (number integer)")
        for number in range(1000):
            began = time.perf_counter()
            connection.execute("INSERT INTO commits VALUES (%s)", [number], prepare=True)
            times.append(time.perf_counter() - began)
    return {"workload": "commit", "ok": True, "p50_ms": statistics.median(times) * 1000}


def of_floor(language: str, workloads: Sequence[str]) -> Iterator[Result]:
    if in_process := [name for name in workloads if name in FLOORS]:
        with project(language) as folder:
            command = [PYTHON, "python/floor.py"]
            if language == "js":
                compiler = [WORKER_MODULES / ".bin" / "tsc", "--noCheck", "--module", "nodenext", "js/floor.ts"]
                subprocess.run(compiler, cwd=folder, check=True)
                command = ["node", "js/floor.js"]
            yield from results_of([*command, *in_process], folder)
    if "commit" in workloads:
        yield commit()
