"""Threads expire when their TTL says, and leave nothing behind."""

import socket
import uuid

import pytest

import harness
from harness import Server, eventually
from retention_support import (
    HOUR,
    SOON,
    exists,
    history,
    kill_while_stalled,
    make_due,
    project_with,
    signs_of,
    stalled,
    tables_with,
    thread_after,
    ttl_of,
)


@pytest.fixture(scope="module")
def server():
    with Server("retention") as server:
        yield server


@pytest.fixture
def dead_hook():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{refusing.getsockname()[1]}/hook"


def test_keep_latest_prunes_once_and_is_armed_again_by_the_next_run(server):
    thread = thread_after(server, "a", "b", ttl={"strategy": "keep_latest", "ttl": HOUR, "keep_last": 3})
    for saying in "cd":
        states, row = history(server, thread), server.client.threads.get(thread)
        assert len(states) > 3
        make_due(server, thread)
        eventually(lambda: ttl_of(server, thread)["expires_at"] is None, "the prune")
        assert history(server, thread) == states[:3]
        assert server.client.threads.get(thread) == row
        server.client.runs.wait(thread, "journal", input={"say": saying})
    assert server.client.threads.get(thread)["values"]["trail"][::2] == list("abcd")


def test_a_damaged_thread_does_not_hold_up_the_sweep(server):
    ttl = {"strategy": "keep_latest", "ttl": HOUR}
    damaged, sound = (thread_after(server, "a", graph="echo", ttl=ttl) for _ in range(2))
    key = "(SELECT storage_key FROM threads WHERE thread_id = %s)"
    server.sql(f"UPDATE checkpoint_records SET data = data || 'x' WHERE kind = 1 AND storage_key = {key}", damaged)
    make_due(server, damaged)
    make_due(server, sound)
    eventually(lambda: len(history(server, sound)) == 1, "the prune")
    assert f"thread_id={damaged}" in server.log
    assert server.sql("SELECT expires_at > now() FROM threads WHERE thread_id = %s", damaged) == [(True,)]


def thread_in_every_table(server, hook):
    marker, client = uuid.uuid4().hex, server.client
    thread = client.threads.create(metadata={"marker": marker}, headers={"Idempotency-Key": marker})["thread_id"]
    run = {"input": {"say": marker}, "stream_resumable": True, "webhook": hook, "headers": {"Idempotency-Key": marker}}
    list(client.runs.stream(thread, "journal", **run))
    client.crons.create_for_thread(thread, "journal", schedule="0 0 29 2 *", input={"say": marker})
    signs = signs_of(server, thread, marker)
    server.sql("INSERT INTO watchers VALUES (%s, gen_random_uuid(), now() + interval '1 hour')", int(signs[1]))
    tables = "threads runs checkpoint_records event_attempts event_batches watchers idempotency_keys"
    assert tables_with(server, signs) == {*tables.split(), "webhook_deliveries", "crons"}
    return thread, signs


REMOVALS = {
    "expiry": lambda threads, thread: threads.update(thread, metadata={}, ttl=SOON),
    "delete": lambda threads, thread: threads.delete(thread),
    "prune": lambda threads, thread: threads.prune([thread]),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_removed_thread_leaves_no_trace(server, dead_hook, removal):
    thread, signs = thread_in_every_table(server, dead_hook)
    bystander = thread_after(server, "stays", graph="echo", ttl=HOUR)
    kept = history(server, bystander)
    REMOVALS[removal](server.client.threads, thread)
    eventually(lambda: not exists(server, thread), "the thread to go")
    assert server.client.threads.search(ids=[thread]) == []
    assert server.client.threads.count(metadata={"marker": signs[2]}) == 0
    for route in ("history", "state", "runs", "storage"):
        assert server.http.get(f"/threads/{thread}/{route}").status_code == 404
    eventually(lambda: not server.sql("SELECT 1 FROM deletions WHERE thread_id = %s", thread), "the deletion to finish")
    assert tables_with(server, signs) == set()
    assert history(server, bystander) == kept


@pytest.mark.skipif(harness.BACKEND == "mongo", reason="it stalls the deletion by locking a table")
def test_no_trace_is_left_when_the_server_is_killed_during_the_sweep(server, dead_hook):
    thread, signs = thread_in_every_table(server, dead_hook)
    with stalled(server, "checkpoint_records") as waiting:
        server.client.threads.update(thread, metadata={}, ttl=SOON)
        eventually(lambda: not exists(server, thread), "the thread to go")
        kill_while_stalled(server, waiting)
    assert "checkpoint_records" in tables_with(server, signs)
    server.start()
    eventually(lambda: not server.sql("SELECT 1 FROM deletions"), "the deletion to finish")
    assert tables_with(server, signs) == set()


@pytest.mark.parametrize("on_disconnect", ["continue", "cancel"])
def test_a_stateless_run_whose_client_left_leaves_no_trace(server, tmp_path, on_disconnect):
    marker, gate = uuid.uuid4().hex, tmp_path / "gate"
    run = {"input": {"say": marker, "gate": str(gate)}, "durability": "sync", "on_disconnect": on_disconnect}
    with server.http.stream("POST", "/runs/stream", json={"assistant_id": "journal", **run}):
        eventually(gate.with_suffix(".reached").exists, "the run to reach its gate")
        [(thread,)] = server.sql("SELECT thread_id::text FROM runs WHERE strpos(kwargs::text, %s) > 0", marker)
        signs = signs_of(server, thread, marker)
        assert "checkpoint_records" in tables_with(server, signs)
    if on_disconnect == "continue":
        gate.touch()
    eventually(lambda: not exists(server, thread), "the run to end")
    eventually(lambda: not server.sql("SELECT 1 FROM deletions WHERE thread_id = %s", thread), "the deletion to finish")
    assert tables_with(server, signs) == set()


@pytest.mark.long
def test_the_default_follows_the_config(serve, tmp_path):
    server = serve(project_with(tmp_path))
    older = thread_after(server, "a", graph="echo")

    def restart(**ttl):
        server.kill()
        project_with(tmp_path, **ttl)
        server.start()

    restart(default_ttl=HOUR, refresh_on_activity=True)
    by_run = str(uuid.uuid4())
    for thread in (older, by_run):
        server.client.runs.wait(thread, "echo", input={"say": "b"}, if_not_exists="create")
    doomed = [
        by_run,
        thread_after(server),
        thread_after(server, ttl={}),
        server.client.threads.copy(older)["thread_id"],
    ]
    assert [ttl_of(server, thread)["ttl_minutes"] for thread in doomed] == [HOUR] * 4
    assert ttl_of(server, by_run)["refresh_on_activity"] is True
    exempt = thread_after(server, ttl={"enabled": False})
    assert ttl_of(server, older) is ttl_of(server, exempt) is None

    restart(default_ttl=HOUR, strategy="keep_latest", keep_last=2)
    assert ttl_of(server, older)["expires_at"] is None
    armed = thread_after(server, "a", graph="echo")
    for thread in (older, exempt):
        server.client.runs.wait(thread, "echo", input={"say": "c"})
    for thread in (older, exempt, *doomed):
        make_due(server, thread)
    eventually(lambda: len(history(server, older)) == 2 and not any(exists(server, t) for t in doomed), "the sweep")
    assert len(history(server, exempt)) == 3

    # A clock that a pruning default started must not serve a deleting one.
    restart(default_ttl=HOUR)
    make_due(server, armed)
    eventually(
        lambda: server.sql("SELECT 1 FROM threads WHERE thread_id = %s AND expires_at IS NULL", armed), "a sweep"
    )
    assert len(history(server, armed)) == 3
