"""Doing things once: double clicks and task keys."""

import pytest

from probed import new_thread, shared_server, together  # noqa: F401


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


def test_a_late_second_click_that_names_its_interrupt_approves_nothing(thread):
    (pending,) = thread.wait("approvals", input={"topic": ""})["__interrupt__"]
    first, late = (thread.wait("approvals", command={"resume": {pending["id"]: "yes"}}) for _ in range(2))
    assert [item["value"] for item in first["__interrupt__"]] == ["second?0"]
    assert late["__error__"]["error"] == "UnknownInterruptError"
    assert thread.state()["interrupts"] == first["__interrupt__"]
    assert thread.events() == ["first:yes", "pay"]


@pytest.mark.parametrize(
    "graph", ["loop", "loop_nested", "fan", "fan_nested", "calls", "tasks", "tasks_nested", "memory"]
)
def test_task_keys_differ_between_tasks_and_runs(thread, graph):
    for _ in range(2):
        assert "__error__" not in thread.wait(graph, input={} if "fan" in graph else {"topic": ""})
    keys = [entry["key"] for entry in thread.trace()]
    assert len(set(keys)) == len(keys) >= 4
