"""v2 renames nodes and changes the state. It is ramped, used, left and used again, under load and with threads paused.

docs/guarantees.md describes the method.
"""

import contextlib
import json
import random
import time
from collections import Counter

import pytest

from auth_support import sdk_as
from chaos import checker
from chaos.faults import Faults
from chaos.load import QUESTIONS, USERS, Client, Load, credentials, each
from chaos.test_chaos import CLIENTS, SEED, SETTINGS, table
from check_support import check
from harness import PROJECTS, Server
from portable_support import cairn
from replicas import together

CONFIGS = {
    "python": {"v1": "chaos/langgraph.older.json", "v2": "chaos/langgraph.v2.json"},
    "js": {"v1": "chaos/langgraph.js.json", "v2": "chaos/langgraph.v2.js.json"},
}
ACTIVITIES = {"python": Client.ACTIVITIES, "js": [name for name in Client.ACTIVITIES if name != "delegate"]}
# As in a real deploy, the grace period is long enough for a step. A busy machine must not make a release look gone.
DEPLOYED = SETTINGS | {"BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": 60, "CAIRN_LEASE_SECONDS": 10}


class Deployment:
    """The replicas of both releases, behind one load balancer that knows nothing of releases."""

    def __init__(self, stack, configs, size):
        self.stack, self.configs, self.size, self.first = stack, configs, size, None
        self.serving, self.replicas = [], {}

    def start(self, release):
        self.replicas[release] = []
        for _ in range(self.size):
            replica = Server(self.configs[release], beside=self.first, env=DEPLOYED | {"CAIRN_RELEASE": release})
            self.first = self.first or replica
            self.replicas[release].append(self.stack.push(replica))
        self.serving += together(*(replica.start for replica in self.replicas[release]))

    def stop(self, release):
        for replica in self.replicas[release]:
            self.serving.remove(replica)
            assert replica.stop() == 0, replica.log[-5000:]

    def releases(self, *args):
        done = cairn(self.first, "releases", "--json", *args)
        assert done.returncode == 0, done.said
        return {release["name"]: release for release in json.loads(done.stdout)["releases"]}

    def check(self, release):
        return check(self.first, PROJECTS / self.configs[release], "--json").report

    def release_of(self, runs):
        return dict(self.first.sql("SELECT run_id::text, release FROM runs WHERE run_id = ANY(%s::uuid[])", runs))


class Paused:
    """Conversations that are left at a question for as long as the test says."""

    def __init__(self, load, deployment):
        self.load, self.deployment, self.random = load, deployment, random.Random(SEED)
        # The release that paused each client's thread, and how often an answer went from one release to another.
        self.waiting, self.moves = {}, Counter()

    def add(self, count):
        """Returns the releases that took them."""

        def pause(client):
            client.begin()
            client.ask(client.random.choice(list(QUESTIONS)))
            (run,) = client.record.accepted
            return run

        return set(self._run([self.load.client() for _ in range(count)], pause).values())

    def answer(self, share):
        """Answers one question of that share of each release's threads. Returns the moves from release to release."""
        clients = []
        for release in self.deployment.configs:
            own = [client for client, paused_by in self.waiting.items() if paused_by == release]
            clients += self.random.sample(own, round(share * len(own)))
        before = dict(self.waiting)
        moves = Counter((before[client], after) for client, after in self._run(clients, Client.answer).items())
        self.moves += moves
        return set(moves)

    def _run(self, clients, act):
        runs = each(clients, act, CLIENTS)
        assert not self.load.complained, [(c.thread, c.complaint) for c in self.load.conversations if c.complaint][:5]
        releases = self.deployment.release_of(list(runs.values()))
        taken = {client: releases[run] for client, run in runs.items()}
        self.waiting = {client: release for client, release in (self.waiting | taken).items() if client.questions}
        return taken


def deploy(language, *, paused, replicas, clients, faults=()):
    """Prints a summary and returns the violations. One of the faults comes with each round of answers."""
    with contextlib.ExitStack() as stack:
        deployment, chance = Deployment(stack, CONFIGS[language], replicas), random.Random(SEED)
        deployment.start("v1")
        began = time.monotonic()
        with Load(deployment.serving, SEED, clients, ["turns"], ACTIVITIES[language]) as load:
            threads = Paused(load, deployment)

            def start(release):
                # Unlimited, the clients would take the CPU from a replica that is starting.
                with load.limited(clients):
                    deployment.start(release)

            def answer(share):
                injections = [lambda: Faults(None, load, chance).inject(chance.choice(faults))] if faults else []
                return together(lambda: threads.answer(share), *injections)[0]

            assert threads.add(paused) == {"v1"}
            with load.limited(clients):
                report = deployment.check("v2")
            assert report["problems"] == [] and report["checked"]["waiting_threads"] >= paused
            deployment.releases("use", "v1")
            start("v2")
            assert threads.add(paused // 10) == {"v1"}

            deployment.releases("ramp", "v2", "50", "--max-failure-rate", "0", "--min-runs", "1")
            assert threads.add(paused // 4) == {"v1", "v2"}
            most = len(threads.waiting)
            assert answer(0.2) == {("v1", "v1"), ("v2", "v2")}

            old = deployment.releases("use", "v2")["v1"]
            assert not old["can_stop"] and old["waiting_threads"] >= paused // 2
            deployment.stop("v1")
            assert answer(0.4) == {("v1", "v2"), ("v2", "v2")}

            start("v1")
            deployment.releases("use", "v1")
            assert threads.add(paused // 10) == {"v1"}
            deployment.stop("v2")
            assert answer(0.4) == {("v1", "v1"), ("v2", "v1")}

            start("v2")
            deployment.releases("use", "v2")
            deployment.stop("v1")
            assert answer(1) == {("v1", "v2"), ("v2", "v2")}
            assert answer(1) == {("v2", "v2")}
        elapsed = time.monotonic() - began

        readers = [{user: sdk_as(replica, credentials(user)) for user in USERS} for replica in deployment.serving]
        found = checker.violations(readers, load.conversations)
        upgrades = Counter(
            readers[0][conversation.user].threads.get_state(conversation.thread)["values"].get("upgrades", 0)
            for conversation in load.conversations
        )
        found += [f"{threads} threads were upgraded {times} times" for times, threads in upgrades.items() if times > 1]
        found += [f"{name} failed runs: {row}" for name, row in deployment.releases().items() if row["failures"]]
        verified = cairn(deployment.first, "verify")
        found += [f"verify failed: {verified.said}"] if verified.returncode else []
        ((retried,),) = deployment.first.sql("SELECT count(*) FROM runs WHERE attempt > 1")
    rows = {
        "seconds under load": round(elapsed),
        "threads": len(load.conversations),
        "runs accepted": load.runs,
        "runs that took several attempts": retried,
        "threads left paused at once": most,
        "threads upgraded": upgrades[1],
        **{f"answers from {old} to {new}": count for (old, new), count in sorted(threads.moves.items())},
        "violations": len(found),
    }
    print(table(rows, found))
    assert upgrades[0] and upgrades[1], "every thread was upgraded, or none"
    return found


@pytest.mark.timeout(600)
def test_short():
    assert deploy("python", paused=200, replicas=1, clients=4) == []


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("language", CONFIGS)
def test_long(language):
    faults = ("kill_worker", "kill_replica", "stop_replica")
    assert deploy(language, paused=600, replicas=2, clients=CLIENTS, faults=faults) == []
