"""Crashes every run of many conversations after each of its writes, and compares them with ones that never crashed.

A run's writes commit in order, so a crash leaves some first part of them. Here each run gets as far as its end,
the server is killed, and the writes past a chosen one are taken out of the database before it starts again.
"""

import uuid
from collections import Counter

import pytest

from conversations import CONVERSATIONS, Talk, Turn, undisturbed
from harness import eventually
from probed import Probed

pytestmark = pytest.mark.timeout(900)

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


def write_counts(server):
    return dict(server.sql("SELECT run_id::text, count(*) FROM checkpoint_records WHERE kind < 3 GROUP BY 1"))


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
        twins = {case: undisturbed(server, case) for case in sorted(cases)}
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
