"""A thread is read by the graph that wrote it, whatever runs of other graphs have come and gone."""

import pytest

from probed import new_thread, say, shared_server  # noqa: F401

pytestmark = pytest.mark.parametrize("language", ["python", "js"], indirect=True, scope="module")
server_rule = pytest.mark.python_only("no worker takes part in the decision")


def view(thread):
    row = thread.server.client.threads.get(thread.id)
    return [row[key] for key in ("metadata", "status", "values", "interrupts")], thread.state()


def graph_of(thread):
    return thread.server.client.threads.get(thread.id)["metadata"].get("graph_id")


@pytest.fixture
def paused(thread):
    thread.wait("approvals", input=say("A"))
    return thread


@server_rule
@pytest.mark.parametrize("action", ["rollback", "interrupt"])
def test_a_run_that_never_started_changes_nothing(paused, action):
    before = view(paused)
    run = paused.start("job", input=say("B"), after_seconds=3600)
    assert paused.state() == before[1]
    paused.cancel(run, action=action)
    assert view(paused) == before


@server_rule
def test_an_empty_thread_has_its_runs_graph_until_that_is_rolled_back(thread):
    thread.start("job", input=say("A"), after_seconds=3600)
    assert graph_of(thread) == "job"
    run = thread.start("line", input=say("A"), after_seconds=3600, multitask_strategy="rollback")
    assert graph_of(thread) == "line"
    thread.cancel(run, action="rollback")
    assert thread.server.client.threads.get(thread.id)["metadata"] == {}


@server_rule
def test_the_run_that_started_last_decides(server, thread):
    first, second = (thread.start("job", input=say("A"), after_seconds=3600) for _ in range(2))
    thread.wait("line", input=say("B"))
    thread.cancel(first, action="rollback")
    assert graph_of(thread) == "line"
    server.sql("UPDATE runs SET due_at = now() WHERE run_id = %s", second)
    thread.join(second)
    assert graph_of(thread) == "job"


def test_rolling_back_a_started_run_brings_the_pause_back(paused):
    before = view(paused)
    run = paused.hold()
    assert graph_of(paused) == "job"
    paused.cancel(run, action="rollback", wait=True)
    assert view(paused) == before


@pytest.mark.parametrize("order", [list, reversed])
def test_deleting_runs_brings_the_pause_back(server, paused, order):
    before, runs = view(paused), []
    for word in "BC":
        runs.append(paused.start("job", input=say(word)))
        paused.join(runs[-1])
    for run in order(runs):
        assert graph_of(paused) == "job"
        server.client.runs.delete(paused.id, run)
    assert view(paused) == before


@server_rule
def test_deleting_a_run_leaves_the_graph_of_a_later_update(server, paused):
    run = paused.start("job", input=say("B"))
    paused.join(run)
    server.client.threads.update_state(paused.id, {"log": ["edit"]})
    server.client.runs.delete(paused.id, run)
    assert graph_of(paused) == "job"


def test_a_run_that_fails_without_touching_the_thread_leaves_its_graph(server, paused):
    before = view(paused)
    body = {"assistant_id": "job", "command": {"resume": {"0" * 32: "yes"}}, "strict_resume": True}
    server.http.post(f"{paused.path}/runs/wait", json=body)
    assert view(paused) == before
