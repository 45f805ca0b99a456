"""How long a copy takes, and what a sweep costs the runs beside it."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, eventually
from retention_support import project_with, storage, thread_after

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

CHECKPOINTS = int(os.environ.get("BENCH_CHECKPOINTS", "1000"))
THREADS = int(os.environ.get("BENCH_THREADS", "100000"))
CLIENTS = 4
BASELINE_SECONDS = 10


@pytest.fixture
def server(tmp_path):
    with Server(project_with(tmp_path, sweep_limit=THREADS + 1, sweep_interval_minutes=600)) as server:
        yield server


def test_copying_a_long_thread_takes_under_a_second(server):
    thread = thread_after(server)
    while (stored := storage(server, thread))["checkpoints"]["count"] < CHECKPOINTS:
        server.client.runs.wait(thread, "journal", input={"say": os.urandom(25).hex(), "laps": 12})
    for latest_only in (False, True):
        times = []
        for _ in range(5):
            began = time.perf_counter()
            copy = server.client.threads.copy(thread, params={"latest_only": latest_only})
            times.append(time.perf_counter() - began)
        count = stored["checkpoints"]["count"]
        assert storage(server, copy["thread_id"])["checkpoints"]["count"] == (1 if latest_only else count)
        print(
            f"\ncopy of {count:,} checkpoints ({stored['total_bytes']:,} bytes), latest_only={latest_only}: "
            f"median {statistics.median(times) * 1000:.0f} ms, worst {max(times) * 1000:.0f} ms"
        )
        assert max(times) < 1


def clone(server, thread, copies):
    """Multiplies a thread with its run and its checkpoints."""
    server.sql(
        """CREATE TABLE clones AS
           SELECT gen_random_uuid() AS new_id, new_storage_key() AS new_key FROM generate_series(1, %s)""",
        copies,
    )
    fresh = {"thread_id": "new_id", "storage_key": "new_key", "run_id": "gen_random_uuid()"}
    for table, owner in [("threads", "thread_id"), ("runs", "thread_id"), ("checkpoint_records", "storage_key")]:
        query = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"
        columns = ", ".join(fresh.get(name, name) for (name,) in server.sql(query, table))
        source = f"{owner} = (SELECT {owner} FROM threads WHERE thread_id = %s)"
        server.sql(f"INSERT INTO {table} SELECT {columns} FROM {table}, clones WHERE {source}", thread)


def run_times(server, until):
    """The durations of runs on new threads, from several clients at once."""

    def client(_):
        times = []
        while not until():
            thread, began = thread_after(server), time.perf_counter()
            server.client.runs.wait(thread, "echo", input={"say": "hello"})
            times.append(time.perf_counter() - began)
        return times

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [seconds for times in pool.map(client, range(CLIENTS)) for seconds in times]


def test_a_large_sweep_at_most_doubles_the_p50_of_runs(server):
    eventually(lambda: server.sql("SELECT 1 FROM retention WHERE isfinite(swept_at)"), "the sweep at start-up")
    clone(server, thread_after(server, "hello", graph="echo", ttl=600), THREADS)
    server.sql("UPDATE threads SET expires_at = now()")
    server.sql("VACUUM ANALYZE threads, runs, checkpoint_records")
    [(rows,)] = server.sql("SELECT count(*) FROM checkpoint_records")

    began = time.monotonic()
    quiet = run_times(server, lambda: time.monotonic() > began + BASELINE_SECONDS)
    assert "swept expired threads" not in server.log
    server.sql("UPDATE retention SET swept_at = '-infinity'")
    eventually(lambda: server.sql("SELECT 1 FROM retention WHERE isfinite(swept_at)"), "the sweep to begin")
    began = time.monotonic()
    swept = run_times(server, lambda: "swept expired threads" in server.log)
    took = time.monotonic() - began

    assert server.sql("SELECT count(*) FROM threads JOIN clones ON thread_id = new_id") == [(0,)]
    left = "SELECT 1 FROM checkpoint_records JOIN clones ON storage_key = new_key LIMIT 1"
    eventually(lambda: not server.sql(left), "the last records to go")
    before, during = (statistics.quantiles(times, n=100) for times in (quiet, swept))
    print(
        f"\nswept {THREADS:,} threads ({rows:,} records) in {took:.0f} s beside {len(swept):,} runs: "
        f"p50 {before[49] * 1000:.1f} -> {during[49] * 1000:.1f} ms, ratio {during[49] / before[49]:.2f}; "
        f"p99 {before[98] * 1000:.1f} -> {during[98] * 1000:.1f} ms"
    )
    assert during[49] <= 2 * before[49]
