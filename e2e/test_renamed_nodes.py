"""A deploy renames the node at which a thread stands."""

import pytest

import strict_support
from harness import eventually
from strict_support import answer, everything, flag, history, questions, row

server, thread = strict_support.FIXTURES


def holding(thread):
    """Returns a run that has answered the first question and stays in the next node."""
    thread.wait("deployed", input={"topic": "hold"})
    run = thread.start("deployed", command={"resume": "yes"}, durability="sync")
    eventually(flag(thread, "held").exists, "the run to reach its node")
    return run


def test_a_failed_resume_keeps_the_question(server, thread):
    thread.wait("deployed", input={})
    before, click = everything(thread), {questions(thread)["first?0"]: "yes"}
    flag(thread, "v2").touch()
    for request in ({"command": {"resume": click}}, {"command": {"resume": "yes"}}, {}):
        assert thread.wait("deployed", **request)["__error__"]["error"] == "MissingNodeError"
        assert everything(thread) == before
    assert "__error__" in thread.wait("deployed", input={"count": "many"})
    assert everything(thread) == before
    (listed,) = server.client.threads.search(ids=[thread.id])
    assert listed["interrupts"] == before[0]["interrupts"] != {}
    flag(thread, "v2").unlink()
    assert thread.wait("deployed", command={"resume": click})["log"] == ["first:yes", "work"]


def test_verify_finds_the_lost_node(server, thread):
    thread.wait("deployed", input={})
    verify = lambda: server.http.post(f"{thread.path}/verify", json={"load": True}).json()["load"]  # noqa: E731
    assert verify()["ok"]
    flag(thread, "v2").touch()
    assert "waits at node 'first'" in verify()["error"]


def test_a_run_that_goes_on_from_a_cancel_leaves_its_error(thread):
    thread.cancel(holding(thread), wait=True)
    assert thread.status() == "idle"
    flag(thread, "v2").touch()
    error = thread.wait("deployed")["__error__"]
    assert (error["error"], row(thread)["status"], row(thread)["error"]) == ("MissingNodeError", "error", error)


def test_a_run_that_a_deploy_cuts_short_leaves_its_error(server, thread):
    run = holding(thread)
    server.stop()
    flag(thread, "v2").touch()
    server.start()
    error = thread.join(run)["__error__"]
    assert (error["error"], row(thread)["status"], row(thread)["error"]) == ("MissingNodeError", "error", error)
    assert (row(thread)["values"]["log"], row(thread)["interrupts"], thread.state()["next"]) == (
        ["first:yes"],
        {},
        ["work"],
    )


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("goto", ["second_v2", {"node": "second_v2", "input": {}}], ids=["name", "send"])
def test_a_goto_keeps_the_next_question(thread, goto, named, durability):
    thread.wait("deployed", input={})
    flag(thread, "v2").touch()
    result = thread.wait("deployed", command={"goto": goto}, durability=durability)
    for question in ("second?0", "second?1"):
        (asked,) = result["__interrupt__"]
        assert (asked["value"], thread.status(), thread.state()["next"]) == (question, "interrupted", ["second_v2"])
        assert [*row(thread)["interrupts"].values()] == [[asked]] == [history(thread)[0]["interrupts"]]
        resume = {asked["id"]: "yes"} if named else "yes"
        result = thread.wait("deployed", command={"resume": resume}, durability=durability)
    assert (result["log"], thread.status()) == (["second:yes:yes"], "idle")


def test_a_goto_may_bring_its_answer(thread):
    thread.wait("deployed", input={})
    old = questions(thread)["first?0"]
    flag(thread, "v2").touch()
    stale = thread.wait("deployed", command={"goto": "second_v2", "resume": {old: "yes"}})
    assert stale["__error__"]["error"] == "UnknownInterruptError"
    thread.wait("deployed", command={"goto": "second_v2", "resume": "yes"})
    assert [*questions(thread)] == ["second?1"]
    assert thread.wait("deployed", command={"resume": "sure"})["log"] == ["second:yes:sure"]


def test_a_gotos_node_can_be_lost_too(thread):
    thread.wait("deployed", input={})
    flag(thread, "v2").touch()
    thread.wait("deployed", command={"goto": "first_v2"})
    flag(thread, "v3").touch()
    assert "'first_v2'" in answer(thread, "deployed", {"first?0": "yes"})["__error__"]["message"]
    thread.wait("deployed", command={"goto": "first_v3"})
    assert answer(thread, "deployed", {"first?0": "yes"})["log"] == ["first:yes", "work"]


def test_a_goto_on_a_finished_thread_keeps_its_question(thread):
    thread.wait("parallel", input={})
    answer(thread, "parallel", {"left?0": "a", "right?0": "b"})
    thread.wait("parallel", command={"goto": "left"})
    assert thread.status() == "interrupted"
    assert answer(thread, "parallel", {"left?0": "c"})["log"] == ["left:a", "right:b", "left:c"]


def test_a_goto_on_a_new_thread_keeps_its_question(thread):
    thread.wait("parallel", command={"goto": "left"})
    assert thread.status() == "interrupted"
    assert answer(thread, "parallel", {"left?0": "c"})["log"] == ["left:c"]


@pytest.mark.parametrize("resume", [None, "yes"])
@pytest.mark.parametrize("goto", ["inner", "aside"])
def test_a_goto_never_skips_a_subgraphs_lost_question(server, thread, goto, resume):
    thread.wait("deployed_inside", input={})
    before = everything(thread)
    flag(thread, "v2").touch()
    result = thread.wait("deployed_inside", command={"goto": goto, "resume": resume})
    if server.language == "js" and resume is None:
        # The JavaScript library starts the subgraph again.
        assert ([*questions(thread)], thread.log()) == (["ask?0"], [])
    else:
        assert result["__error__"]["error"] == "MissingNodeError"
        assert "goto" not in result["__error__"]["message"]
        flag(thread, "v2").unlink()
        assert everything(thread) == before
        flag(thread, "v2").touch()
        thread.wait("deployed_inside", input={})
    assert answer(thread, "deployed_inside", {"ask?0": "ok"})["log"] == ["ask:ok", "pay"]


@pytest.mark.parametrize("resume", [None, "yes"])
def test_a_subgraph_that_a_goto_led_to_can_lose_its_node(thread, resume):
    thread.wait("deployed_inside", input={})
    answer(thread, "deployed_inside", {"ask?0": "yes"})
    thread.wait("deployed_inside", command={"goto": "inner"})
    flag(thread, "v2").touch()
    request = {"command": {"resume": resume}} if resume else {}
    assert thread.wait("deployed_inside", **request)["__error__"]["error"] == "MissingNodeError"
    assert (thread.status(), thread.log()) == ("interrupted", ["ask:yes", "pay"])
