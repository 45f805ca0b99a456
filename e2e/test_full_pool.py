"""A table is locked while many requests read it. Runs in progress keep their leases, and execute once."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import Server, eventually
from infrastructure import PgBouncer, Postgres
from replicas import Job, new_thread, start_together

LEASE = 3
READS = 30  # more than a pool has connections
STEPS = ["first", "second", "third"]


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["direct", pytest.param("pgbouncer", marks=pytest.mark.long)])
def pair(request, postgres):
    """The first replica executes the runs. The second would take them back from it."""
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(PgBouncer(postgres)) if request.param == "pgbouncer" else postgres
        env = {"CAIRN_LEASE_SECONDS": LEASE}
        busy = Server("replicas", database=database.uri, env=env)
        yield start_together(stack, busy, Server("replicas", beside=busy, env=env, args=["--role", "api"]))


direct_only = pytest.mark.parametrize("pair", ["direct"], indirect=True)


@contextlib.contextmanager
def locked(postgres, server, table, mode="ACCESS EXCLUSIVE"):
    with psycopg.connect(postgres.uri) as holder:
        holder.execute(f"LOCK {server.schema}.{table} IN {mode} MODE")
        yield


def blocked(postgres):
    return postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")[0][0]


def held_runs(server, folder, count):
    jobs = [Job(folder) for _ in range(count)]
    runs = [job.create(server, durability="sync") for job in jobs]
    for job in jobs:
        job.reach_gate()
    return jobs, runs


def assert_executed_once(server, jobs, runs):
    for job, run in zip(jobs, runs, strict=True):
        job.release()
        assert server.http.get(f"{run}/join").json()["log"] == job.log
        assert job.journal == STEPS


def test_a_locked_store_stops_nothing_else(postgres, pair, tmp_path):
    busy, _ = pair
    jobs, runs = held_runs(busy, tmp_path, 5)
    busy.client.store.put_item(["notes"], "key", {"text": "kept"})

    def get():
        return busy.client.store.get_item(["notes"], "key")

    def search():
        return busy.client.store.search_items(["notes"])["items"][0]

    with ThreadPoolExecutor(READS) as clients:
        with locked(postgres, busy, "store_items"):
            reads = [clients.submit(read) for read in (get, search) * (READS // 2)]
            eventually(lambda: blocked(postgres), "the reads to wait")
            time.sleep(LEASE * 2)
            assert busy.http.get("/ready").status_code == 200
            meanwhile = Job(tmp_path, held=False)
            assert busy.client.runs.wait(new_thread(busy), "steps", input=meanwhile.input)["log"] == meanwhile.log
            assert not any(read.done() for read in reads)
        assert [read.result()["value"] for read in reads] == [{"text": "kept"}] * READS
    assert_executed_once(busy, jobs, runs)


@direct_only
def test_a_full_pool_leaves_leases_and_cancels_alone(postgres, pair, tmp_path):
    busy, other = pair
    jobs, runs = held_runs(busy, tmp_path, 3)
    with ThreadPoolExecutor(READS) as clients:
        with locked(postgres, busy, "assistants"):
            reads = [clients.submit(busy.client.assistants.search) for _ in range(READS)]
            eventually(lambda: blocked(postgres) >= 20, "the pool to fill")
            assert other.http.post(f"{runs[0]}/cancel").is_success
            time.sleep(LEASE * 2)
            assert postgres.sql(f"SELECT count(*) FROM {busy.schema}.threads WHERE lease_until > now()") == [(3,)]
            # A node that was still waiting at its gate would now go on to the third step.
            jobs[0].release()
            assert busy.http.get("/ready").status_code == 503
        assert all(read.result() for read in reads)
    busy.http.get(f"{runs[0]}/join")
    assert busy.http.get(runs[0]).json()["status"] == "interrupted"
    assert jobs[0].journal == STEPS[:2]
    assert_executed_once(busy, jobs[1:], runs[1:])


@direct_only
@pytest.mark.long
def test_a_lock_that_blocks_renewals_costs_no_run_its_lease(postgres, pair, tmp_path):
    """CREATE INDEX takes this lock. It lets a replica read that the leases have run out, and nobody renew them."""
    busy, _ = pair
    jobs, runs = held_runs(busy, tmp_path, 3)
    with locked(postgres, busy, "threads", "SHARE"):
        time.sleep(LEASE * 2)
    lapsed = f"SELECT count(*) FROM {busy.schema}.threads WHERE lease_until < now()"
    eventually(lambda: postgres.sql(lapsed) == [(0,)], "the leases to be renewed")
    assert_executed_once(busy, jobs, runs)


@pytest.mark.long
@pytest.mark.parametrize("pair", ["pgbouncer"], indirect=True)
def test_a_full_pooler_costs_no_run_its_lease(postgres, pair, tmp_path):
    """No replica can renew a lease, so none may take one back until the others have had their turn."""
    busy, _ = pair
    jobs, runs = held_runs(busy, tmp_path, 3)
    with ThreadPoolExecutor(READS) as clients:
        with locked(postgres, busy, "assistants"):
            reads = [clients.submit(busy.client.assistants.search) for _ in range(READS)]
            eventually(lambda: blocked(postgres) >= 8, "the pooler to fill")
            time.sleep(LEASE * 2)
        assert all(read.result() for read in reads)
    time.sleep(LEASE)
    assert_executed_once(busy, jobs, runs)
