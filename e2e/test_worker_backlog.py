"""What a run's worker sends while the server waits for the database on that run's behalf."""

import contextlib

import psycopg
import pytest

from harness import Server, eventually
from list_support import needs_proc, watching_memory


@pytest.fixture(scope="module")
def server(language):
    with Server("lists", language=language, backend="postgres") as started:
        yield started


@contextlib.contextmanager
def stalled_run(server, folder, megabytes):
    """Starts a run whose node talks while its checkpoints wait for a lock on this server's own table."""
    thread = server.client.threads.create()["thread_id"]
    body = {"folder": str(folder), "megabytes": megabytes}
    run = server.client.runs.create(thread, "talker", input=body, stream_mode="custom", durability="sync")["run_id"]
    eventually((folder / "started").exists, "the node to start")
    with psycopg.connect(server.database) as connection:
        connection.execute(f"LOCK {server.schema}.checkpoint_records IN SHARE MODE")
        (folder / "go").touch()
        eventually((folder / "talked").exists, "the node to finish talking")
        yield thread, run


def final_status(server, thread, run):
    server.client.runs.join(thread, run)
    return server.client.runs.get(thread, run)["status"]


@needs_proc
def test_events_do_not_pile_up_and_the_worker_serves_other_calls(server, tmp_path):
    with watching_memory(server) as usage, stalled_run(server, tmp_path, megabytes=200) as (thread, run):
        assert server.client.assistants.get_graph("chat")["nodes"]
    before, peak = usage["server"]
    (tmp_path / "finish").touch()
    assert peak - before < 120
    assert final_status(server, thread, run) == "success"


def test_a_cancel_reaches_the_node_meanwhile(server, tmp_path):
    workers = server.worker_pids()
    with stalled_run(server, tmp_path, megabytes=2) as (thread, run):
        server.client.runs.cancel(thread, run)
        eventually((tmp_path / "cancelled").exists, "the node to be cancelled", timeout=20)
    assert final_status(server, thread, run) == "interrupted"
    assert set(workers) & set(server.worker_pids()), "the worker was replaced for waiting"
