"""Runs outlive their workers and their server, and workers that misbehave are replaced."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import eventually
from probed import Probed, say

WHOLE = ["held", "first", "work"]
THREADS = pytest.mark.python_only("JavaScript's nodes have no threads")


@pytest.fixture(scope="module")
def server(language):
    """It allows one failed attempt."""
    with Probed(language=language, BG_JOB_MAX_RETRIES=1, N_JOBS_PER_WORKER=40, CAIRN_LEASE_SECONDS=5) as started:
        yield started


@pytest.fixture(scope="module")
def strict(language):
    """Any attempt that counts as failed ends its run."""
    with Probed(language=language, BG_JOB_MAX_RETRIES=0, BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS=3600) as started:
        yield started


def kill_workers(server):
    for pid in server.worker_pids():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def worker_of(thread):
    return thread.trace(event="work")[-1]["pid"]


def wait_until_gone(server, pid):
    eventually(lambda: pid not in server.worker_pids(), "the worker to be replaced")


def finish(thread, run):
    thread.open()
    return thread.join(run)


@pytest.mark.python_only("it tests the pool alone")
@pytest.mark.long
def test_a_worker_that_hangs_while_it_loads_is_given_up(strict):
    (strict.probes / "hang once").touch()
    kill_workers(strict)
    eventually(lambda: not (strict.probes / "hang once").exists(), "the next worker to hang")
    assert strict.thread().wait(input=say("A"))["log"] == ["A", "first", "work"]
    assert "still importing" in strict.log


def test_a_dead_workers_runs_repeat_what_their_durability_says(server):
    held = {}
    for graph in ("line", "line_nested", "loop", "fan_nested", "tasks"):
        for durability in ("sync", "async", "exit"):
            thread = server.thread()
            node = {"line": "c", "loop": "again"}.get(graph.removesuffix("_nested"), "a")
            config = {"configurable": {"hold_at": node}}
            held[graph, durability] = thread, thread.start(graph, input={}, durability=durability, config=config)
            thread.reach(node)
    queued_on, _ = held["line", "sync"]
    queued = queued_on.start("line", input=say("queued"))
    kill_workers(server)

    for (graph, durability), (thread, run) in held.items():
        assert "__error__" not in finish(thread, run)
        first, second = ({entry["key"] for entry in thread.trace(run=run, attempt=n)} for n in (1, 2))
        assert first & second, "the task in flight has the same key again"
        if graph.startswith("line"):
            # What async had handed to the server is committed, because only the worker died.
            repeated = ["a", "b", "c"] if durability == "exit" else ["c"]
            assert thread.events(run=run, attempt=2) == repeated + ["end"] * (graph != "line")
    assert queued_on.join(queued)["log"] == ["a", "b", "c", "queued", "a", "b", "c"]


@pytest.mark.long_twin
def test_a_dead_servers_runs_resume_unless_they_were_cancelled(server):
    (kept, run), (stopped, interrupted), (undone, rolled_back) = (server.holding(durability="sync") for _ in range(3))
    workers = server.worker_pids()
    server.kill()
    server.start()
    stopped.cancel(interrupted, wait=True)
    undone.cancel(rolled_back, wait=True, action="rollback")
    assert (stopped.status(interrupted), stopped.status(), stopped.log()) == ("interrupted", "idle", WHOLE[:2])
    assert (undone.runs(), undone.status(), undone.log()) == ([], "idle", [])
    assert finish(kept, run)["log"] == WHOLE
    assert kept.events() == ["first", "work", "work"]
    assert kept.trace()[-1]["pid"] not in workers


@pytest.mark.python_only("it tests the pool alone")
def test_a_run_ends_in_error_when_its_retries_are_used_up(server):
    thread = server.thread()
    thread.open()
    run = thread.start(input={"topic": "crash"})
    error = thread.join(run)["__error__"]
    assert error["error"] == "RetriesExhausted"
    assert "exit status 9" in error["message"]
    assert (thread.status(run), thread.status(), thread.events()) == ("error", "error", ["first", "work", "work"])


@pytest.mark.parametrize("topic", ["exit", pytest.param("exit_in_thread", marks=THREADS)])
def test_sys_exit_fails_only_its_run(strict, topic):
    neighbour, run = strict.holding()
    assert strict.thread().wait(input={"topic": topic})["__error__"]["error"] == "SystemExit"
    assert finish(neighbour, run)["log"] == WHOLE
    assert neighbour.events() == ["first", "work"]


@pytest.mark.python_only("the limit is Python's")
def test_input_too_deep_for_python_fails_only_its_run(strict):
    neighbour, run = strict.holding()
    body = '{"assistant_id": "job", "input": {"topic": ' + "[" * 3000 + "]" * 3000 + "}}"
    response = strict.http.post("/runs/wait", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422 or response.json()["__error__"]["error"] == "RecursionError"
    assert finish(neighbour, run)["log"] == WHOLE
    assert neighbour.events() == ["first", "work"]


@pytest.mark.python_only("it tests the pool alone")
def test_a_run_that_kills_its_workers_takes_no_other_with_it(strict):
    neighbour, run = strict.holding()
    killer, doomed = strict.holding("crash")
    assert finish(killer, doomed)["__error__"]["error"] == "RetriesExhausted"
    assert finish(neighbour, run)["log"] == WHOLE


@pytest.mark.long_twin
def test_sigterm_drains_and_then_hands_over_for_free(strict):
    draining, drained = strict.holding()
    outlasting = [strict.holding(durability=durability) for durability in ("sync", "async", "exit")]
    outlasting.append(strict.holding("hold_in_thread"))
    approvals = []
    for graph in ("approvals", "approvals_nested"):
        for durability in ("async", "exit"):
            thread = strict.thread()
            thread.wait(graph, input={})
            options = {"durability": durability, "config": {"configurable": {"hold_at": "first:yes"}}}
            approvals.append((thread, thread.start(graph, command={"resume": "yes"}, **options)))
            thread.reach("first:yes")
    stepping = strict.thread()
    options = {"durability": "exit", "interrupt_after": ["b"], "config": {"configurable": {"hold_at": "b"}}}
    stepped = stepping.start("line", input={}, **options)
    stepping.reach("b")
    queued = draining.start(input=say("queued"))

    strict.process.send_signal(signal.SIGTERM)
    eventually(lambda: "waiting for runs to finish" in strict.log)
    draining.open()
    eventually(lambda: strict.sql("SELECT 1 FROM runs WHERE run_id = %s AND status = 'success'", drained))
    assert strict.stop() == 0
    assert strict.sql("SELECT count(*) FROM runs WHERE status = 'pending'") == [(len(outlasting + approvals) + 2,)]

    strict.start()
    for thread, run in outlasting:
        assert finish(thread, run)["log"] == WHOLE
        assert thread.events() == ["first", "work", "work"]
    for thread, run in approvals:
        assert [item["value"] for item in finish(thread, run)["__interrupt__"]] == ["second?0"]
        assert thread.events() == ["first:yes", "first:yes", "pay"]
    assert finish(stepping, stepped)["log"] == ["a", "b"]
    assert draining.join(queued)["log"] == [*WHOLE, "queued", "first", "work"]


@pytest.mark.python_only("it tests the pool alone")
def test_a_blocked_worker_gets_no_new_runs_and_is_not_taken_for_dead(server):
    blocked, run = server.holding("block")
    assert server.http.get("/ok").status_code == 200
    other = server.thread()
    assert other.wait(input=say("A"))["log"] == ["A", "first", "work"]
    assert worker_of(other) != worker_of(blocked)
    two_leases = "SELECT 1 FROM runs WHERE run_id = %s AND now() > started_at + interval '10 seconds'"
    eventually(lambda: server.sql(two_leases, run))
    assert finish(blocked, run)["log"] == WHOLE
    assert blocked.events() == ["first", "work"]


@pytest.mark.parametrize(("topic", "graph"), [("ignore_cancel", "job"), pytest.param("", "sync_job", marks=THREADS)])
def test_a_worker_that_ignores_a_cancel_is_drained_and_replaced(topic, graph, strict):
    neighbour, run = strict.holding()
    defiant, cancelled = strict.holding(topic, graph)
    defiant.cancel(cancelled, wait=True)
    assert (defiant.status(cancelled), defiant.status()) == ("interrupted", "idle")
    assert finish(neighbour, run)["log"] == WHOLE
    assert neighbour.events() == ["first", "work"]
    wait_until_gone(strict, worker_of(defiant))
    assert "work" not in defiant.log()


@pytest.mark.python_only("it tests the pool alone")
def test_a_cancelled_run_that_blocks_its_worker_costs_the_others_nothing(strict):
    neighbour, run = strict.holding()
    blocked, cancelled = strict.holding("block")
    blocked.cancel(cancelled, wait=True)
    assert finish(neighbour, run)["log"] == WHOLE
    wait_until_gone(strict, worker_of(blocked))


@pytest.mark.long
def test_a_leaking_worker_is_replaced_and_loses_no_run():
    with Probed(CAIRN_WORKER_MEMORY_MB=250, BG_JOB_MAX_RETRIES=0) as server:
        neighbour, run = server.holding()
        leaking = server.thread()
        for _ in range(6):
            assert "__error__" not in leaking.wait(input={"topic": "leak"})
        eventually(lambda: "outgrew CAIRN_WORKER_MEMORY_MB" in server.log)
        assert finish(neighbour, run)["log"] == WHOLE
        wait_until_gone(server, worker_of(neighbour))
        assert neighbour.events() == ["first", "work"]
        assert "__error__" not in leaking.wait(input={"topic": "leak"})


def test_the_pool_grows_to_its_size_and_bounds_the_runs():
    with Probed(CAIRN_WORKERS=2, N_JOBS_PER_WORKER=2) as server:
        assert len(server.worker_pids()) == 1
        first, held = server.holding()

        def runs_elsewhere():
            thread = server.thread()
            thread.wait(input=say("A"))
            return worker_of(thread) != worker_of(first)

        eventually(runs_elsewhere, "a second worker")
        others = [server.holding() for _ in range(3)]
        assert sorted(worker_of(thread) == worker_of(first) for thread, _ in others) == [False, False, True]
        fifth = server.thread()
        waiting = fifth.start(input=say("A"))
        first.cancel(first.start(input=say("A")), wait=True)
        assert fifth.status(waiting) == "pending"
        finish(first, held)
        assert fifth.join(waiting)["log"] == ["A", "first", "work"]
        (ended, started), *_ = server.sql(
            "SELECT a.updated_at, b.started_at FROM runs a, runs b WHERE a.run_id = %s AND b.run_id = %s", held, waiting
        )
        assert ended <= started


def test_isolated_loops_keep_a_blocked_run_to_itself():
    with Probed(BG_JOB_ISOLATED_LOOPS="true") as server:
        neighbour, run = server.holding()
        stopped, cancelled = server.holding()
        blocked, blocking = server.holding("block")
        stopped.cancel(cancelled, wait=True)
        assert server.thread().wait(input={"topic": "exit"})["__error__"]["error"] == "SystemExit"
        assert finish(neighbour, run)["log"] == WHOLE
        assert worker_of(neighbour) == worker_of(blocked)
        assert not blocked.trace()[-1]["main_thread"]
        assert finish(blocked, blocking)["log"] == WHOLE
        assert "replacing a worker" not in server.log


def test_a_run_times_out():
    with Probed(BG_JOB_TIMEOUT_SECS=2) as server:
        thread = server.thread()
        run = thread.start(input={"topic": "hold"})
        assert thread.join(run)["__error__"]["error"] == "TimeoutError"
        assert (thread.status(run), thread.status()) == ("timeout", "error")
        assert not thread.trace(attempt=2)


def test_a_process_that_a_worker_forks_can_be_terminated():
    script = """
import multiprocessing, time
from cairn_worker import process
process.ignore_stop_signals()
child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
child.start(), child.terminate(), child.join()
print(child.exitcode)
"""
    source = Path(__file__).parents[1] / "engines/langgraph/python"
    assert int(subprocess.check_output([sys.executable, "-B", "-c", script], cwd=source)) == -signal.SIGTERM
