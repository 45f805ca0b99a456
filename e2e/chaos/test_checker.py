"""The checker accepts a sound record, and names each kind of damage to it."""

import pytest

from chaos import checker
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
    return [{"run_id": run, "status": status} for run, status in statuses.items()]


def test_sound_records_pass():
    assert not [
        *checker.check_runs({"a"}, runs(a="success"), "idle"),
        *checker.check_history(history(("1", None, "a"), ("2", "1", "a"), ("3", "2", "b"))),
        *checker.check_turns(["1:order by yes"], ["1:order by yes"]),
        *checker.check_stream([METADATA, *CUSTOM, END]),
        *checker.check_stream([METADATA, CUSTOM[0], GAP, *CUSTOM[3:], END]),
    ]


@pytest.mark.parametrize(
    ("complaint", "check", "record"),
    [
        ("is lost", checker.check_runs, ({"a"}, [], "idle")),
        ("is running", checker.check_runs, ({"a"}, runs(a="running"), "busy")),
        ("no client was told", checker.check_runs, (set(), runs(a="success"), "idle")),
        ("forked", checker.check_history, (history(("1", None, "a"), ("2", "1", "a"), ("3", "1", "a")),)),
        ("interleaved", checker.check_history, (history(("1", None, "a"), ("2", "1", "b"), ("3", "2", "a")),)),
        ("its turns are", checker.check_turns, (["1:read", "2:read"], ["2:read", "1:read"])),
        ("used 2 times", checker.check_turns, (["1:order by yes"], ["1:order by yes", "1:pay by yes"])),
        ("duplicate", checker.check_stream, ([METADATA, CUSTOM[0], *CUSTOM, END],)),
        ("unannounced gap", checker.check_stream, ([METADATA, *CUSTOM[1:], END],)),
        ("unannounced gap", checker.check_stream, ([METADATA, *CUSTOM[:-1], END],)),
        ("ended with", checker.check_stream, ([METADATA, *CUSTOM],)),
    ],
)
def test_damage_is_named(complaint, check, record):
    assert any(complaint in violation for violation in check(*record))
