"""`if_checkpoint_id`: a request that was made for one state never acts on another."""

import pytest

from probed import new_thread, say, shared_server  # noqa: F401

pytestmark = pytest.mark.parametrize("language", ["python", "js"], indirect=True, scope="module")
YES = {"assistant_id": "approvals", "command": {"resume": "yes"}}


def head(thread):
    return thread.state()["checkpoint"]["checkpoint_id"]


def post(thread, route, body, checkpoint, *, through=None, **options):
    http = (through or thread.server).http
    return http.post(f"{thread.path}/{route}", json=body | {"if_checkpoint_id": checkpoint}, **options)


def snapshot(thread):
    return thread.server.http.get(thread.path).json(), thread.state(), thread.runs()


@pytest.mark.parametrize("route", ["runs", "runs/wait", "runs/stream"])
def test_a_stale_answer_is_refused_and_writes_nothing(thread, route):
    thread.wait("approvals", input=say("A"))
    seen = head(thread)
    assert post(thread, "runs/wait", YES, seen).json()["log"] == ["A", "first:yes", "pay"]
    before = snapshot(thread)
    refused = post(thread, route, YES, seen)
    assert refused.status_code == 409
    assert refused.json()["detail"].startswith("if_checkpoint_id:")
    assert snapshot(thread) == before
    assert post(thread, route, YES, head(thread)).status_code == 200


def test_a_stale_click_passes_no_breakpoint(thread):
    thread.wait("before", input=say("A"))
    seen = head(thread)
    statuses = [post(thread, "runs/wait", {"assistant_id": "before"}, seen).status_code for _ in range(2)]
    assert statuses == [200, 409]
    assert thread.events() == ["a", "b"]


def test_a_subgraphs_checkpoint_tells_its_pauses_apart(thread):
    def inner_head():
        state = thread.server.client.threads.get_state(thread.id, subgraphs=True)
        return state["tasks"][0]["state"]["checkpoint"]["checkpoint_id"]

    go_on = {"assistant_id": "before_nested"}
    thread.wait("before_nested", input=say("A"))
    first = inner_head()
    assert [post(thread, "runs/wait", go_on, first).status_code for _ in range(2)] == [200, 409]
    second = inner_head()
    assert [post(thread, "runs/wait", go_on, second).status_code for _ in range(2)] == [200, 409]
    assert thread.events() == ["a", "b", "c", "end"]


def test_a_stale_state_update_is_refused(thread):
    thread.wait(input=say("A"))
    seen, update = head(thread), {"values": {"log": ["edit"]}}
    assert post(thread, "state", update, seen).status_code == 200
    before = snapshot(thread)
    assert post(thread, "state", update, seen).status_code == 409
    assert snapshot(thread) == before


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_delayed_run_checks_again_as_it_starts(server, thread, overtaken):
    thread.wait("approvals", input=say("A"))
    delayed = post(thread, "runs", YES | {"after_seconds": 3600}, head(thread)).json()["run_id"]
    if overtaken:
        thread.wait("approvals", input={"log": ["B"]})
    before = thread.state()
    server.sql("UPDATE runs SET due_at = now() WHERE run_id = %s", delayed)
    result = server.http.get(f"{thread.path}/runs/{delayed}/join").json()
    if overtaken:
        assert result["__error__"]["error"] == "StaleCheckpointError"
        assert thread.state() == before
    else:
        assert result["log"] == ["A", "first:yes", "pay"]
    assert thread.status() == "interrupted"
