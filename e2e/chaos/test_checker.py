"""The checker accepts a sound record, and names each kind of damage to it."""

import pytest

from chaos import checker
from chaos.load import Answer, Conversation
from replicas import Event

METADATA, GAP, END = Event("metadata", {}, 1), Event("gap", {}, None), Event("end", {"status": "success"}, 99)
CUSTOM = [Event("custom", data, number) for number, data in enumerate(checker.CUSTOM_EVENTS, 2)]


def history(*rows):
    return [
        {
            "checkpoint": {"checkpoint_id": own},
            "parent_checkpoint": parent and {"checkpoint_id": parent},
            "metadata": {"run_id": run},
        }
        for own, parent, run in rows
    ]


def runs(**statuses):
    return [{"run_id": run, "status": status, "attempt": 2, "error": "why"} for run, status in statuses.items()]


def alice(**record):
    return Conversation("alice", "turns", **record)


def answers(status, text):
    return [Answer("GET /threads/1", status, text)]


def test_sound_records_pass():
    assert not [
        *checker.check_runs({"a"}, runs(a="success"), "idle"),
        *checker.check_runs({"a", "b"}, runs(a="success", b="error"), "idle", {"b"}),
        *checker.check_history(history(("1", None, "a"), ("2", "1", "a"), ("3", "2", "b"))),
        *checker.check_turns(["1:order by yes"], ["1:order by yes"]),
        *checker.check_stream([METADATA, *CUSTOM, END]),
        *checker.check_stream([METADATA, CUSTOM[0], GAP, *CUSTOM[3:], END]),
        *checker.check_privacy(alice(answers=answers(200, '"alice"'), trespasses=answers(404, "not found"))),
        *checker.check_items({"1": {"n": 1}}, [{"key": "1", "value": {"n": 1}}]),
        *checker.check_attempts({"a": 2}, runs(a="success", b="success")),
        *checker.check_versions([1, 2], [{"version": 2}, {"version": 1}]),
        *checker.check_cron({"last_skip": None}, runs(a="success")),
    ]


@pytest.mark.parametrize(
    ("complaint", "check", "record"),
    [
        ("is lost", checker.check_runs, ({"a"}, [], "idle")),
        ("never ended: it is running", checker.check_runs, ({"a"}, runs(a="running"), "busy")),
        ("never ended: it is pending", checker.check_runs, (set(), runs(a="pending"), "busy")),
        ("is error: why", checker.check_runs, ({"a"}, runs(a="error"), "error")),
        ("is success", checker.check_runs, ({"a"}, runs(a="success"), "idle", {"a"})),
        ("no client was told", checker.check_runs, (set(), runs(a="success"), "idle")),
        ("forked", checker.check_history, (history(("1", None, "a"), ("2", "1", "a"), ("3", "1", "a")),)),
        ("interleaved", checker.check_history, (history(("1", None, "a"), ("2", "1", "b"), ("3", "2", "a")),)),
        ("its turns are", checker.check_turns, (["1:read", "2:read"], ["2:read", "1:read"])),
        ("used 2 times", checker.check_turns, (["1:order by yes"], ["1:order by yes", "1:pay by yes"])),
        ("duplicate", checker.check_stream, ([METADATA, CUSTOM[0], *CUSTOM, END],)),
        ("unannounced gap", checker.check_stream, ([METADATA, *CUSTOM[1:], END],)),
        ("unannounced gap", checker.check_stream, ([METADATA, *CUSTOM[:-1], END],)),
        ("ended with", checker.check_stream, ([METADATA, *CUSTOM],)),
        ("alice got 200", checker.check_privacy, (alice(trespasses=answers(200, "{}")),)),
        ("saw data of robert", checker.check_privacy, (alice(trespasses=answers(404, "it is robert's")),)),
        ("saw data of robert", checker.check_privacy, (alice(answers=answers(200, '[{"user": "robert"}]')),)),
        ("in a stream", checker.check_privacy, (alice(streams=[[Event("updates", {"user": "robert"}, 1)]]),)),
        ("item 1 is lost", checker.check_items, ({"1": {"n": 1}}, [])),
        ("item 1 is lost", checker.check_items, ({"1": {"n": 1}}, [{"key": "1", "value": {"n": 0}}])),
        ("executed again", checker.check_attempts, ({"a": 1}, runs(a="success"))),
        ("lost versions [2]", checker.check_versions, ([1, 2], [{"version": 1}])),
        ("skipped a tick", checker.check_cron, ({"last_skip": {"reason": "no graph"}}, runs(a="success"))),
        ("never fired", checker.check_cron, ({"last_skip": None}, [])),
        ("is error", checker.check_cron, ({"last_skip": None}, runs(a="error"))),
    ],
)
def test_damage_is_named(complaint, check, record):
    assert any(complaint in violation for violation in check(*record))
