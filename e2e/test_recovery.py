"""Crashes every run of many conversations after each of its writes, and compares them with ones that never crashed.

A run's writes commit in order, so a crash leaves some first part of them. Here each run gets as far as its end,
the server is killed, and the writes past a chosen one are taken out of the database before it starts again.
"""

import uuid
from collections import Counter
from dataclasses import dataclass, field

import pytest

from harness import eventually
from probed import Probed, Thread

pytestmark = pytest.mark.timeout(900)

BEGIN = {"input": {"topic": "one"}}
AGAIN = {"input": {"topic": "two"}}
GO_ON = {}
WITH_HISTORY = BEGIN | {"durability": "async"}


def resume(answer, **more):
    return {"command": {"resume": answer, **more}}


def answering(answers):
    def request(thread):
        ids = {item["value"]: item["id"] for item in thread.state()["interrupts"]}
        return resume({ids[question]: answer for question, answer in answers.items()})

    return request


def at_head(request):
    return lambda thread: {**request, "checkpoint_id": thread.state()["checkpoint"]["checkpoint_id"]}


def at_step(step, request):
    def pinned(thread):
        found = thread.server.client.threads.get_history(thread.id, metadata={"step": step})
        return {**request, "checkpoint_id": found[-1]["checkpoint"]["checkpoint_id"]}

    return pinned


NOTE = {"update": {"log": ["note"]}}
# Each has a graph, its requests, and the log that they leave when that graph is the root, if it is plain to see.
CONVERSATIONS = {
    "input": ("line", [BEGIN, AGAIN], "a b c a b c"),
    "resume and update": ("approvals", [BEGIN, resume("yes", **NOTE), resume("no")], "note first:yes pay second:no"),
    "resume at the head": (
        "approvals",
        [BEGIN, at_head(resume("yes", **NOTE)), at_head(resume("no"))],
        "note first:yes pay second:no",
    ),
    "two updates in one step": (
        "twice",
        [BEGIN, resume("yes", **NOTE), resume("no", update={"log": ["more"]})],
        "note more ask:yes:no",
    ),
    "two questions in a node": ("twice", [BEGIN, resume("yes"), resume("no")], "ask:yes:no"),
    "resume map": (
        "parallel",
        [BEGIN, answering({"left?0": "yes", "right?0": "ok"}), answering({"left?1": "no"})],
        "left:yes:no plain right:ok join",
    ),
    "one answer of two": ("parallel", [BEGIN, answering({"right?0": "ok"})], None),
    "interrupt_before": ("before", [BEGIN, GO_ON, GO_ON], "a b c"),
    "interrupt_after": ("after", [BEGIN, GO_ON, GO_ON], "a b c"),
    "update at a breakpoint": ("before", [BEGIN, {"command": NOTE}, at_head(GO_ON)], "a note b c"),
    "old checkpoint": ("line", [WITH_HISTORY, at_step(0, GO_ON), at_step(0, AGAIN)], "a b c"),
    "old question": ("approvals", [WITH_HISTORY, resume("yes"), at_step(0, resume("no"))], None),
    "two calls in a node": ("calls", [BEGIN], "a a"),
    "own memory": ("memory", [BEGIN, AGAIN], None),
    "tasks": ("asking_tasks", [BEGIN, resume("yes"), resume("no")], "a a a ask:yes b:no"),
    "tasks by id": (
        "asking_tasks",
        [BEGIN, answering({"ask?0": "yes"}), answering({"flow?0": "no"})],
        "a a a ask:yes b:no",
    ),
    "delta channel": (
        "delta",
        [{"input": {"log": ["in"]}}, resume("yes", **NOTE), {"input": {"log": ["in"]}}],
        "in note first:yes pay in",
    ),
}
# A case for each rule of recovery, and for each way in which the Node worker keeps one.
ALWAYS = {
    ("resume and update", "nested", "async"),
    ("two questions in a node", "root", "async"),
    ("interrupt_before", "root", "async"),
    ("interrupt_before", "nested", "async"),
    ("interrupt_after", "nested", "exit"),
    ("old checkpoint", "root", "async"),
    ("delta channel", "root", "async"),
}
# In Python, `make test-all` also has every conversation in each place and each durability, though not in each pair.
OFTEN = {("root", "async"), ("nested", "exit")}


def marked(*case):
    marks = []
    if case not in ALWAYS:
        marks.append(pytest.mark.long_twin if case[1:] in OFTEN else pytest.mark.long)
    return pytest.param(case, marks=marks)


CASES = [
    marked(name, place, durability)
    for name in CONVERSATIONS
    for place in ("root", "nested")
    for durability in ("async", "exit")
]


@dataclass
class Turn:
    run: str
    writes: int
    outcome: dict = field(default_factory=dict)


@dataclass
class Talk:
    """One thread's way through a conversation. Each of its runs keeps its first `cut` writes."""

    case: tuple
    thread: Thread
    cut: int | None = None
    turns: list = field(default_factory=list)

    def start(self, number, **options):
        name, place, durability = self.case
        graph, requests, _ = CONVERSATIONS[name]
        request = requests[number](self.thread) if callable(requests[number]) else requests[number]
        graph += "_nested" * (place == "nested")
        return self.thread.start(graph, **{"durability": durability, **request, **options})

    def outcome(self, run):
        result = self.thread.join(run)
        state = self.thread.state()
        return {
            "error": result.get("__error__"),
            "values": state["values"],
            "next": state["next"],
            "questions": sorted(item["value"] for item in state["interrupts"]),
            "status": self.thread.status(),
        }


def write_counts(server):
    return dict(server.sql("SELECT run_id::text, count(*) FROM checkpoint_records WHERE kind < 3 GROUP BY 1"))


def without_crashes(server, case):
    talk = Talk(case, server.thread())
    for number in range(len(CONVERSATIONS[case[0]][1])):
        run = talk.start(number)
        outcome = talk.outcome(run)
        talk.turns.append(Turn(run, len(talk.thread.records(run)), outcome))
    return talk


def crash_turn(server, talks, twins, number):
    doomed = []
    for talk in talks:
        writes = twins[talk.case].turns[number].writes
        crashes = talk.cut <= writes
        talk.turns.append(Turn(talk.start(number, config={"configurable": {"linger": crashes}}), writes))
        doomed += [talk] * crashes
    for talk in talks:
        if talk in doomed:
            talk.thread.reach("lingering", run=talk.turns[-1].run)
        else:
            talk.thread.join(talk.turns[-1].run)

    def committed():
        counts = write_counts(server)
        return all(counts.get(talk.turns[-1].run, 0) >= talk.turns[-1].writes for talk in doomed)

    eventually(committed, "all writes to commit")
    server.kill()
    server.sql(
        """DELETE FROM checkpoint_records WHERE (storage_key, seq) IN (
            SELECT storage_key, seq FROM (
                SELECT storage_key, seq, cut, row_number() OVER (PARTITION BY run_id ORDER BY seq) AS position
                FROM checkpoint_records JOIN unnest(%s::uuid[], %s::int[]) cuts (run_id, cut) USING (run_id)
                WHERE kind < 3) numbered
            WHERE position > cut)""",
        [uuid.UUID(talk.turns[-1].run) for talk in doomed],
        [talk.cut for talk in doomed],
    )
    server.start()
    for talk in talks:
        talk.turns[-1].outcome = talk.outcome(talk.turns[-1].run)


@pytest.fixture(scope="module")
def crashed(request, language):
    """Maps each selected case to its thread that never crashed, and those that did."""
    selected = [item.callspec.params for item in request.session.items if item.module is request.module]
    cases = {params["case"] for params in selected if params["language"] == language}
    with Probed(language=language, N_JOBS_PER_WORKER=1000, CAIRN_LEASE_SECONDS=5) as server:
        twins = {case: without_crashes(server, case) for case in sorted(cases)}
        talks = [
            Talk(case, server.thread(), cut)
            for case, twin in twins.items()
            for cut in range(max(turn.writes for turn in twin.turns) + 1)
        ]
        for number in range(max(len(twin.turns) for twin in twins.values())):
            # One that has gone astray could not follow the rest of its conversation.
            going = [
                talk
                for talk in talks
                if len(talk.turns) == number < len(twins[talk.case].turns)
                and (number == 0 or talk.turns[-1].outcome == twins[talk.case].turns[number - 1].outcome)
            ]
            crash_turn(server, going, twins, number)
        yield {case: (twin, [talk for talk in talks if talk.case == case]) for case, twin in twins.items()}


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_crash_after_any_write_changes_nothing(crashed, case):
    name, place, durability = case
    twin, talks = crashed[case]
    assert not any(turn.outcome["error"] for turn in twin.turns)
    if place == "root" and (log := CONVERSATIONS[name][2]):
        assert twin.turns[-1].outcome["values"]["log"] == log.split()

    for talk in talks:
        for number, (turn, expected) in enumerate(zip(talk.turns, twin.turns, strict=False)):
            where = f"request {number}, cut after {talk.cut} of {turn.writes} writes"
            assert turn.outcome == expected.outcome, where
            work = Counter(twin.thread.events(run=expected.run))
            repeated = talk.thread.trace(run=turn.run, attempt=2)
            assert Counter(entry["event"] for entry in repeated) <= work, where
            if talk.cut == 0:
                assert len(repeated) == work.total(), where
            if talk.cut == turn.writes and durability != "exit":
                assert not repeated, where
            keys = {(entry["event"], entry["key"]) for entry in talk.thread.trace(run=turn.run, attempt=1)}
            assert {(entry["event"], entry["key"]) for entry in repeated} <= keys, where
        assert len(talk.turns) == len(twin.turns)
