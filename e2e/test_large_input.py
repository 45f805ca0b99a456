"""An input near the largest that a request may have, on a machine that is too busy to handle it quickly."""

import contextlib
import json
import os
import signal
import threading
import uuid

import pytest

from harness import Server, eventually
from infrastructure import Postgres
from replicas import new_thread
from small_project import write_project

pytestmark = pytest.mark.long

MEASURE = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class Output(TypedDict):
    length: int

class State(Output):
    text: str

def measure(state):
    return {"length": len(state["text"]), "text": ""}

graph = StateGraph(State, output_schema=Output).add_node(measure).add_edge(START, "measure")
"""


@contextlib.contextmanager
def starved(server, share):
    """The server gets the processor for that share of the time at most, and never waits for it for long."""
    done = threading.Event()

    def throttle():
        while not done.wait(share / 10):
            server.process.send_signal(signal.SIGSTOP)
            done.wait((1 - share) / 10)
            server.process.send_signal(signal.SIGCONT)

    throttling = threading.Thread(target=throttle)
    throttling.start()
    try:
        yield
    finally:
        done.set()
        throttling.join()


@pytest.mark.parametrize(("way", "share"), [("at once", 0.5), ("in a transaction", 0.12), ("from the queue", 0.5)])
def test_100_megabytes_are_stored_and_run_once(tmp_path, way, share):
    write_project(tmp_path)
    (tmp_path / "agent.py").write_text(MEASURE)
    length = 100_000_000
    body = {"assistant_id": "agent", "input": {"text": os.urandom(length // 2).hex()}}
    body |= {"after_seconds": 1} if way == "from the queue" else {}
    headers = {"Idempotency-Key": str(uuid.uuid4())} if way == "in a transaction" else {}
    # The lease is shorter than it takes to decode the input.
    env = {"CAIRN_LEASE_SECONDS": 3, "BG_JOB_MAX_RETRIES": 0, "LANGGRAPH_AES_KEY": "k" * 32}
    with Postgres() as postgres, Server(tmp_path, database=postgres.uri, env=env) as server:
        thread = new_thread(server)
        with starved(server, share):
            path = f"/threads/{thread}/runs"
            with server.http.stream("POST", path, content=json.dumps(body), headers=headers, timeout=300) as response:
                assert response.status_code == 200, response.read()
            outcome = "SELECT status, attempt, failures FROM runs WHERE status = 'success' OR failures > 0"
            assert eventually(lambda: server.sql(outcome), "the run to end", timeout=300) == [("success", 1, 0)]
        assert server.client.threads.get_state(thread)["values"]["length"] == length
        assert "idle-in-transaction" not in (postgres.folder / "log").read_text()
