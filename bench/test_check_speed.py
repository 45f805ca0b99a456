"""How long `cairn check` takes for 10,000 waiting threads, from the command's start to its end."""

import contextlib
import json
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from check_support import check, copy_project
from harness import Server

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

THREADS = int(os.environ.get("BENCH_THREADS", "10000"))
CLIENTS = 8
DEFAULT_WORKERS = {"CAIRN_WORKERS": None}


def leave_waiting(server):
    """Each thread has a text of its own, so that no cache spares a read."""
    messages = [{"role": role, "content": os.urandom(200).hex()} for role in ("user", "assistant") * 5]
    thread = server.client.threads.create()["thread_id"]
    assert "__interrupt__" in server.client.runs.wait(thread, "agent", input={"messages": messages, "topic": "tea"})


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@pytest.mark.parametrize("file", ["graph.py", "graph.ts"])
def test_checking_takes_under_a_minute(tmp_path, file):
    path = copy_project("waiting", tmp_path / "project") / "langgraph.json"
    config = {"dependencies": ["."], "graphs": {"agent": f"./{file}:graph"}}
    path.write_text(json.dumps(config))
    with contextlib.closing(Server(path, env={"VERSION": "old"} | DEFAULT_WORKERS)) as server:
        server.start()
        with ThreadPoolExecutor(CLIENTS) as clients:
            [*clients.map(leave_waiting, [server] * THREADS)]
        declared = {"agent": {"renamed_nodes": {"approve": "review"}, "state": f"./{file}:upgrade"}}
        times = []
        for upgrades, broken in [({}, THREADS), (declared, 0)]:
            path.write_text(json.dumps(config | {"cairn": {"upgrades": upgrades}}))
            began, used = time.perf_counter(), children_cpu()
            report = check(server, path, "--json", VERSION="new").report
            times.append(time.perf_counter() - began)
            print(f"\n{file}, {broken:,} of {THREADS:,} break: {times[-1]:.1f} s, {children_cpu() - used:.1f} s of CPU")
            assert (report["checked"]["waiting_threads"], report["affected"]["thread"]) == (THREADS, broken)
        assert max(times) < 60
