"""A run that comes too late, or that its graph refuses, has no effect on what comes after it."""

from auth_support import ok
from guarded_support import User, guarded_project, run_of  # noqa: F401


def test_a_late_answer_does_not_stop_the_run_that_answers_a_later_question(server):
    ada = User(server, "ada")
    thread = ada.thread()

    def answering(interrupt_id, **options):
        return ada(
            f"POST {thread}/runs", {"assistant_id": "agent", "command": {"resume": {interrupt_id: "yes"}}, **options}
        )

    current = ok(answering("b" * 32, after_seconds=1e6))["run_id"]
    assert [answering("a" * 32, multitask_strategy=way).status_code for way in ("interrupt", "rollback")] == [409, 409]
    assert [(run["run_id"], run["status"]) for run in ok(ada(f"GET {thread}/runs"))] == [(current, "pending")]


def test_a_refused_runs_config_is_not_the_threads(server):
    ada = User(server, "ada")
    thread, aside = ada.thread("a note"), {"config": {"configurable": {"then_go": "aside"}}}

    def next_after_an_update():
        ok(ada(f"POST {thread}/state", {"values": {"notes": ["edited"]}, "as_node": "act"}))
        return ok(ada(f"GET {thread}/state"))["next"]

    assert "__error__" in ok(ada(f"POST {thread}/runs/wait", run_of(aside, refuse="value")))
    assert next_after_an_update() == []
    ok(ada(f"POST {thread}/runs/wait", run_of(aside)))
    assert next_after_an_update() == ["aside"]
