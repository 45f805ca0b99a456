"""A PostgreSQL that has come from a backup, beside a MongoDB that has gone on."""

import contextlib
import subprocess

import pytest

from harness import Server, eventually
from integrity_support import answer, paid_thread, pay, questions, verify
from portable_support import cairn

BACKEND = "LS_DEFAULT_CHECKPOINTER_BACKEND"


@pytest.fixture
def server():
    with Server("integrity", backend="mongo", env={"BG_JOB_MAX_RETRIES": 0}) as started:
        yield started


@contextlib.contextmanager
def forgotten_by_postgres(server):
    """Afterwards the server is down, and PostgreSQL is as it was before."""
    backup = subprocess.check_output(["pg_dump", "--format=custom", "--schema", server.schema, server.database])
    yield
    server.kill()
    server.sql(f"DROP SCHEMA {server.schema} CASCADE")
    subprocess.run(["pg_restore", "--dbname", server.database], input=backup, check=True)


def documents(server):
    return list(server.mongo.cairn_records.find())


@pytest.mark.long
def test_threads_go_on_from_the_newer_checkpoints(server):
    one_behind, far_behind, updated, deleted = (paid_thread(server, 1) for _ in range(4))
    paused = paid_thread(server)
    server.client.runs.wait(paused, "desk", input={"topic": "a"})
    with forgotten_by_postgres(server):
        answer(server, paused, "yes")
        for thread in (one_behind, far_behind, far_behind, far_behind, updated, updated):
            pay(server, thread, 2)
        paid_thread(server, 7)
        server.client.threads.delete(deleted)
        eventually(lambda: server.mongo.cairn_heads.find_one({"deleted": {"$exists": True}}), "the deletion")
    server.start()

    assert pay(server, paid_thread(server), 3)["paid"] == [3]
    assert pay(server, one_behind, 3)["paid"] == [1, 2, 3]
    assert pay(server, far_behind, 3)["paid"] == [1, 2, 2, 2, 3]
    assert server.http.post(f"/threads/{updated}/state", json={"values": {"paid": [3]}}).status_code == 409
    assert server.client.threads.get_state(updated)["values"]["paid"] == [1, 2, 2]
    server.client.threads.update_state(updated, {"paid": [3]}, as_node="confirm")
    assert server.client.threads.get(updated)["values"]["paid"] == [1, 2, 2, 3]

    assert questions(server, paused) == ["first?"]
    assert answer(server, paused, "meant for the first")["__error__"]["error"] == "OutdatedState"
    assert (questions(server, paused), server.client.threads.get(paused)["status"]) == (["second?"], "interrupted")
    assert answer(server, paused, "no")["answers"] == ["yes", "no"]
    assert server.log.count("a thread goes on from checkpoints that PostgreSQL has not heard of") == 4
    assert all(verify(server, thread, load=True)["ok"] for thread in (one_behind, far_behind, updated))

    failure = pay(server, deleted, 3)["__error__"]
    assert (failure["error"], "delete it again" in failure["message"]) == ("DamagedState", True)
    refused = server.http.post(f"/threads/{deleted}/state", json={"values": {"pay": 3}})
    assert (refused.status_code, "delete it again" in refused.text) == (409, True)
    server.client.threads.delete(deleted)
    assert cairn(server, "verify").returncode == 0


def test_a_new_thread_never_meets_the_checkpoints_of_a_forgotten_one(server):
    """As after a failover to a lagging standby, which no replica restarts for."""
    [(counter,)] = server.sql("SELECT nextval('storage_keys')")
    forgotten = paid_thread(server, 7)
    server.sql("DELETE FROM threads WHERE thread_id = %s", forgotten)
    server.sql("SELECT setval('storage_keys', %s), pg_sleep(1)", counter)
    assert pay(server, paid_thread(server), 3)["paid"] == [3]


def test_a_move_to_postgres_leaves_a_newer_mongodb_as_it_is(server):
    thread = paid_thread(server, 1)
    with forgotten_by_postgres(server):
        pay(server, thread, 2)
        paid_thread(server, 7)
    before = documents(server)

    assert cairn(server, "migrate-checkpoints", "--to", "postgres").returncode == 0
    assert documents(server) == before
    server.env[BACKEND] = "postgres"
    server.start()
    assert server.client.threads.get_state(thread)["values"]["paid"] == [1, 2]
    assert pay(server, thread, 3)["paid"] == [1, 2, 3]
    assert verify(server, thread, load=True)["ok"]
