"""PostgreSQL or Valkey goes away under two replicas with runs in progress."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, eventually
from infrastructure import PgBouncer, Postgres, Valkey
from proxy import Proxy
from replicas import Job, names, new_thread, numbers, read_all, read_until, start_together, stream, together

LEASE = 5


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["direct", "pgbouncer"])
def pair(request, postgres):
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(PgBouncer(postgres)) if request.param == "pgbouncer" else postgres
        env = {"CAIRN_LEASE_SECONDS": LEASE}
        first = Server("replicas", database=database.uri, env=env)
        yield start_together(stack, first, Server("replicas", beside=first, env=env))


@contextlib.contextmanager
def dropped_connections(postgres):
    postgres.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cairn'")
    yield


@contextlib.contextmanager
def restart(postgres):
    postgres.stop()
    yield
    postgres.start()


@contextlib.contextmanager
def crash_longer_than_the_lease(postgres):
    postgres.kill()
    yield
    time.sleep(LEASE + 1)
    postgres.start()


@pytest.mark.parametrize("outage", [dropped_connections, restart, crash_longer_than_the_lease])
def test_an_outage_delays_runs_and_fails_none(postgres, pair, tmp_path, outage):
    """Some runs try to write during the outage, others sit through it in a long node, and one is created in it."""
    during, after, runs, streams = [], [], [], []
    with contextlib.ExitStack() as stack:
        for server, other in (pair, pair[::-1]):
            for durability in ("sync", "async"):
                for group in (during, after):
                    job = Job(tmp_path)
                    run = job.create(server, durability=durability, stream_mode="custom", stream_resumable=True)
                    group.append(job)
                    runs.append(run)
                    streams.append(stack.enter_context(stream(other, run, after=-1)))
                    job.reach_gate()
        # A crash may lose the latest events. The commit of the new thread puts these on disk.
        assert names(map(next, streams)) == ["metadata"] * len(streams)
        late, thread = Job(tmp_path, held=False), new_thread(pair[0])
        background = stack.enter_context(ThreadPoolExecutor())
        with outage(postgres):
            for job in during:
                job.release()
            waiting = background.submit(pair[0].client.runs.wait, thread, "steps", input=late.input)
        assert waiting.result()["log"] == late.log
        # Until then a replica might have taken the other's runs for abandoned.
        lapsed = f"SELECT FROM {pair[0].schema}.threads WHERE lease_until < now()"
        eventually(lambda: not postgres.sql(f"SELECT EXISTS ({lapsed})")[0][0], "leases to be renewed")
        for job in after:
            job.release()
        for events in map(list, streams):
            assert names(events) == ["custom", "end"]
            assert events[-1].data["status"] == "success"
    for job in [*during, *after, late]:
        assert job.journal == ["first", "second", "third"]
    for run in runs:
        assert pair[1].http.get(f"{run}/join").json()["log"] == late.log


def test_a_replica_whose_connections_go_quiet_runs_on(postgres, tmp_path):
    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(Proxy(postgres))
        through = postgres.uri.replace(f":{postgres.port}/", f":{proxy.server_address[1]}/")
        front = Server("replicas", database=postgres.uri, args=["--role", "api"])
        start_together(stack, front, Server("replicas", beside=front, database=through, args=["--role", "worker"]))
        proxy.mute()
        job = Job(tmp_path, held=False)
        assert front.client.runs.wait(new_thread(front), "steps", input=job.input)["log"] == job.log


@pytest.mark.long
def test_losing_valkey_loses_events_and_says_so_but_fails_no_run(postgres, tmp_path):
    with contextlib.ExitStack() as stack:
        valkey = stack.enter_context(Valkey())
        env = {"REDIS_URI": valkey.uri}
        front = Server("replicas", database=postgres.uri, env=env, args=["--role", "api"])
        start_together(stack, front, Server("replicas", beside=front, env=env, args=["--role", "worker"]))
        job = Job(tmp_path, burst=5)
        run = job.create(front, stream_mode="custom", stream_resumable=True)
        with stream(front, run, after=-1) as events:
            assert numbers(read_until(events, lambda event: event.data.get("number") == 5)) == [1, 2, 3, 4, 5]
            assert front.sql("SELECT count(*) FROM event_batches") == [(0,)]
            valkey.kill()
            valkey.start()
            job.release()
            rest = list(events)
        assert [event.name for event in rest if event.name != "gap"] == ["custom", "end"]
        assert rest[-1].data["status"] == "success"
        with stream(front, run, after=-1) as events:
            assert names(events) == ["gap", "custom", "end"]

        valkey.kill()
        ready = front.http.get("/ready").json()
        assert (ready["ok"], ready["services"]["redis"]["ok"]) == (True, False)
        waited, streamed = together(
            lambda: front.client.runs.wait(new_thread(front), "steps", input=job.input),
            lambda: read_all(front, f"/threads/{new_thread(front)}/runs", body=job.body()),
        )
        assert waited["log"] == job.log
        assert names(streamed) == ["gap", "values", "end"]
        assert streamed[1].data["log"] == job.log
