"""What a server does about damage and failed runs by itself, when it is told to."""

import re

import pytest

from harness import Server, eventually
from integrity_support import (
    CHECKPOINT,
    WRITES,
    answer,
    flip,
    head_of,
    paid_thread,
    pay,
    questions,
    records,
    remove,
    verify,
)
from retention_support import history


@pytest.fixture(scope="module")
def server():
    with Server(
        "integrity", env={"CAIRN_AUTO_RESTORE": "damage,failure", "CAIRN_SCRUB_INTERVAL_SECONDS": 1}
    ) as started:
        yield started


def metric(server, name):
    found = re.search(rf"^cairn_{re.escape(name)} (\S+)$", server.http.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def notes(server, thread):
    return [
        state["metadata"]["cairn_restore"] for state in history(server, thread) if "cairn_restore" in state["metadata"]
    ]


def test_a_run_with_input_goes_on_from_the_newest_intact_checkpoint(server):
    thread = paid_thread(server, 1, 2)
    lost = head_of(server, thread)
    remove(server, records(server, thread, CHECKPOINT)[-1])
    assert pay(server, thread, 3)["trail"] == ["pay 1", "pay 2", "pay 3"]
    [note] = notes(server, thread)
    run = server.client.runs.list(thread)[0]
    assert note.items() >= {"reason": "damage", "previous_checkpoint_id": lost, "run_id": run["run_id"]}.items()
    assert run["status"] == "success"
    assert metric(server, 'restores_total{reason="damage"}') >= 1
    assert re.search(f"restored a thread.*{thread}", server.log)


def test_an_answer_never_goes_to_an_earlier_question(server):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "desk", input={"topic": "a"})
    answer(server, thread, "one")
    flip(server, records(server, thread, WRITES)[-1])
    failure = answer(server, thread, "for the second")["__error__"]
    assert (failure["error"], failure["restored_checkpoint_id"]) == ("DamagedState", head_of(server, thread))
    assert questions(server, thread) == ["first?"]
    answer(server, thread, "1")
    assert answer(server, thread, "2")["answers"] == ["1", "2"]


def test_a_failed_run_is_undone_and_stays_in_the_history(server):
    thread = paid_thread(server, 1)
    before = server.client.threads.get_state(thread)
    failure = pay(server, thread, -1)["__error__"]
    assert (failure["error"], failure["restored_checkpoint_id"]) == (
        "ValueError",
        before["checkpoint"]["checkpoint_id"],
    )
    shown = server.client.threads.get(thread)
    assert (shown["status"], shown["values"]) == ("error", before["values"])
    assert [note["reason"] for note in notes(server, thread)] == ["failure"]
    assert history(server, thread)[1]["values"]["paid"] == [1, -1]
    assert pay(server, thread, 2)["trail"] == ["pay 1", "pay 2"]
    assert verify(server, thread)["ok"]


def test_a_failed_first_run_leaves_the_thread_empty(server):
    thread = paid_thread(server)
    assert pay(server, thread, -1)["__error__"]["restored_checkpoint_id"] is None
    assert server.client.threads.get_state(thread)["values"] == {}
    assert verify(server, thread).items() >= {"ok": True, "head_checkpoint_id": None}.items()
    assert history(server, thread)[0]["values"]["paid"] == [-1]
    assert pay(server, thread, 2)["trail"] == ["pay 2"]


def test_a_failed_resume_asks_its_question_again(server):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "desk", input={"topic": "a"})
    answer(server, thread, "one")
    for _ in range(2):
        assert answer(server, thread, "fail")["__error__"]["error"] == "ValueError"
        assert questions(server, thread) == ["second?"]
    assert answer(server, thread, "two")["answers"] == ["one", "two"]


@pytest.mark.parametrize("occasion", ["failure", "damage"])
def test_a_run_whose_server_died_after_restoring_does_not_go_on(server, occasion):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "desk", input={"topic": "a"})
    answer(server, thread, "one")
    if occasion == "damage":
        flip(server, records(server, thread, WRITES)[-1])
    assert "restored_checkpoint_id" in answer(server, thread, "fail")["__error__"]
    asked, run = questions(server, thread), server.client.runs.list(thread)[0]["run_id"]

    # The run is queued again, as if its end had never been committed.
    server.sql("UPDATE runs SET status = 'pending' WHERE run_id = %s", run)
    eventually(lambda: server.client.runs.get(thread, run)["status"] not in ("pending", "running"))
    assert "restored the thread" in server.client.runs.get(thread, run)["error"]["message"]
    assert questions(server, thread) == asked


def test_the_failure_policy_leaves_damage_alone(serve):
    server = serve("integrity", env={"CAIRN_AUTO_RESTORE": "failure"})
    thread = paid_thread(server, 1)
    flip(server, records(server, thread, CHECKPOINT)[-1])
    stored = records(server, thread)
    assert pay(server, thread, 2)["__error__"].keys() == {"error", "message"}
    assert records(server, thread) == stored


def test_the_scrub_reports_damage_and_changes_nothing(server):
    sound, damaged = paid_thread(server, 1), paid_thread(server, 1)
    flip(server, records(server, damaged, CHECKPOINT)[-1])
    stored = records(server, damaged)
    eventually(lambda: re.search(f"the scrub found a damaged thread.*{damaged}.*does not match", server.log))
    eventually(lambda: metric(server, 'scrubbed_threads_total{outcome="intact"}'))
    eventually(lambda: metric(server, "scrub_completed_timestamp_seconds"))
    assert metric(server, 'scrubbed_threads_total{outcome="damaged_head"}') >= 1
    assert not re.search(f"scrub.*{sound}", server.log)
    assert records(server, damaged) == stored
