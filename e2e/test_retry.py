"""Fails every run of many conversations in each of its nodes, retries it, and compares with one that never failed."""

from collections import Counter

import pytest

from conversations import CONVERSATIONS, Talk, undisturbed
from probed import shared_server  # noqa: F401

ALWAYS = {
    ("resume and update", "nested", "exit"),
    ("update at a breakpoint", "root", "exit"),
    ("delta channel", "root", "exit"),
}
# Without a failure, the library keeps an old checkpoint's first answer. A retry has the answer that its run was given.
NOT_COMPARABLE = {("old question", "root", "sync"), ("old question", "root", "async")}
CASES = [
    pytest.param(case, marks=[] if case in ALWAYS else [pytest.mark.long])
    for name in CONVERSATIONS
    for place in ("root", "nested")
    for case in ((name, place, durability) for durability in ("sync", "async", "exit"))
    if case not in NOT_COMPARABLE
]


def repeats_only_the_failed_node(case):
    """The library cancels the tasks that are under way beside it. With exit, it stores no subgraph that has ended."""
    graph = CONVERSATIONS[case[0]][0]
    return graph not in ("parallel", "asking_tasks") and (graph, case[2]) != ("calls", "exit")


def retry(server, run):
    response = server.http.post("/runs/retry", json={"run_ids": [run]})
    [report] = response.json()["runs"]
    assert report["outcome"] != "skipped", report
    return report["retry_run_id"]


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_failure_in_any_node_and_its_retry_change_nothing(server, case):
    twin = undisturbed(server, case)
    work = [twin.thread.events(run=turn.run) for turn in twin.turns]
    for nth in range(1, max(map(len, work)) + 1):
        talk = Talk(case, server.thread())
        thread = talk.thread
        for number, (expected, events) in enumerate(zip(twin.turns, work, strict=True)):
            where, before = f"request {number}, failing in node {nth} of {events}", len(thread.trace())
            run = talk.start(number, config={"configurable": {"fail_at": before + nth}})
            if nth > len(events):
                assert talk.outcome(run) == expected.outcome, where
                continue
            assert "__error__" in thread.join(run), where
            assert talk.outcome(retry(server, run)) == expected.outcome, where

            trace = thread.trace()[before:]
            repeated = Counter(entry["event"] for entry in trace) - Counter(events)
            if repeats_only_the_failed_node(case):
                assert repeated == {trace[nth - 1]["event"]: 1}, where
            assert len({entry["key"] for entry in trace}) == len(events), where
