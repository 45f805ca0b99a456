"""Three replicas serve two users, while their workers, they themselves and PostgreSQL are broken.

CHAOS_SEED picks another order of faults and other conversations, and CHAOS_ROUNDS the length of the long form.
docs/guarantees.md describes the method.
"""

import contextlib
import math
import os
import random
import subprocess
import time
from collections import Counter

import pytest

import harness
from auth_support import sdk_as
from chaos import checker
from chaos.extra import Extra
from chaos.faults import LEASE_SECONDS, POOL_SIZE, SLOTS_PER_REPLICA, Faults
from chaos.load import TIMEOUT, USERS, Client, Load, credentials
from harness import ROOT, Server, eventually
from infrastructure import Mongo, ReplicatedPostgres
from portable_support import cairn
from replicas import start_together

SEED = os.environ.get("CHAOS_SEED", "1")
ROUNDS = int(os.environ.get("CHAOS_ROUNDS", "12"))
CLIENTS = 24
SETTINGS = {
    "CAIRN_LEASE_SECONDS": LEASE_SECONDS,
    "LANGGRAPH_POSTGRES_POOL_MAX_SIZE": POOL_SIZE,
    "N_JOBS_PER_WORKER": SLOTS_PER_REPLICA,
    "CAIRN_HEARTBEAT_SECONDS": 0.5,
    # Shorter than a run, so that SIGTERM hands runs over.
    "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": 0.05,
    # Faults come so thick that one run can meet more than the default allows.
    "BG_JOB_MAX_RETRIES": 20,
}


def start_replicas(stack, postgres, mongo):
    """Two replicas have the graph `extra`. The third lacks it, and starts once that graph is in use."""
    first = Server("chaos", database=postgres.uri, mongo=mongo and mongo.uri, env=SETTINGS)
    complete = start_together(stack, first, Server("chaos", beside=first, env=SETTINGS))
    extra = Extra(sdk_as(first, credentials(USERS[0])))
    return complete, stack.enter_context(Server("chaos/langgraph.older.json", beside=first, env=SETTINGS)), extra


def run_chaos(*, runs, rounds, kinds=Faults.KINDS, activities=Client.ACTIVITIES, fsync=False, runs_in_a_fault=math.inf):
    """Prints a summary and returns the violations. Each round has every kind of fault once."""
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(ReplicatedPostgres(fsync=fsync))
        mongo = stack.enter_context(Mongo()) if harness.BACKEND == "mongo" else None
        if mongo and kinds is Faults.KINDS:
            kinds += Faults.MONGO_KINDS
        complete, older, extra = start_replicas(stack, postgres, mongo)
        began = time.monotonic()
        with Load([*complete, older], SEED, CLIENTS, ["turns", "turns", *extra.assistants], activities) as load:
            injector = Faults(postgres, load, random.Random(SEED), mongo)
            schedule = injector.schedule(kinds, rounds)

            def reach(target):
                eventually(lambda: load.runs >= target or load.complained, f"{target} runs", 2 * TIMEOUT)

            # Faults are paced by runs, so that each meets work in flight on a machine of any speed.
            for number, kind in enumerate(schedule, 1):
                reach(max(runs * number // (len(schedule) + 1), load.runs + CLIENTS))
                if load.complained:
                    del schedule[number - 1 :]
                    break
                with load.limited(runs_in_a_fault):
                    injector.inject(kind)
            reach(runs)
        elapsed = time.monotonic() - began
        readers = [{user: sdk_as(replica, credentials(user)) for user in USERS} for replica in complete]
        found = checker.violations(readers, load.conversations)
        found += extra.violations(readers[0][USERS[0]])
        verified = cairn(older, "verify")
        found += [f"verify failed: {verified.said}"] if verified.returncode else []
        ((retried,),) = postgres.sql(f"SELECT count(*) FROM {older.schema}.runs WHERE attempt > 1")
    print(summary(load, schedule, retried, elapsed, found))
    assert retried or found, "no fault hit a run"
    return found


def summary(load, schedule, retried, elapsed, found):
    streams = [events for conversation in load.conversations for events in conversation.streams]
    rows = {
        "seed": SEED,
        "seconds under load": round(elapsed),
        "threads": len(load.conversations),
        "runs accepted": load.runs,
        "runs that took several attempts": retried,
        "child runs": sum(conversation.is_child for conversation in load.conversations),
        "requests for the other's threads": sum(len(conversation.trespasses) for conversation in load.conversations),
        "double clicks": sum(conversation.double_clicks for conversation in load.conversations),
        "streams": len(streams),
        "stream reconnections": sum(conversation.reconnections for conversation in load.conversations),
        "streams with an announced gap": sum(any(event.name == "gap" for event in events) for events in streams),
        "faults": len(schedule),
        **{f"  {kind.replace('_', ' ')}": count for kind, count in sorted(Counter(schedule).items())},
        "violations": len(found),
    }
    return table(rows, found)


def table(rows, found):
    return "\n".join(["", *(f"{name:<34}{value:>7}" for name, value in rows.items()), *found[:20]])


@pytest.mark.timeout(600)
def test_short():
    # Unlimited, the clients would take the CPU from a replica that is starting.
    assert run_chaos(runs=300, rounds=1, runs_in_a_fault=CLIENTS) == []


@pytest.mark.long
@pytest.mark.timeout(600 * ROUNDS)
def test_long():
    assert run_chaos(runs=850 * ROUNDS, rounds=ROUNDS, fsync=True) == []


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_checker_rejects_a_build_without_fencing(tmp_path, monkeypatch):
    binary = tmp_path / "cairn"
    build = ["go", "build", "-trimpath", "-tags", "nofencing", "-o", binary, "./cmd/cairn"]
    subprocess.run(build, cwd=ROOT, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    monkeypatch.setattr(harness, "BINARY", str(binary))
    found = run_chaos(runs=300, rounds=8, kinds=["freeze_replica"])
    assert any("its history is forked" in violation for violation in found)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_checker_rejects_a_failover_that_loses_commits():
    found = run_chaos(runs=100, rounds=1, kinds=["lose_commits"], activities=["remember"])
    for loss in ("accepted run", "acknowledged item"):
        assert any(loss in violation and "is lost" in violation for violation in found)
