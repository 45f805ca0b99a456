"""Runs that wait for runs of their own making never use up the slots that those need."""

import json
import signal
import uuid

import pytest

from harness import PROJECTS, Server, eventually
from probed import Probed

pytestmark = pytest.mark.parametrize("language", ["python", "js"], indirect=True, scope="module")
server_rule = pytest.mark.python_only("no worker takes part in the decision")
SLOTS = 2
# What each depth has besides.
CHILD_SLOTS = 2 * SLOTS
MAX_DEPTH = 20


@pytest.fixture(scope="module")
def server(language):
    with Probed("family", language=language, N_JOBS_PER_WORKER=SLOTS) as started:
        yield started


class Gate:
    def __init__(self, server):
        self.name = uuid.uuid4().hex
        self.path = server.probes / self.name

    def arrived(self):
        return len(list(self.path.parent.glob(f"{self.name}.at.*")))

    def hold(self, count):
        eventually(lambda: self.arrived() >= count, f"{count} runs to reach their gate")

    def open(self):
        self.path.touch()


def start(server, **state):
    thread = server.thread()
    return thread, thread.start("family", input=state)


def sizes(runs):
    eventually(lambda: all(thread.status(run) not in ("pending", "running") for thread, run in runs), "the runs to end")
    return [thread.join(run)["size"] for thread, run in runs]


def fill_slots(server, count=SLOTS, **state):
    """Starts parents, which make their children only once all of the slots are taken."""
    gate = Gate(server)
    runs = [start(server, gate=gate.name, **state) for _ in range(count)]
    gate.hold(min(count, SLOTS))
    gate.open()
    return runs


@pytest.mark.parametrize("way", ["wait", "poll", "url", "remote"])
def test_parents_in_every_slot_get_their_grandchildren(server, way):
    assert sizes(fill_slots(server, SLOTS + 1, below=2, way=way, url=server.url)) == [3] * (SLOTS + 1)


def test_a_family_wider_than_its_slots_takes_turns(server):
    leaves = Gate(server)
    runs = fill_slots(server, below=2, width=3, leaf_gate=leaves.name)
    leaves.hold(CHILD_SLOTS)
    running = "SELECT depth, count(*) FROM runs WHERE status = 'running' GROUP BY 1 ORDER BY 1"
    waiting = "SELECT count(*) FROM runs WHERE status = 'pending' AND depth = 2"
    eventually(lambda: server.sql(waiting) == [(3 * CHILD_SLOTS - CHILD_SLOTS,)], "the other leaves to be queued")
    assert server.sql(running) == [(0, SLOTS), (1, CHILD_SLOTS), (2, CHILD_SLOTS)]
    leaves.open()
    assert sizes(runs) == [1 + 3 + 9] * SLOTS


@pytest.mark.parametrize("way", ["join", "wait"])
def test_a_queued_run_starts_if_a_parent_waits_for_it_or_behind_it(server, way):
    gate, shared = Gate(server), server.thread()
    queued = shared.start("family", input={"below": 0}, after_seconds=3600)
    parents = [start(server, gate=gate.name, below=1, way=way, thread=shared.id, run=queued) for _ in range(SLOTS)]
    gate.hold(SLOTS)
    server.sql("UPDATE runs SET due_at = now() WHERE run_id = %s", queued)
    bystander, waiting = start(server, below=0, gate=Gate(server).name)
    gate.open()
    assert sizes(parents) == [2] * SLOTS
    assert shared.status(queued) == "success"
    bystander.cancel(waiting, wait=True)


@server_rule
def test_nesting_is_bounded_but_a_chain_is_not(server):
    assert sizes([start(server, below=MAX_DEPTH)]) == [MAX_DEPTH + 1]
    thread, run = start(server, below=MAX_DEPTH + 1)
    eventually(lambda: thread.status(run) == "error", "the refusal to reach the first parent")
    assert f"nested only {MAX_DEPTH} deep" in server.log

    last = Gate(server)
    last.open()
    start(server, below=2 * MAX_DEPTH, way="forget", leaf_gate=last.name)
    last.hold(1)


@pytest.mark.long_twin
def test_a_restart_does_not_leave_the_children_behind_their_parents(language):
    with Probed("family", language=language, N_JOBS_PER_WORKER=SLOTS, CAIRN_LEASE_SECONDS=2) as server:
        leaves = Gate(server)
        runs = fill_slots(server, SLOTS + 2, below=1, leaf_gate=leaves.name)
        leaves.hold(SLOTS)
        server.kill()
        leaves.open()
        server.start()
        assert sizes(runs) == [2] * (SLOTS + 2)


@server_rule
def test_a_full_replica_takes_the_children_that_only_it_can_execute(server, tmp_path):
    config = tmp_path / "langgraph.json"
    config.write_text(json.dumps({"dependencies": ["."], "graphs": {"only": f"{PROJECTS}/family/family.py:graph"}}))
    with Server(config, beside=server, env={"PROBE_DIR": server.probes, "N_JOBS_PER_WORKER": 1}) as other:
        eventually(lambda: server.http.get("/assistants/only").is_success, "the replicas to meet")
        gate, holder = Gate(server), server.thread()
        held = holder.start("only", input={"gate": gate.name})
        gate.hold(1)
        assert sizes(fill_slots(server, below=1, graph="only")) == [2] * SLOTS
        gate.open()
        assert sizes([(holder, held)]) == [1]
        assert other.stop() == 0


@server_rule
def test_a_replica_that_shuts_down_still_starts_its_own_runs_children(language):
    with Probed("family", language=language, N_JOBS_PER_WORKER=1, BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS=600) as server:
        gate = Gate(server)
        (_, parent), (_, queued) = start(server, gate=gate.name, below=2), start(server, below=0)
        gate.hold(1)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "waiting for runs to finish" in server.log, "the drain to begin")
        gate.open()
        assert server.process.wait(60) == 0
        assert dict(server.sql("SELECT run_id::text, status FROM runs")) == {parent: "success", queued: "pending"}


@pytest.mark.long
@pytest.mark.python_only("only Python has a client that blocks")
def test_parents_that_block_their_workers_leave_one_for_the_child(language):
    with Probed("family", language=language, N_JOBS_PER_WORKER=1) as server:
        assert sizes([start(server, below=3, way="block")]) == [4]
