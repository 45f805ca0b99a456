"""What a graph's schema or reducers refuse leaves the thread as it was, and no value makes a thread unusable."""

import pytest

import strict_support
from strict_support import DURABILITIES, answer, everything, flag, history, questions, row

server, thread = strict_support.FIXTURES

BAD = {"schema": {"count": "many"}, "reducer": {"notes": 5}}


def refused(thread, graph, **request):
    before = everything(thread)
    run = thread.start(graph, **request)
    error = thread.join(run)["__error__"]
    assert (thread.status(run), everything(thread)) == ("error", before)
    return error


def update(thread, **request):
    return thread.server.http.post(f"{thread.path}/state", json=request)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("graph", ["counter", "routed"])
def test_a_refused_input_leaves_an_idle_thread_as_it_was(thread, graph, durability):
    thread.wait(graph, input={"count": 1, "notes": ["a"]}, durability=durability)
    for bad in BAD.values():
        refused(thread, graph, input=bad, durability=durability)
        refused(thread, graph, command={"update": bad}, durability=durability)
    assert thread.wait(graph, input={"topic": "b"})["count"] == 3


def test_the_error_names_the_field(thread):
    assert "count" in thread.wait("counter", input=BAD["schema"])["__error__"]["message"]
    assert (thread.status(), history(thread), thread.state()["values"]) == ("idle", [], {})


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("graph", ["approval", "nested"])
def test_a_question_survives_what_is_refused(thread, graph, durability):
    thread.wait(graph, input={"notes": ["a"]}, durability=durability)
    named = {questions(thread)["ask?0"]: "no"}
    for bad in BAD.values():
        refused(thread, graph, input=bad, durability=durability)
        for resume in (named, "no"):
            refused(thread, graph, command={"resume": resume, "update": bad}, durability=durability)
    refused(thread, graph, command={"goto": "nowhere"})
    answer(thread, graph, {"ask?0": "yes"})
    assert answer(thread, graph, {"ask?1": "sure"})["log"] == ["ask:yes:sure", "pay"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_refused_fork_does_not_become_the_head(thread, durability):
    thread.wait("counter", input={"count": 1, "notes": ["a"]})
    old = history(thread)[1]["checkpoint"]["checkpoint_id"]
    for bad in BAD.values():
        refused(thread, "counter", input=bad, checkpoint_id=old, durability=durability)
        refused(thread, "counter", command={"update": bad}, checkpoint_id=old, durability=durability)


@pytest.mark.parametrize("graph", ["counter", "approval"])
def test_a_state_update_of_the_wrong_type_is_refused(thread, graph):
    thread.wait(graph, input={"count": 1, "notes": ["a"]})
    before = everything(thread)
    for bad in BAD.values():
        assert update(thread, values=bad).status_code == 422
        assert everything(thread) == before


def test_an_update_of_a_subgraph_is_checked_too(thread):
    thread.wait("nested", input={"count": 1})
    before, inner = everything(thread), thread.state()["tasks"][0]["checkpoint"]
    for node in ("ask", "pay"):
        assert update(thread, values=BAD["schema"], checkpoint=inner, as_node=node).status_code == 422
        assert everything(thread) == before
    assert update(thread, values={"count": 7}, checkpoint=inner, as_node="ask").status_code == 200


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize(("graph", "topic"), [("counter", "raise"), ("nested_counter", "raise"), ("routed", "lost")])
def test_the_failure_of_a_node_or_a_router_is_no_refusal(thread, graph, topic, durability):
    thread.wait(graph, input={"count": 1}, durability=durability)
    before = len(history(thread))
    error = thread.wait(graph, input={"topic": topic}, durability=durability)["__error__"]
    assert (row(thread)["status"], row(thread)["error"]) == ("error", error)
    assert len(history(thread)) > before


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("resumes", [False, True], ids=["input", "resume"])
def test_a_timeout_in_the_first_step_is_no_refusal(thread, resumes, durability):
    thread.wait("hurried", input={"topic": "ask" if resumes else ""})
    flag(thread, "slow").touch()
    change = {"notes": ["kept"]}
    request = {"command": {"resume": "yes", "update": change}} if resumes else {"input": change}
    error = thread.wait("hurried", durability=durability, **request)["__error__"]
    assert (row(thread)["status"], row(thread)["error"]) == ("error", error)
    assert thread.state()["values"]["notes"] == ["kept"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("way_back", ["input", "update", "command"])
def test_a_nodes_output_of_the_wrong_type_leaves_a_thread_that_can_be_mended(thread, way_back, durability):
    """In Python this stores what earlier releases stored for a refused input: a head that the schema refuses."""
    assert "__error__" in thread.wait("counter", input={"topic": "spoil"}, durability=durability)
    assert (row(thread)["status"], row(thread)["values"]["topic"]) == ("error", "spoil")
    assert history(thread)[0]["values"] == thread.state()["values"]
    mended = {"count": 5, "topic": ""}
    if way_back == "update":
        assert update(thread, values=mended, as_node="add").status_code == 200
    request = {"input": {"input": mended}, "update": {}, "command": {"command": {"update": mended}}}[way_back]
    assert thread.wait("counter", **request)["log"] == ["done"]
    assert (thread.status(), len(history(thread)) > 1) == ("idle", True)


@pytest.mark.parametrize("server", ["python"], indirect=True)
def test_a_subgraph_that_holds_a_wrong_type_can_be_read(thread):
    """The JavaScript library refuses the output before it is stored."""
    assert "__error__" in thread.wait("nested_counter", input={"topic": "spoil"})
    (task,) = everything(thread)[1]["tasks"]
    assert task["state"]["values"]["topic"] == "spoil"
    assert thread.server.client.threads.get_history(thread.id, checkpoint=task["checkpoint"])
    assert thread.wait("nested_counter", input={"topic": ""})["count"] == 1


def test_a_subgraph_with_its_own_memory_takes_new_input_after_a_wrong_type(thread):
    assert "__error__" in thread.wait("remembering", input={"topic": "spoil"})
    assert thread.wait("remembering", input={"topic": "", "count": 1})["count"] == 2


def test_an_input_is_refused_on_a_retry_too(server, thread):
    """The first attempt stores the input and dies before the graph applies it."""
    thread.wait("approval", input={"notes": ["a"]})
    before = everything(thread)
    flag(thread, "crash").touch()
    run = thread.start("approval", input={"notes": {"crash": str(flag(thread, "crash"))}}, durability="sync")
    assert "__error__" in thread.join(run)
    assert (server.sql("SELECT attempt FROM runs WHERE run_id = %s", run), everything(thread)) == ([(2,)], before)
