"""An answer that names its interrupt reaches that question, or its run fails and changes nothing."""

import json
import uuid

import pytest

import strict_support
from strict_support import answer, everything, flag, history, questions

server, thread = strict_support.FIXTURES

NEVER_ASKED = "a" * 32


def refused(thread, graph, resume, update=None, **request):
    before = everything(thread)
    run = thread.start(graph, command={"resume": resume, "update": update}, **request)
    error = thread.join(run).get("__error__", {})
    assert (thread.status(run), error.get("error"), error.get("reason")) == (
        "error",
        "UnknownInterruptError",
        "not_pending",
    )
    assert everything(thread) == before
    return error


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("graph", ["approval", "nested"])
def test_a_second_click_fails(thread, graph, durability):
    thread.wait(graph, input={}, durability=durability)
    for question in ("ask?0", "ask?1"):
        # useStream sends the checkpoint that it shows.
        click, shown = {questions(thread)[question]: "yes"}, thread.state()["checkpoint"]["checkpoint_id"]
        assert "__error__" not in thread.wait(
            graph, command={"resume": click}, checkpoint_id=shown, durability=durability
        )
        error = refused(thread, graph, click, update={"log": ["again"]})
        assert (error["interrupt_ids"], error["pending_ids"]) == ([*click], [*questions(thread).values()])
        refused(thread, graph, click, checkpoint_id=shown)
    assert (thread.status(), thread.log()) == ("idle", ["ask:yes:yes", "pay"])


def test_a_partly_stale_map_applies_none_of_its_answers(thread):
    thread.wait("parallel", input={})
    left, right = (questions(thread)[asked] for asked in ("left?0", "right?0"))
    answer(thread, "parallel", {"left?0": "yes"})
    error = refused(thread, "parallel", {left: "no", right: "no"})
    assert (error["interrupt_ids"], error["pending_ids"]) == ([left], [right])
    assert answer(thread, "parallel", {"right?0": "ok"})["log"] == ["left:yes", "right:ok"]


MISCOPIED = {
    "upper case": lambda name: {name.upper(): "no"},
    "dashes": lambda name: {str(uuid.UUID(name)): "no"},
    "cut short": lambda name: {name[:8]: "no"},
    "without its start": lambda name: {name[1:]: "no"},
    "a line break": lambda name: {name + "\n": "no"},
    "beside another key": lambda name: {name: "no", "comment": "too much"},
    "undefined": lambda _: {"undefined": "no"},
    "null": lambda _: {"null": "no"},
}


def test_a_miscopied_id_is_not_taken_for_an_answer(thread):
    thread.wait("approval", input={})
    name = questions(thread)["ask?0"]
    for mistake, resume in MISCOPIED.items():
        error = refused(thread, "approval", resume(name))
        assert (error["interrupt_ids"], error["pending_ids"]) == ([[*resume(name)][-1]], [name]), mistake


def test_a_miscopied_id_that_is_stale_does_not_answer_the_next_question(thread):
    thread.wait("approval", input={})
    old = questions(thread)["ask?0"]
    answer(thread, "approval", {"ask?0": "yes"})
    for mistake in ("upper case", "a line break", "beside another key"):
        refused(thread, "approval", MISCOPIED[mistake](old))


def test_a_map_that_names_no_interrupt_is_an_answer(thread):
    thread.wait("approval", input={})
    for keys in ([str(uuid.uuid4()), "a", "", "-"], ["approved"]):
        assert "__error__" not in thread.wait("approval", command={"resume": dict.fromkeys(keys, True)})
    assert (thread.status(), thread.log()[-1]) == ("idle", "pay")


def test_followers_hear_only_of_answers_that_were_taken(server, thread):
    thread.wait("parallel", input={})
    click = {questions(thread)["left?0"]: "yes"}
    commands = [
        {"resume": click | {NEVER_ASKED: "no"}},
        {"resume": click, "update": {"count": "many"}},
        {"resume": click},
    ]
    heard = []
    with server.http.stream("GET", f"{thread.path}/stream", params={"stream_modes": "lifecycle"}) as stream:
        runs = [thread.start("parallel", command=command) for command in commands]
        for line in stream.iter_lines():
            heard += [json.loads(line.removeprefix("data:"))] if '"answered"' in line else []
            if "run_done" in line and runs[-1] in line:
                break
    assert heard == [{"run_id": runs[-1], "answered": [*click]}]


def test_an_answer_fails_where_nothing_asks(server, thread):
    stateless = {"assistant_id": "approval", "command": {"resume": {NEVER_ASKED: "yes"}}}
    assert server.http.post("/runs/wait", json=stateless).json()["__error__"]["error"] == "UnknownInterruptError"
    refused(thread, "counter", {NEVER_ASKED: "yes"})
    thread.wait("counter", input={})
    refused(thread, "counter", {NEVER_ASKED: "yes"})
    thread.wait("counter", input={}, interrupt_before=["done"])
    refused(thread, "counter", {NEVER_ASKED: "yes"})


def test_a_question_on_another_branch_can_be_answered_there(thread):
    thread.wait("parallel", input={})
    branch, ids = thread.state()["checkpoint"]["checkpoint_id"], questions(thread)
    thread.wait("parallel", input={}, checkpoint_id=history(thread)[-1]["checkpoint"]["checkpoint_id"])
    answers = dict.fromkeys(ids.values(), "yes")
    refused(thread, "parallel", answers)
    refused(thread, "parallel", {NEVER_ASKED: "yes"}, checkpoint_id=branch)
    assert thread.wait("parallel", command={"resume": answers}, checkpoint_id=branch)["log"] == [
        "left:yes",
        "right:yes",
    ]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("graph", ["approval", "nested"])
def test_an_answer_that_its_node_failed_on_can_be_replaced(thread, graph, named):
    thread.wait(graph, input={})
    for question, given in (("ask?0", "yes"), ("ask?1", "sure")):
        asked = questions(thread)
        assert answer(thread, graph, {question: "raise"})["__error__"]["message"] == "no such answer"
        shown = thread.server.client.threads.get(thread.id)["interrupts"]
        assert [item["id"] for items in shown.values() for item in items] == [asked[question]]
        assert "__error__" not in thread.wait(graph, command={"resume": {asked[question]: given} if named else given})
    assert thread.log() == ["ask:yes:sure", "pay"]


@pytest.mark.parametrize("graph", ["approval", "nested", "hidden"])
def test_a_question_is_not_pending_because_a_later_node_failed(thread, graph):
    thread.wait(graph, input={})
    answer(thread, graph, {"ask?0": "yes"})
    last = questions(thread)["ask?1"]
    flag(thread, "broke").touch()
    assert thread.wait(graph, command={"resume": {last: "yes"}})["__error__"]["message"] == "no money"
    flag(thread, "broke").unlink()
    refused(thread, graph, {last: "no"})
    assert thread.wait(graph)["log"] == ["ask:yes:yes", "pay"]


def test_an_update_of_a_subgraph_ends_its_question(server, thread):
    thread.wait("nested", input={})
    old = questions(thread)["ask?0"]
    server.client.threads.update_state(
        thread.id, {"log": ["set"]}, as_node="ask", checkpoint=thread.state()["tasks"][0]["checkpoint"]
    )
    refused(thread, "nested", {old: "no"})
    assert thread.wait("nested")["log"] == ["set", "pay"]


def test_a_stale_answer_fails_on_a_retry_too(server, thread):
    thread.wait("approval", input={})
    click = {questions(thread)["ask?0"]: "yes"}
    thread.wait("approval", command={"resume": click})
    run = thread.start("approval", command={"resume": click}, after_seconds=3600)
    # This is how a crash before the first write leaves a run.
    server.sql("UPDATE runs SET attempt = 1, failures = 1, due_at = now() WHERE run_id = %s", run)
    assert thread.join(run)["__error__"]["error"] == "UnknownInterruptError"
    assert [*questions(thread)] == ["ask?1"]


def test_a_bare_answer_reaches_one_question(thread):
    thread.wait("confirming", input={})
    thread.wait("confirming", command={"resume": "yes", "update": {"log": ["note"]}})
    assert [*questions(thread)] == ["outer?0"]
    assert thread.wait("confirming", command={"resume": "no"})["log"] == ["note", "ask:yes", "no"]


def test_a_bare_answer_to_several_questions_is_refused(thread):
    thread.wait("parallel", input={})
    before = everything(thread)
    assert "interrupt" in thread.wait("parallel", command={"resume": "yes"})["__error__"]["message"]
    assert everything(thread) == before


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("named", [True, False], ids=["named", "bare"])
def test_each_update_on_one_paused_step_is_kept(thread, durability, named):
    thread.wait("survey", input={}, durability=durability)
    notes = []
    for number, note in enumerate(["one", "two", None, "three", "four"]):
        resume = {questions(thread)[f"ask?{number}"]: "yes"} if named else "yes"
        thread.wait("survey", command={"resume": resume, "update": note and {"log": [note]}}, durability=durability)
        notes += [note] if note else []
        if number < 4:
            thread.wait("survey", durability=durability)
            assert thread.log() == notes
    assert thread.log() == [*notes, "ask" + ":yes" * 5]
