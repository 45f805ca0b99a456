"""What ten times the threads and pending runs do to claims and searches."""

import contextlib
import os
import statistics
import time

import pytest

from harness import eventually
from infrastructure import Postgres
from scale_support import replica
from sdk_support import new_thread, say

pytestmark = [pytest.mark.long, pytest.mark.timeout(7200)]

THREADS = int(os.environ.get("BENCH_THREADS", "1000000"))
SAMPLES = int(os.environ.get("BENCH_SAMPLES", "100"))
SETTINGS = {"N_JOBS_PER_WORKER": "1", "CAIRN_MAX_QUEUED_RUNS": THREADS}
THREAD_ID = "md5(n::text)::uuid"
RUN_ID = "md5('run' || n)::uuid"
KWARGS = f"replace(replace(kwargs::text, thread_id::text, {THREAD_ID}::text), run_id::text, {RUN_ID}::text)::json"
AGE = "now() - interval '1 year' + n * interval '1 second'"
# A user has 50 threads, and a tenant a hundredth of all. User 7's are among the oldest, the hard case.
METADATA = "jsonb_build_object('graph_id', 'echo', 'user', 'u' || n / 50, 'tenant', 't' || mod(n, 100))"
STATUS = "CASE WHEN mod(n, 10) = 0 THEN 'busy' WHEN mod(n, 100) = 1 THEN 'interrupted' ELSE 'idle' END"

SEARCHES = {
    "the latest threads": ("/threads/search", {}),
    "the newest threads": ("/threads/search", {"sort_by": "created_at"}),
    "a user's threads": ("/threads/search", {"metadata": {"user": "u7"}}),
    "a tenant's threads": ("/threads/search", {"metadata": {"tenant": "t7"}}),
    "a graph's threads": ("/threads/search", {"metadata": {"graph_id": "echo"}}),
    "interrupted threads": ("/threads/search", {"status": "interrupted"}),
    "the newest runs": ("/runs/search", {}),
    "pending runs": ("/runs/search", {"status": "pending"}),
}


def multiply(server, table, thread, numbers, **fresh):
    """Copies a thread's row of a table for each n of a series, with SQL for the columns that differ."""
    query = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"
    names = [name for (name,) in server.sql(query + " AND attgenerated = ''", table)]
    fresh |= {"thread_id": THREAD_ID, "created_at": AGE, "updated_at": AGE}
    server.sql(
        f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(fresh.get(name, name) for name in names)} "
        f"FROM {table}, generate_series({numbers}) n WHERE thread_id = '{thread}'"
    )


def fill(server, count):
    """Gives every tenth thread a pending run."""
    thread = new_thread(server.client)
    server.client.runs.create(thread, "echo", input=say("hello"))
    columns = {"storage_key": "new_storage_key()", "metadata": METADATA, "metadata_index": METADATA}
    multiply(server, "threads", thread, f"1, {count}", status=STATUS, **columns)
    multiply(server, "runs", thread, f"10, {count}, 10", run_id=RUN_ID, kwargs=KWARGS, due_at=AGE)
    server.sql("VACUUM ANALYZE threads, runs")


@pytest.fixture(scope="module")
def postgres():
    server = Postgres(fsync=True)
    server.command += ["-c", "shared_preload_libraries=pg_stat_statements", "-c", "pg_stat_statements.track_planning=1"]
    with server:
        server.sql("CREATE EXTENSION pg_stat_statements")
        yield server


@pytest.fixture(scope="module")
def deployments(postgres):
    """A tenth and the whole, side by side so that whatever disturbs one disturbs the other. They execute no runs."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(replica(postgres, env=SETTINGS, args=["--role", "api"])) for _ in range(2)]
        for server, count in zip(servers, (THREADS // 10, THREADS), strict=True):
            fill(server, count)
        postgres.sql("CHECKPOINT")
        yield servers


def assert_at_most_doubled(what, small, large):
    print(f"\n{what}: {small:.2f} ms at {THREADS // 10:,} threads, {large:.2f} ms at {THREADS:,}: {large / small:.2f}x")
    assert large <= 2 * small


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_takes_at_most_twice_as_long(deployments, search):
    def milliseconds(server):
        path, body = SEARCHES[search]
        began = time.perf_counter()
        response = server.http.post(path, json=body | {"limit": 10})
        took = time.perf_counter() - began
        assert len(response.raise_for_status().json()) == 10
        return took * 1000

    pairs = [[milliseconds(server) for server in deployments] for _ in range(SAMPLES)]
    assert_at_most_doubled(search, *map(statistics.median, zip(*pairs, strict=True)))


def test_a_claim_takes_at_most_twice_as_long(postgres, deployments):
    """It times the statement inside PostgreSQL, because the run that follows would hide it."""

    def claims(server):
        query = """SELECT sum(calls)::float, sum(total_plan_time + total_exec_time) FROM pg_stat_statements
                   WHERE query LIKE '%%.runs %%attempt = attempt +%%' AND query LIKE '%%SKIP LOCKED%%'
                       AND strpos(query, %s) > 0"""
        return postgres.sql(query, server.schema)[0]

    def succeeded(server):
        time.sleep(1)
        ended = dict(server.sql("SELECT status, count(*) FROM runs GROUP BY status"))
        assert "error" not in ended
        return ended.get("success", 0)

    with replica(postgres, env=SETTINGS, beside=deployments[0]), replica(postgres, env=SETTINGS, beside=deployments[1]):
        eventually(lambda: min(map(succeeded, deployments)) >= SAMPLES, "runs to be claimed", 900)
        totals = list(map(claims, deployments))
    assert all(calls >= SAMPLES for calls, _ in totals)
    assert_at_most_doubled("a claim", *(milliseconds / calls for calls, milliseconds in totals))
