"""Changing a deployment's backend: refused as a setting alone, and done by `cairn migrate-checkpoints`."""

import contextlib
import os
import signal
import subprocess

import psycopg
import pytest

from harness import BINARY, PYTHON, Server, eventually
from integrity_support import verify
from mongo_support import count_in_postgres, database_uri, shared_mongo
from replicas import Job, new_thread

BACKEND = "LS_DEFAULT_CHECKPOINTER_BACKEND"


@pytest.fixture
def server():
    """It starts on PostgreSQL, and has a MongoDB database to move to."""
    with Server("replicas", backend="mongo", env={BACKEND: "postgres"}) as started:
        yield started


def migration(server, to):
    command = [BINARY, "migrate-checkpoints", "--config", server.config, "--to", to]
    return subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE, text=True)


def migrate(server, to):
    with migration(server, to) as process:
        report = process.stderr.read()
    assert process.returncode == 0, report
    return report


def refusal(server, **env):
    command = [BINARY, "serve", "--config", server.config, "--port", "0", "--python", PYTHON]
    ended = subprocess.run(command, env=server.env | env, capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 1
    return ended.stderr


def restart_on(server, backend):
    server.kill()
    server.env[BACKEND] = backend
    server.start()


def talk(server, thread, tmp_path):
    job = Job(tmp_path, name=os.urandom(1000).hex(), held=False)
    return server.client.runs.wait(thread, "steps", input=job.input)["log"]


def everything(server, threads):
    client = server.client.threads
    return [(client.get(thread), client.get_history(thread, limit=100)) for thread in threads]


def stored(server):
    """How many records PostgreSQL and MongoDB have."""
    return count_in_postgres(server), server.mongo.cairn_records.count_documents({})


def test_checkpoints_move_there_and_back(server, tmp_path):
    threads = [new_thread(server) for _ in range(3)]
    for thread in [*threads[:2], threads[0]]:
        talk(server, thread, tmp_path)
    before, (records, _) = everything(server, threads), stored(server)
    assert "cairn migrate-checkpoints --to mongo" in refusal(server, **{BACKEND: "mongo"})

    assert "Copied and compared 3 threads" in migrate(server, "mongo")
    assert stored(server) == (0, records)
    stale = server.http.post(f"/threads/{threads[0]}/history", json={})
    assert (stale.status_code, "now in MongoDB" in stale.text) == (503, True)
    assert "are in MongoDB, but it is configured to use PostgreSQL" in refusal(server)
    restart_on(server, "mongo")
    assert everything(server, threads) == before
    assert [len(talk(server, thread, tmp_path)) for thread in threads] == [9, 6, 3]

    elsewhere = database_uri(shared_mongo(), server.mongo.name + "_other")
    try:
        assert "does not have this deployment's checkpoints" in refusal(server, LS_MONGODB_URI=elsewhere)
    finally:
        server.mongo.client.drop_database(server.mongo.name + "_other")
    with contextlib.closing(Server("replicas", backend="postgres")) as stranger:
        assert "another deployment" in refusal(stranger, LS_MONGODB_URI=server.mongo_uri, **{BACKEND: "mongo"})

    before, (_, records) = everything(server, threads), stored(server)
    assert "drop its collections" in migrate(server, "postgres")
    assert stored(server) == (records, records)
    restart_on(server, "postgres")
    assert everything(server, threads) == before
    assert len(talk(server, threads[0], tmp_path)) == 12

    with migration(server, "mongo") as refused:
        assert "already has checkpoints" in refused.stderr.read()
    assert (refused.returncode, stored(server)[1]) == (1, records)
    assert len(talk(server, threads[0], tmp_path)) == 15


@pytest.mark.long
def test_damage_neither_stops_a_move_nor_grows_in_it(server, tmp_path):
    threads = [new_thread(server) for _ in range(4)]
    for thread in threads:
        talk(server, thread, tmp_path)
    table = f"{server.schema}.checkpoint_records"
    with psycopg.connect(server.database, autocommit=True) as postgres:
        keys = [key for (key,) in postgres.execute(f"SELECT DISTINCT storage_key FROM {table}")]
        for key, (kind, wrong) in zip(keys, [(1, 0), (2, 3), (5, 1)], strict=False):
            postgres.execute(f"UPDATE {table} SET kind = %s WHERE storage_key = %s AND kind = %s", (wrong, key, kind))
        first = f"(storage_key, seq) = (SELECT storage_key, min(seq) FROM {table} WHERE storage_key = %s GROUP BY 1)"
        postgres.execute(f"UPDATE {table} SET seq = seq # %s WHERE {first}", (1 << 60, keys[0]))
    (records, _), found = stored(server), [verify(server, thread) for thread in threads]
    assert sorted(report["ok"] for report in found) == [False, False, False, True]

    migrate(server, "mongo")
    restart_on(server, "mongo")
    assert [verify(server, thread) for thread in threads] == found
    server.mongo.cairn_heads.delete_one({"_id": keys[-1]})
    migrate(server, "postgres")
    restart_on(server, "postgres")
    assert [verify(server, thread) for thread in threads] == found
    assert stored(server) == (records, records)
    assert server.sql("SELECT DISTINCT epoch FROM threads") == [(1,)]

    server.mongo.client.drop_database(server.mongo)
    migrate(server, "mongo")
    assert stored(server) == (0, records)


@pytest.mark.long
def test_a_move_waits_for_runs_and_can_be_stopped_given_up_and_resumed(server, tmp_path):
    job, queued = Job(tmp_path), Job(tmp_path, held=False)
    run = job.create(server)
    job.reach_gate()
    thread = run.split("/")[2]

    def stop_while_it_waits(how):
        with migration(server, "mongo") as process:
            assert any("Waiting for the work in progress" in line for line in process.stderr)
            with migration(server, "mongo") as second:
                assert "is at work" in second.stderr.read()
            process.send_signal(how)
        assert process.returncode != 0

    stop_while_it_waits(signal.SIGINT)
    assert "finish that with" in refusal(server)
    refused = server.http.post("/runs/wait", json=queued.body())
    assert (refused.status_code, "being moved" in refused.text) == (503, True)
    assert server.client.threads.get_history(thread)
    migrate(server, "postgres")
    eventually(lambda: server.http.post("/runs/wait", json=queued.body()).is_success, "the server to take runs again")

    stop_while_it_waits(signal.SIGKILL)
    later = queued.create(server, thread)
    job.release()
    migrate(server, "mongo")
    assert server.http.get(later).json()["status"] == "pending"
    restart_on(server, "mongo")
    assert server.http.get(f"{later}/join").json()["log"] == job.log + queued.log
    assert job.journal == ["first", "second", "third"]
