"""Two replicas that only serve requests and one that only executes runs, joined in each of the three ways."""

import contextlib
import threading
from functools import partial

import httpx
import psycopg
import pytest

from harness import Server, eventually
from infrastructure import PgBouncer, Postgres, Valkey
from mongo_support import stored_records
from replicas import (
    Job,
    frozen,
    names,
    new_thread,
    numbers,
    parse,
    read_all,
    read_until,
    run_id,
    start_together,
    stream,
    together,
)

POOL = {"LANGGRAPH_POSTGRES_POOL_MAX_SIZE": 10}


class Cluster:
    def __init__(self, stack, postgres, link):
        self.stack, self.postgres, self.link, self.env = stack, postgres, link, dict(POOL)
        if link == "valkey":
            self.valkey = stack.enter_context(Valkey())
            self.env["REDIS_URI"] = self.valkey.uri
        database = stack.enter_context(PgBouncer(postgres)) if link == "pgbouncer" else postgres
        self.left = Server("replicas", database=database.uri, env=self.env, args=["--role", "api"])
        _, self.right, self.worker = start_together(stack, self.left, self.replica("api"), self.replica("worker"))

    def replica(self, role):
        return Server("replicas", beside=self.left, env=self.env, args=["--role", role])

    def replace_worker(self):
        """Starts another worker replica, and returns the old one, which is still up."""
        old, self.worker = self.worker, self.stack.enter_context(self.replica("worker"))
        return old

    def end_lease(self, thread):
        query = "UPDATE cairn.threads SET lease_until = now() WHERE thread_id = %s RETURNING lease_until"
        return self.sql(query, thread)[0][0]

    def sql(self, query, *params):
        return self.postgres.sql(query.replace("cairn.", f"{self.left.schema}."), *params)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["postgres", "valkey", "pgbouncer"])
def cluster(request, postgres):
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, postgres, request.param)


def log_of(server, thread):
    return server.client.threads.get_state(thread)["values"]["log"]


def status(server, run):
    return server.http.get(run).json()["status"]


def test_a_worker_replica_serves_only_health(cluster):
    assert cluster.worker.http.get("/ok", params={"check_db": 1}).status_code == 200
    assert cluster.worker.http.post("/threads", json={}).status_code == 404


@pytest.mark.parametrize("stateless", [False, True])
def test_any_replica_streams_and_waits(cluster, tmp_path, stateless):
    job = Job(tmp_path, held=False, burst=50)
    thread = None if stateless else new_thread(cluster.left)
    parts = list(cluster.right.client.runs.stream(thread, "steps", input=job.input, stream_mode=["custom", "values"]))
    assert [part.event for part in parts] == ["metadata", *["values"] * 2, *["custom"] * 51, *["values"] * 2]
    assert parts[-1].data["log"] == job.log
    result = cluster.left.client.runs.wait(thread, "steps", input=job.input)
    assert result["log"] == job.log * (1 if stateless else 2)


def test_the_error_of_a_stateless_run_reaches_its_client(cluster, tmp_path):
    with pytest.raises(Exception, match="asked to fail"):
        cluster.left.client.runs.wait(None, "steps", input=Job(tmp_path, held=False, fail=True).input)


@pytest.mark.parametrize("stateless", [False, True])
def test_any_replica_joins_a_run_in_progress(cluster, tmp_path, stateless):
    job = Job(tmp_path)
    prefix = "" if stateless else f"/threads/{new_thread(cluster.left)}"
    created = cluster.left.http.post(f"{prefix}/runs", json=job.body(stream_mode=["custom"])).json()
    run = f"/threads/{created['thread_id']}/runs/{created['run_id']}"
    job.reach_gate()
    with stream(cluster.right, run) as events, cluster.right.http.stream("GET", f"{run}/join") as joined:
        job.release()
        assert [(event.name, event.data) for event in events if event.name != "metadata"] == [
            ("custom", {"passed": True}),
            ("end", {"run_id": created["run_id"], "status": "success"}),
        ]
        joined.read()
    assert joined.json()["log"] == job.log


def test_a_join_that_is_too_late_for_the_events_gets_the_result_of_a_run_with_a_key(cluster, tmp_path):
    job = Job(tmp_path)
    created = cluster.left.http.post("/runs", json=job.body(), headers={"Idempotency-Key": str(tmp_path)}).json()
    job.reach_gate()
    with psycopg.connect(cluster.postgres.uri) as holder:
        # The run's end has found nobody listening by the time that it needs this table.
        holder.execute(f"LOCK TABLE {cluster.left.schema}.webhook_deliveries IN SHARE MODE")
        job.release()
        ending = "SELECT pid FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid)) AND query ~ 'WITH gone AS'"
        eventually(lambda: cluster.sql(ending, holder.info.backend_pid), "the run's end to wait")
        path = f"/threads/{created['thread_id']}/runs/{created['run_id']}/join"
        with cluster.right.http.stream("GET", path) as joined:
            holder.rollback()
            joined.read()
    assert joined.json().get("log") == job.log, joined.text


@pytest.mark.parametrize("stateless", [False, True])
def test_any_replica_cancels(cluster, tmp_path, stateless):
    job = Job(tmp_path)
    prefix = "" if stateless else f"/threads/{new_thread(cluster.left)}"
    with stream(cluster.left, f"{prefix}/runs", body=job.body()) as events:
        ids = next(events).data
        job.reach_gate()
        cluster.right.client.runs.cancel(ids["thread_id"], ids["run_id"], wait=True)
        assert list(events)[-1].data["status"] == "interrupted"
    assert job.journal == ["first", "second"]


def test_a_cancel_whose_notice_is_lost_takes_effect(cluster, tmp_path):
    job = Job(tmp_path)
    run = job.create(cluster.left)
    job.reach_gate()
    answered = []
    cancel = threading.Thread(target=lambda: answered.append(cluster.right.http.post(f"{run}/cancel?wait=1")))
    with frozen(cluster.worker):
        cluster.sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'")
        cancel.start()
        stored = "SELECT true FROM cairn.runs WHERE run_id = %s AND cancel_action IS NOT NULL"
        eventually(lambda: cluster.sql(stored, run_id(run)), "the cancel to be stored")
        assert status(cluster.left, run) == "running"
        assert not answered
    cancel.join()
    assert answered[0].status_code == 204
    assert status(cluster.left, run) == "interrupted"


def test_a_stream_resumes_on_another_replica(cluster, tmp_path):
    job = Job(tmp_path, burst=1000)
    thread = new_thread(cluster.left)
    body = job.body(stream_mode="custom", stream_resumable=True)
    with stream(cluster.left, f"/threads/{thread}/runs", body=body) as events:
        before = read_until(events, lambda event: event.data.get("number") == 400)
    run = f"/threads/{thread}/runs/{before[0].data['run_id']}"
    with stream(cluster.right, run, after=before[-1].id) as events:
        after = read_until(events, lambda event: event.data.get("number") == 1000)
        assert names(after) == ["custom"] * 600
        job.release()
        after += events
    assert numbers(after) == list(range(401, 1001))
    ids = [event.id for event in before + after[:-1]]
    assert ids == sorted(set(ids))
    assert read_all(cluster.right, run, after=-1) == before + after


def test_the_thread_stream_in_its_three_modes(cluster, tmp_path):
    thread = new_thread(cluster.left)
    jobs = [Job(tmp_path, name, held=False, burst=2) for name in "ab"]
    with contextlib.ExitStack() as stack:
        everything, lifecycle, states = (
            stack.enter_context(stream(cluster.right, f"/threads/{thread}", stream_modes=mode))
            for mode in ("run_modes", "lifecycle", "state_update")
        )
        runs = [run_id(job.create(cluster.left, thread, stream_mode="custom")) for job in jobs]
        for run in runs:
            done = {"status": "run_done", "run_id": run}
            seen = read_until(everything, lambda event, done=done: event.data == done)
            assert names(seen) == ["metadata", "custom", "custom", "custom", "metadata"]
            assert seen[0].data["run_id"] == run
            assert [next(lifecycle), next(lifecycle)] == [seen[0], seen[-1]]
        first, second = next(states), next(states)
    assert names([first, second]) == ["state_update"] * 2
    assert first.data["values"]["log"] == jobs[0].log
    assert second.data["values"]["log"] == jobs[0].log + jobs[1].log


def race(cluster, thread, jobs, strategy):
    """Sends each job through a replica of its own, at once."""
    path = f"/threads/{thread}/runs"
    sends = zip((cluster.left, cluster.right), jobs, strict=True)
    return together(
        *(partial(server.http.post, path, json=job.body(multitask_strategy=strategy)) for server, job in sends)
    )


def in_order_of_creation(responses, jobs):
    pairs = sorted(zip(responses, jobs, strict=True), key=lambda pair: pair[0].json()["created_at"])
    return [(response.headers["content-location"], job) for response, job in pairs]


def test_thirty_pairs_of_enqueued_runs_lose_no_turn(cluster, tmp_path):
    pairs = {}
    for _ in range(30):
        thread, jobs = new_thread(cluster.left), [Job(tmp_path, name, held=False) for name in "ab"]
        pairs[thread] = in_order_of_creation(race(cluster, thread, jobs, "enqueue"), jobs)
    for thread, ((_, earlier), (last_run, later)) in pairs.items():
        assert cluster.left.http.get(f"{last_run}/join").json()["log"] == earlier.log + later.log
        assert log_of(cluster.right, thread) == earlier.log + later.log


def test_of_two_runs_that_race_reject_refuses_one(cluster, tmp_path):
    for _ in range(5):
        thread, jobs = new_thread(cluster.left), [Job(tmp_path, name) for name in "ab"]
        responses = race(cluster, thread, jobs, "reject")
        codes = [response.status_code for response in responses]
        assert sorted(codes) == [200, 409]
        winner = codes.index(200)
        jobs[winner].release()
        result = cluster.left.http.get(responses[winner].headers["content-location"] + "/join").json()
        assert result["log"] == jobs[winner].log
        assert jobs[1 - winner].journal == []


@pytest.mark.parametrize("strategy", ["interrupt", "rollback"])
def test_of_two_runs_that_race_the_later_replaces_the_earlier(cluster, tmp_path, strategy):
    for _ in range(5):
        thread, jobs = new_thread(cluster.left), [Job(tmp_path, name) for name in "ab"]
        (loser, earlier), (winner, later) = in_order_of_creation(race(cluster, thread, jobs, strategy), jobs)
        later.release()
        log = cluster.left.http.get(f"{winner}/join").json()["log"]
        if strategy == "rollback":
            assert log == later.log
            assert cluster.right.http.get(loser).status_code == 404
        else:
            assert log in (later.log, earlier.log[:1] + later.log)
            assert status(cluster.right, loser) == "interrupted"


@pytest.mark.parametrize(("strategy", "kept"), [("interrupt", ["a:first"]), ("rollback", [])])
def test_a_run_is_replaced_through_another_replica(cluster, tmp_path, strategy, kept):
    thread, earlier, later = new_thread(cluster.left), Job(tmp_path, "a"), Job(tmp_path, "b", held=False)
    earlier.create(cluster.left, thread)
    earlier.reach_gate()
    result = cluster.right.client.runs.wait(thread, "steps", input=later.input, multitask_strategy=strategy)
    assert result["log"] == kept + later.log


@pytest.mark.long
def test_two_hundred_open_streams_hold_no_connection(cluster, tmp_path):
    job = Job(tmp_path)
    run = job.create(cluster.left, stream_mode="custom", stream_resumable=True)
    job.reach_gate()
    replay = {"Last-Event-ID": "-1"}
    with contextlib.ExitStack() as stack:
        crowd = httpx.Client(base_url=cluster.right.url, timeout=120, limits=httpx.Limits(), trust_env=False)
        stack.enter_context(crowd)
        responses = [stack.enter_context(crowd.stream("GET", f"{run}/stream", headers=replay)) for _ in range(200)]
        other = Job(tmp_path, held=False)
        assert cluster.right.client.runs.wait(new_thread(cluster.right), "steps", input=other.input)["log"] == other.log
        job.release()
        for response in responses:
            assert names(parse(response)) == ["metadata", "custom", "end"]


def test_a_killed_replicas_run_resumes_within_fifteen_seconds(cluster, tmp_path):
    job = Job(tmp_path)
    body = job.body(durability="sync", stream_mode="updates", stream_resumable=True)
    with stream(cluster.left, f"/threads/{new_thread(cluster.left)}/runs", body=body) as events:
        ids = read_until(events, lambda event: event.name == "updates")[0].data
        job.reach_gate()
        cluster.replace_worker().kill()
        thread = ids["thread_id"]
        ((killed_at, lapses_at),) = cluster.sql(
            "SELECT now(), lease_until FROM cairn.threads WHERE thread_id = %s", thread
        )
        # Waiting out the lease once is enough. Otherwise it is cut short, and counted in full.
        cut_at = lapses_at if cluster.link == "postgres" else cluster.end_lease(thread)
        job.reach_gate(times=2)
        ((claimed_at,),) = cluster.sql("SELECT updated_at FROM cairn.runs WHERE run_id = %s", ids["run_id"])
        job.release()
        rest = list(events)
    seconds = (lapses_at - killed_at + (claimed_at - cut_at)).total_seconds()
    print(f"{cluster.link}: claimed again {seconds:.1f} s after the kill")
    # By the database's clock, and up to the claim: how fast a busy machine then runs the graph does not count.
    assert seconds < 15
    assert job.journal == ["first", "second", "second", "third"]
    assert names(rest) == ["gap", "metadata", "updates", "updates", "end"]
    assert rest[1].data["attempt"] == 2
    assert log_of(cluster.right, thread) == job.log


def test_a_frozen_replica_writes_nothing_after_the_takeover(cluster, tmp_path):
    job, thread = Job(tmp_path), new_thread(cluster.left)
    run = job.create(cluster.left, thread, stream_mode=["custom", "updates"], stream_resumable=True)
    job.reach_gate()

    def written():
        key = "(SELECT storage_key FROM cairn.threads WHERE thread_id = %s)"
        return (
            cluster.sql(f"SELECT * FROM cairn.checkpoint_records WHERE storage_key = {key} ORDER BY seq", thread),
            cluster.left.mongo is not None and stored_records(cluster.left.mongo, cluster.sql(key, thread)[0][0]),
            cluster.sql("SELECT * FROM cairn.threads JOIN cairn.runs USING (thread_id) WHERE thread_id = %s", thread),
            read_all(cluster.left, run, after=-1),
        )

    sleeper = cluster.replace_worker()
    with frozen(sleeper):
        cluster.end_lease(thread)
        job.reach_gate(times=2)
        job.release()
        assert cluster.right.http.get(f"{run}/join").json()["log"] == job.log
        # The sleeper's worker process is not frozen, and has the rest of the run ready for it to write.
        eventually(lambda: job.journal.count("third") == 2, "both workers to finish")
        before = written()
    eventually(lambda: "taken over" in sleeper.log, "the sleeper to notice")
    assert sleeper.stop() == 0
    assert written() == before
