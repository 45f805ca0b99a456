"""`if_checkpoint_id`: a request that was made for one state never acts on another."""

import pytest

from harness import Server
from probed import DONE, QUICK, new_thread, say, shared_server  # noqa: F401
from replicas import together

pytestmark = pytest.mark.parametrize("language", ["python", "js"], indirect=True, scope="module")
server_rule = pytest.mark.python_only("no worker takes part in the decision")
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


@server_rule
@pytest.mark.parametrize("strategy", ["enqueue", "interrupt", "rollback", "reject"])
def test_a_run_in_progress_is_neither_followed_nor_stopped(thread, strategy):
    held = thread.hold()
    assert post(thread, "runs", QUICK | {"multitask_strategy": strategy}, head(thread)).status_code == 409
    thread.open()
    assert thread.join(held)["log"] == ["held", *DONE]
    assert thread.runs() == [held]


@server_rule
def test_a_run_that_is_due_later_is_no_obstacle(thread):
    thread.wait("approvals", input=say("A"))
    thread.start(input=say("reminder"), after_seconds=3600)
    assert post(thread, "runs", YES | {"after_seconds": 7200}, head(thread)).status_code == 409
    assert post(thread, "runs/wait", YES, head(thread)).json()["log"] == ["A", "first:yes", "pay"]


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


@server_rule
def test_a_retry_is_not_stopped_by_its_own_checkpoints(server, thread):
    run = thread.hold(if_checkpoint_id="", durability="sync")
    server.sql("UPDATE threads SET epoch = epoch + 1, lease_until = NULL WHERE thread_id = %s", thread.id)
    server.sql("UPDATE runs SET status = 'pending' WHERE run_id = %s", run)
    thread.reach("work", attempt=2)
    thread.open()
    assert thread.join(run)["log"] == ["held", *DONE]


@server_rule
def test_one_of_several_racing_requests_wins_across_replicas(server):
    edit = {"values": {"log": ["edit"]}}
    with Server("runs", beside=server, env={"PROBE_DIR": server.probes}) as second:
        for requests in [("runs", YES)] * 2, [("state", edit)] * 2, [("runs", YES), ("state", edit)]:
            thread = server.thread()
            thread.wait("approvals", input=say("A"))
            seen = head(thread)
            statuses = together(
                *(
                    lambda request=request, replica=replica, thread=thread, seen=seen: (
                        post(thread, *request, seen, through=replica).status_code
                    )
                    for request in requests
                    for replica in (server, second)
                )
            )
            assert sorted(statuses) == [200, 409, 409, 409]
            for run in thread.runs():
                thread.join(run)
