"""A thread is read by the graph that wrote it, whatever runs of other graphs have come and gone."""

import pytest

from probed import new_thread, say, shared_server  # noqa: F401

pytestmark = pytest.mark.parametrize("language", ["python", "js"], indirect=True, scope="module")


def view(thread):
    row = thread.server.client.threads.get(thread.id)
    return [row[key] for key in ("metadata", "status", "values", "interrupts")], thread.state()


def graph_of(thread):
    return thread.server.client.threads.get(thread.id)["metadata"].get("graph_id")


@pytest.fixture
def paused(thread):
    thread.wait("approvals", input=say("A"))
    return thread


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


def test_a_run_that_fails_without_touching_the_thread_leaves_its_graph(server, paused):
    before = view(paused)
    body = {"assistant_id": "job", "command": {"resume": {"0" * 32: "yes"}}, "strict_resume": True}
    server.http.post(f"{paused.path}/runs/wait", json=body)
    assert view(paused) == before
