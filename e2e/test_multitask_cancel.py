"""Ending runs early: multitask strategies, cancel, disconnects and deletion."""

import pytest

from harness import eventually
from probed import DONE, HOLD, new_thread, say, shared_server  # noqa: F401


def test_interrupt_keeps_the_finished_steps(thread):
    earlier = [thread.hold(), thread.start(input=say("queued"))]
    assert thread.wait(input=say("B"), multitask_strategy="interrupt")["log"] == ["held", "first", "B", *DONE]
    assert [thread.status(run) for run in earlier] == ["interrupted"] * 2


@pytest.mark.parametrize("graph", ["job", "delta_job"])
def test_rollback_removes_earlier_runs_and_their_input(thread, graph):
    thread.wait(graph, input=say("A"))
    held = thread.hold(graph=graph)
    thread.start(graph, input=say("queued"))
    assert thread.wait(graph, input=say("B"), multitask_strategy="rollback")["log"] == ["A", *DONE, "B", *DONE]
    assert len(thread.runs()) == 2
    assert thread.records(held) == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_cancel_keeps_finished_steps_and_sent_events(server, thread, durability):
    run = thread.hold(stream_mode=["custom"], stream_resumable=True, durability=durability)

    def replay():
        return server.client.runs.join_stream(thread.id, run, last_event_id="-1")

    next(part for part in replay() if part.event == "custom")
    thread.cancel(run, wait=True)
    assert (thread.status(run), thread.status()) == ("interrupted", "idle")
    assert thread.log() == ["held", "first"]
    assert [part.data for part in replay() if part.event == "custom"] == ["half an answer"]
    thread.open()
    assert thread.wait()["log"] == ["held", *DONE]


def test_cancel_with_rollback_restores_the_thread(server, thread):
    before = thread.wait(input=say("A"))
    run = thread.hold()
    thread.cancel(run, wait=True, action="rollback")
    assert server.http.get(f"{thread.path}/runs/{run}").status_code == 404
    assert server.client.threads.get(thread.id)["values"] == thread.state()["values"] == before
    assert thread.status() == "idle"


def test_rollback_of_the_first_run_leaves_an_empty_thread(server, thread):
    thread.cancel(thread.hold(), wait=True, action="rollback")
    assert server.client.threads.get_history(thread.id) == []
    assert not server.client.threads.get(thread.id)["values"]


@pytest.mark.parametrize("graph", ["approvals", "approvals_nested", "delta"])
def test_a_rolled_back_yes_no_longer_stands(thread, graph):
    thread.wait(graph, input={"topic": ""})
    run = thread.start(graph, command={"resume": "yes"}, config={"configurable": {"hold_at": "pay"}})
    thread.reach("pay")
    thread.cancel(run, wait=True, action="rollback")
    assert thread.status() == "interrupted"
    assert [item["value"] for item in thread.wait(graph)["__interrupt__"]] == ["first?0"]
    thread.wait(graph, command={"resume": "no"})
    assert thread.wait(graph, command={"resume": "fine"})["log"][:3] == ["first:no", "pay", "second:fine"]


def test_bulk_cancel(server):
    (one, running), (other, also_running) = server.holding(), server.holding()
    named, queued = one.start(input=say("A")), other.start(input=say("A"))
    server.client.runs.cancel_many(thread_id=one.id, run_ids=[named])
    assert (one.status(named), other.status(queued)) == ("interrupted", "pending")
    server.client.runs.cancel_many(status="pending")
    assert (other.status(queued), one.status(running)) == ("interrupted", "running")
    server.client.runs.cancel_many(status="all")
    eventually(lambda: one.status(running) == other.status(also_running) == "interrupted")
    assert server.http.post("/runs/cancel", json={}).status_code == 422


@pytest.mark.parametrize("route", ["stream", "wait"])
def test_on_disconnect(server, route):
    def leave(choice):
        thread = server.thread()
        with server.http.stream("POST", f"{thread.path}/runs/{route}", json=HOLD | {"on_disconnect": choice}):
            return thread, thread.reach("work")["run"]

    (continuing, continued), (cancelling, cancelled) = leave("continue"), leave("cancel")
    cancelling.join(cancelled)
    continuing.open()
    continuing.join(continued)
    assert (cancelling.status(cancelled), continuing.status(continued)) == ("interrupted", "success")


@pytest.mark.parametrize("route", ["stream", "join"])
def test_cancel_on_disconnect(server, thread, route):
    run = thread.hold()
    with server.http.stream("GET", f"{thread.path}/runs/{run}/{route}?cancel_on_disconnect=true"):
        pass
    thread.join(run)
    assert thread.status(run) == "interrupted"


def test_delete_run(server, thread):
    first, second = thread.start(input=say("A")), thread.hold()
    assert server.http.delete(f"{thread.path}/runs/{second}").status_code == 409
    thread.open()
    thread.join(second)
    server.client.runs.delete(thread.id, second)
    assert (thread.runs(), thread.records(second)) == ([first], [])
    assert thread.log() == server.client.threads.get(thread.id)["values"]["log"] == ["A", *DONE]


@pytest.mark.parametrize("graph", ["job", "delta_job"])
def test_deleting_an_earlier_run_leaves_the_state_whole(server, thread, graph):
    runs = [thread.start(graph, input=say(word)) for word in "ABC"]
    log = thread.join(runs[-1])["log"]
    for run in runs[1], runs[0]:
        server.client.runs.delete(thread.id, run)
        assert thread.log() == log
    assert {state["metadata"]["run_id"] for state in server.client.threads.get_history(thread.id)} == {runs[2]}
    assert thread.wait(graph, input=say("D"))["log"] == [*log, "D", *DONE]


def test_deleting_a_thread_ends_its_run(server, thread):
    run = thread.hold()
    with server.http.stream("GET", f"{thread.path}/runs/{run}/join") as joined:
        server.client.threads.delete(thread.id)
        assert b"RunGone" in joined.read()
    assert thread.leaves_nothing()
    server.client.threads.create(thread_id=thread.id)
    thread.open()
    assert thread.wait(input=say("A"))["log"] == ["A", *DONE]


def test_a_mistyped_breakpoint_is_logged(server, thread):
    thread.open()
    assert thread.wait(input=say("A"), interrupt_before=["wrok"])["log"] == ["A", *DONE]
    eventually(lambda: "interrupt_before: the graph has no node 'wrok'" in server.log, "the warning")
