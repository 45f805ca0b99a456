"""Doing things once: double clicks, Idempotency-Key and task keys."""

import uuid

import pytest

from probed import DONE, HOLD, QUICK, Thread, new_thread, say, shared_server, together  # noqa: F401


def sender(server, path, body):
    """Returns a function that sends a request with the same key each time."""
    key = {"Idempotency-Key": str(uuid.uuid4())}
    return lambda body=body: server.http.post(path, json=body, headers=key)


@pytest.mark.parametrize("strategy", ["enqueue", "interrupt", "rollback"])
def test_a_double_click_approves_once(thread, strategy):
    thread.wait("approvals", input={"topic": ""})
    click = {"command": {"resume": "yes"}, "config": {"configurable": {"hold_at": "pay"}}}
    (run,) = set(together(4, lambda: thread.start("approvals", multitask_strategy=strategy, **click)))
    thread.open()
    assert [item["value"] for item in thread.join(run)["__interrupt__"]] == ["second?0"]
    assert thread.events() == ["first:yes", "pay"]
    assert thread.wait("approvals", **click)["log"] == ["first:yes", "pay", "second:yes"]


@pytest.mark.parametrize("graph", ["approvals", "approvals_nested", "twice", "twice_nested"])
def test_an_answer_that_was_used_answers_nothing_else(thread, graph):
    (first,) = thread.wait(graph, input={"topic": ""})["__interrupt__"]
    second = thread.wait(graph, command={"resume": "yes"})["__interrupt__"]
    assert thread.wait(graph)["__interrupt__"] == second
    late = thread.wait(graph, command={"resume": {first["id"]: "late"}})
    assert (late["__error__"]["error"], thread.state()["interrupts"]) == ("UnknownInterruptError", second)
    log = " ".join(thread.wait(graph, command={"resume": {second[0]["id"]: "no"}})["log"])
    assert (log.count("yes"), log.count("no"), log.count("late")) == (1, 1, 0)


def test_a_second_approver_cannot_answer_a_question_that_nobody_has_seen(server, thread):
    thread.wait("approvals", input={"topic": ""})
    run = thread.start("approvals", command={"resume": "yes"}, config={"configurable": {"hold_at": "pay"}})
    refused = server.http.post(f"{thread.path}/runs", json={"assistant_id": "approvals", "command": {"resume": "ok"}})
    assert (refused.status_code, run in refused.json()["detail"]) == (409, True)
    thread.open()
    assert [item["value"] for item in thread.join(run)["__interrupt__"]] == ["second?0"]


def test_a_repeat_of_a_stateless_run_that_was_replaced_is_answered(server):
    request = {"json": QUICK | {"after_seconds": 1000}, "headers": {"Idempotency-Key": str(uuid.uuid4())}}
    run = server.http.post("/runs", **request).json()
    Thread(server, run["thread_id"]).wait(input=say("B"), multitask_strategy="interrupt")
    assert run["run_id"] in server.http.post("/runs/wait", **request).headers["Content-Location"]


def test_a_late_second_click_that_names_its_interrupt_approves_nothing(thread):
    (pending,) = thread.wait("approvals", input={"topic": ""})["__interrupt__"]
    first, late = (thread.wait("approvals", command={"resume": {pending["id"]: "yes"}}) for _ in range(2))
    assert [item["value"] for item in first["__interrupt__"]] == ["second?0"]
    assert late["__error__"]["error"] == "UnknownInterruptError"
    assert thread.state()["interrupts"] == first["__interrupt__"]
    assert thread.events() == ["first:yes", "pay"]


@pytest.mark.parametrize("stateless", [False, True])
@pytest.mark.parametrize("route", ["", "/wait", "/stream"])
def test_a_repeated_request_gives_the_first_run(server, thread, route, stateless):
    send = sender(server, ("" if stateless else thread.path) + "/runs" + route, QUICK)
    responses = [*together(8, send), send()]
    assert {response.status_code for response in responses} == {200}
    (location,) = {response.headers["Content-Location"] for response in responses}
    run = location.rpartition("/")[2]
    for response in responses:
        assert (run if route == "" else '["A","first","work"]') in response.text
    if stateless:
        thread = Thread(server, server.sql("SELECT thread_id::text FROM idempotency_keys WHERE run_id = %s", run)[0][0])
        assert thread.leaves_nothing()
        assert send().headers["Content-Location"] == location
    else:
        thread.join(run)
        assert thread.runs() == [run]
    assert thread.events() == DONE

    changed = send(QUICK | {"input": say("B")})
    assert changed.status_code == 422
    assert "Idempotency-Key" in changed.text


def test_a_repeated_stream_that_joins_late_gets_the_final_values(server, thread):
    request = {"json": HOLD, "headers": {"Idempotency-Key": str(uuid.uuid4())}}
    server.http.post(f"{thread.path}/runs", **request)
    thread.reach("work")
    with server.http.stream("POST", f"{thread.path}/runs/stream", **request) as repeat:
        thread.cancel(*thread.runs())
        assert b'["held","first"]' in repeat.read()


def test_a_repeated_batch_gives_the_first_runs(server):
    send = sender(server, "/runs/batch", [QUICK, QUICK])
    (runs,) = {tuple(run["run_id"] for run in response.json()) for response in [*together(4, send), send()]}
    assert len(set(runs)) == 2
    assert send([QUICK]).status_code == 422


def test_a_repeated_request_gives_the_first_thread(server):
    send = sender(server, "/threads", {"metadata": {"made": "once"}})
    assert len({response.json()["thread_id"] for response in together(5, send)}) == 1
    assert server.client.threads.count(metadata={"made": "once"}) == 1
    assert send({}).status_code == 422


def test_a_refused_request_does_not_use_up_its_key(server, thread):
    held = thread.hold()
    send = sender(server, f"{thread.path}/runs/wait", QUICK | {"multitask_strategy": "reject"})
    assert send().status_code == 409
    thread.cancel(held, wait=True)
    assert send().json()["log"][-3:] == ["A", *DONE]


def test_a_repeat_does_not_revive_a_cancelled_stateless_run(server):
    send = sender(server, "/runs", QUICK | {"after_seconds": 3600})
    run = send().json()
    Thread(server, run["thread_id"]).cancel(run["run_id"])
    repeat = send().json()
    assert (repeat["run_id"], repeat["status"]) == (run["run_id"], "interrupted")


@pytest.mark.parametrize(
    "graph", ["loop", "loop_nested", "fan", "fan_nested", "calls", "tasks", "tasks_nested", "memory"]
)
def test_task_keys_differ_between_tasks_and_runs(thread, graph):
    for _ in range(2):
        assert "__error__" not in thread.wait(graph, input={} if "fan" in graph else {"topic": ""})
    keys = [entry["key"] for entry in thread.trace()]
    assert len(set(keys)) == len(keys) >= 4
