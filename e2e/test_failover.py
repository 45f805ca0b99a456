"""PostgreSQL fails over to its standby. The server finds the new primary, and is not ready while it has none."""

import contextlib

import pytest

from harness import Server, eventually
from infrastructure import ReplicatedPostgres
from proxy import Proxy
from replicas import Job, new_thread

CONNECTED = "SELECT query FROM pg_stat_activity WHERE application_name = 'cairn'"


@pytest.fixture(scope="module")
def cluster():
    with ReplicatedPostgres() as servers:
        yield servers


@pytest.fixture(scope="module", params=["two hosts", "one address"])
def server(request, cluster):
    with contextlib.ExitStack() as stack:
        uri = cluster.uri
        if request.param == "one address":
            uri = f"postgres://postgres@127.0.0.1:{stack.enter_context(Proxy(cluster)).server_address[1]}/postgres"
        yield stack.enter_context(Server("replicas", database=uri))


two_hosts = pytest.mark.parametrize("server", ["two hosts"], indirect=True)


def ready(server):
    return server.http.get("/ready").status_code == 200


@pytest.mark.parametrize("old_primary", ["rejoins", "turns_read_only"])
def test_every_connection_moves_to_the_new_primary(cluster, server, tmp_path, old_primary):
    job, after = Job(tmp_path), Job(tmp_path, held=False)
    run = job.create(server, durability="sync")
    job.reach_gate()
    cluster.failover(old_primary)
    try:
        assert server.client.runs.wait(new_thread(server), "steps", input=after.input)["log"] == after.log
        assert ready(server)
        eventually(lambda: any(query.startswith("LISTEN") for (query,) in cluster.sql(CONNECTED)), "it to listen")
        eventually(lambda: not cluster.standby.sql(CONNECTED), "it to leave the old primary")
        job.release()
        assert server.http.get(f"{run}/join").json()["log"] == job.log
        assert job.journal == ["first", "second", "third"]
    finally:
        if old_primary != "rejoins":
            cluster.rejoin()


@two_hosts
def test_it_is_not_ready_while_no_server_takes_writes(cluster, server):
    cluster.primary.configure("default_transaction_read_only", "on")
    try:
        eventually(lambda: not ready(server), "readiness to fail", timeout=20)
        assert "read-only" in server.http.get("/ready").json()["services"]["postgres"]["error"]
        assert "read-only" in server.http.get("/ok?check_db=1").json()["detail"]
    finally:
        cluster.primary.configure("default_transaction_read_only", "off")
    eventually(lambda: ready(server), "readiness to return")


@two_hosts
def test_it_is_not_ready_while_commits_wait_for_a_standby(cluster, server):
    cluster.standby.stop()
    try:
        eventually(lambda: not ready(server), "readiness to fail", timeout=20)
    finally:
        cluster.standby.start()
    eventually(lambda: ready(server), "readiness to return")


def test_a_server_refuses_to_start_on_a_standby(cluster):
    with pytest.raises(AssertionError, match="read-only: Cairn needs the primary"):
        Server("replicas", database=cluster.standby.uri).__enter__()
