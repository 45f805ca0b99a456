"""The options of creating a run."""

import uuid
from datetime import datetime

import pytest

from probed import DONE, HOLD, QUICK, Thread, new_thread, say, shared_server, together  # noqa: F401


def test_batch_makes_all_runs_or_none(server):
    payloads = [{"assistant_id": "job", "input": say(word), "on_completion": "keep"} for word in "AB"]
    runs = server.client.runs.create_batch(payloads)
    assert [Thread(server, run["thread_id"]).join(run["run_id"])["log"][0] for run in runs] == ["A", "B"]
    before = server.sql("SELECT count(*) FROM runs")
    assert server.http.post("/runs/batch", json=[*payloads, {"assistant_id": str(uuid.uuid4())}]).status_code == 404
    assert server.sql("SELECT count(*) FROM runs") == before


def test_after_seconds_delays_a_run_but_not_those_after_it(server, thread):
    distant = thread.start(input=say("never"), after_seconds=3600)
    soon = thread.start(input=say("A"), after_seconds=1)
    assert thread.join(soon)["log"] == ["A", *DONE]
    created = datetime.fromisoformat(server.client.runs.get(thread.id, soon)["created_at"])
    assert (datetime.fromisoformat(thread.state()["created_at"]) - created).total_seconds() >= 1
    assert thread.status(distant) == "pending"


@pytest.mark.parametrize("ending", ["success", "error", "disconnect", "cancel while pending"])
def test_a_stateless_run_leaves_nothing(server, ending):
    changes = {"error": {"input": {"topic": "raise"}}, "cancel while pending": {"after_seconds": 3600}}
    run = server.http.post("/runs", json=HOLD | changes.get(ending, {})).json()
    thread = Thread(server, run["thread_id"])
    if ending == "success":
        thread.open()
    elif ending == "disconnect":
        thread.reach("work")
        with server.http.stream("GET", f"/runs/{run['run_id']}/stream?cancel_on_disconnect=true"):
            pass
    elif ending == "cancel while pending":
        thread.cancel(run["run_id"], wait=True)
    assert thread.leaves_nothing()


def test_on_completion_keep_leaves_a_thread(server):
    response = server.http.post("/runs/wait", json=QUICK | {"on_completion": "keep"})
    thread_id, run = response.headers["Content-Location"].split("/")[2::2]
    thread = Thread(server, thread_id)
    assert (thread.status(run), thread.log()) == ("success", ["A", *DONE])


def test_if_not_exists_under_a_race(server):
    thread = Thread(server, str(uuid.uuid4()))
    assert server.http.post(f"{thread.path}/runs", json=QUICK).status_code == 404
    for run in together(6, lambda: thread.start(input=say("A"), if_not_exists="create")):
        thread.join(run)
    assert thread.log() == ["A", *DONE] * 6


def test_strict_resume_refuses_an_answer_that_nothing_waits_for(thread):
    (pending,) = thread.wait("approvals", input={"topic": ""})["__interrupt__"]
    before = thread.state()
    error = thread.wait("approvals", command={"resume": {"0" * 32: "yes"}}, strict_resume=True)["__error__"]
    assert (error["error"], error["reason"]) == ("UnknownInterruptError", "not_pending")
    assert (error["interrupt_ids"], error["pending_ids"]) == (["0" * 32], [pending["id"]])
    assert (thread.status(), thread.state()) == ("interrupted", before)
    for answer in {pending["id"]: "yes"}, "no":
        assert "__error__" not in thread.wait("approvals", command={"resume": answer}, strict_resume=True)
    late = thread.wait("approvals", command={"resume": "again"}, strict_resume=True)
    assert (late["__error__"]["error"], thread.status()) == ("UnknownInterruptError", "idle")


def test_an_exception_is_not_retried(thread):
    run = thread.start(input={"topic": "raise"})
    assert thread.join(run) == {"__error__": {"error": "ValueError", "message": "no luck"}}
    assert (thread.status(run), thread.status(), thread.events()) == ("error", "error", DONE)
