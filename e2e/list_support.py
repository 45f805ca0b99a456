"""Makes long lists, and measures what reading them costs the server's processes. It needs Linux's /proc."""

import contextlib
import os
import re
from pathlib import Path

import pytest

MIB = 1 << 20
needs_proc = pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="peak memory is read from /proc")


def noise(size):
    return os.urandom(size // 2).hex()


def long_chat(server, graph, *, messages, steps, size=1200):
    """A thread that starts with some messages, and gains one and a checkpoint at each step."""
    thread = server.client.threads.create()["thread_id"]
    opening = [{"role": "user", "content": noise(size), "id": f"opening-{number}"} for number in range(messages)]
    run = server.client.runs.create(
        thread,
        graph,
        input={"messages": opening, "steps": steps},
        config={"recursion_limit": steps + 10},
        stream_mode="custom",
    )
    server.client.runs.join(thread, run["run_id"])
    assert server.client.runs.get(thread, run["run_id"])["status"] == "success"
    return thread


def _status(pid, field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@contextlib.contextmanager
def watching_memory(server):
    """Yields a dict that then gets each process's resident MiB at the start, and at its peak."""
    pids = {"server": server.process.pid} | {f"worker {n}": pid for n, pid in enumerate(server.worker_pids(), 1)}
    for pid in pids.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    before, usage = {name: _status(pid, "VmRSS") for name, pid in pids.items()}, {}
    yield usage
    living = [server.process.pid, *server.worker_pids()]  # a spare worker may have been retired meanwhile
    for name, pid in pids.items():
        if pid in living:
            usage[name] = round(before[name]), round(_status(pid, "VmHWM"))


def drain(server, method, path, **request):
    """Reads an answer without keeping it, and returns its size."""
    with server.http.stream(method, path, timeout=600, **request) as response:
        assert response.status_code == 200, response.read()
        return sum(map(len, response.iter_raw()))
