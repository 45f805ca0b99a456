"""Three replicas under load, while their workers, they themselves and PostgreSQL are broken.

CHAOS_SEED picks another order of faults and other conversations. docs/guarantees.md describes the method.
"""

import contextlib
import os
import random
import subprocess
import time
from collections import Counter

import pytest

import harness
from chaos import checker
from chaos.faults import Faults
from chaos.load import PATIENCE, Load
from harness import ROOT, Server, eventually
from infrastructure import Mongo, Postgres
from integrity_support import verify
from replicas import start_together

SEED = os.environ.get("CHAOS_SEED", "1")
CLIENTS = 24
SETTINGS = {
    "CAIRN_LEASE_SECONDS": 2,
    "CAIRN_HEARTBEAT_SECONDS": 0.5,
    # Shorter than a run, so that SIGTERM hands runs over.
    "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": 0.05,
    # Faults come so thick that one run can meet more than the default allows.
    "BG_JOB_MAX_RETRIES": 20,
}


def run_chaos(*, runs, faults, kinds=Faults.KINDS, fsync=False):
    """Prints a summary and returns the violations."""
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres(fsync=fsync))
        mongo = stack.enter_context(Mongo()) if harness.BACKEND == "mongo" else None
        if mongo and kinds is Faults.KINDS:
            kinds, faults = kinds + Faults.MONGO_KINDS, faults + faults // len(kinds) * len(Faults.MONGO_KINDS)
        first = Server("replicas", database=postgres.uri, mongo=mongo and mongo.uri, env=SETTINGS)
        serving = start_together(stack, first, *(Server("replicas", beside=first, env=SETTINGS) for _ in range(2)))
        injector = Faults(postgres, serving, random.Random(SEED), mongo)
        schedule = injector.schedule(kinds, faults)
        began = time.monotonic()
        with Load(serving, SEED, CLIENTS) as load:

            def reach(target):
                eventually(lambda: load.runs >= target or load.complained, f"{target} runs", 2 * PATIENCE)

            # Faults are paced by runs, so that each meets work in flight on a machine of any speed.
            for number, kind in enumerate(schedule, 1):
                reach(max(runs * number // (faults + 1), load.runs + CLIENTS))
                if load.complained:
                    del schedule[number - 1 :]
                    break
                injector.inject(kind)
            reach(runs)
        elapsed = time.monotonic() - began
        found = checker.violations([replica.client for replica in serving], load.conversations)
        for (thread,) in first.sql("SELECT thread_id FROM threads"):
            found += [f"thread {thread}: {damage['detail']}" for damage in verify(serving[0], thread)["damage"]]
        (retried,) = first.sql("SELECT count(*) FROM runs WHERE attempt > 1")[0]
    print(summary(load, schedule, retried, elapsed, found))
    assert retried, "no fault hit a run"
    return found


def summary(load, schedule, retried, elapsed, found):
    streams = [events for conversation in load.conversations for events in conversation.streams]
    rows = {
        "seed": SEED,
        "seconds under load": round(elapsed),
        "threads": len(load.conversations),
        "runs accepted": load.runs,
        "runs that took several attempts": retried,
        "double clicks": sum(conversation.double_clicks for conversation in load.conversations),
        "streams": len(streams),
        "stream reconnections": sum(conversation.reconnections for conversation in load.conversations),
        "streams with an announced gap": sum(any(event.name == "gap" for event in events) for events in streams),
        "faults": len(schedule),
        **{f"  {kind.replace('_', ' ')}": count for kind, count in sorted(Counter(schedule).items())},
        "violations": len(found),
    }
    return "\n".join(["", *(f"{name:<34}{value:>7}" for name, value in rows.items()), *found[:20]])


def test_short():
    assert run_chaos(runs=300, faults=6) == []


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_long():
    assert run_chaos(runs=10_000, faults=102, fsync=True) == []


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_checker_rejects_a_build_without_fencing(tmp_path, monkeypatch):
    binary = tmp_path / "cairn"
    build = ["go", "build", "-trimpath", "-tags", "nofencing", "-o", binary, "./cmd/api"]
    subprocess.run(build, cwd=ROOT, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    monkeypatch.setattr(harness, "BINARY", str(binary))
    found = run_chaos(runs=300, faults=8, kinds=["freeze_replica"])
    assert any("its history is forked" in violation for violation in found)
