"""Runs from start to end: results, pauses, commands, errors and durability."""

import uuid

import pytest
from langgraph_sdk.errors import NotFoundError

from harness import eventually
from sdk_support import FIXTURES, checkpoint_id, history, new_thread, say, stored_records, texts

server, client, thread = FIXTURES
DURABILITIES = ["sync", "async", "exit"]


def test_a_background_run(client, thread, tmp_path):
    gate, announced = tmp_path / "gate", []
    run = client.runs.create(
        thread, "gated", input={"note": str(gate)}, metadata={"k": 1}, on_run_created=announced.append
    )
    assert announced == [{"run_id": run["run_id"], "thread_id": thread}]
    assert (run["status"], run["multitask_strategy"], run["metadata"]["k"]) == ("pending", "enqueue", 1)
    assert run["assistant_id"] == client.assistants.get("gated")["assistant_id"]
    assert run["kwargs"] == run["kwargs"] | {
        "input": {"note": str(gate)},
        "stream_mode": ["values"],
        "subgraphs": False,
    }
    assert uuid.UUID(run["run_id"]).version == 7
    eventually(gate.with_suffix(".reached").exists)
    assert [found["run_id"] for found in client.runs.list(thread, status="running")] == [run["run_id"]]
    gate.touch()
    for _ in ("while it runs", "when it is over"):
        assert client.runs.join(thread, run["run_id"])["log"] == ["a", "passed"]
    assert client.runs.get(thread, run["run_id"])["status"] == "success"
    assert client.threads.get(thread)["status"] == "idle"


def test_list(client, thread):
    for graph in ("steps", "fail", "ask"):
        client.runs.wait(thread, graph, input={}, raise_error=False)
    runs = client.runs.list(thread)
    assert [run["metadata"]["graph_id"] for run in runs] == ["ask", "fail", "steps"]
    assert client.runs.list(thread, limit=1, offset=2) == [client.runs.get(thread, runs[2]["run_id"])]
    assert client.runs.list(thread, status="error", select=["run_id"]) == [{"run_id": runs[1]["run_id"]}]
    with pytest.raises(NotFoundError):
        client.runs.get(new_thread(client), runs[0]["run_id"])


def test_a_missing_thread_is_made_only_if_asked(client):
    thread = str(uuid.uuid4())
    with pytest.raises(NotFoundError):
        client.runs.create(thread, "steps", input={})
    client.runs.wait(thread, "steps", input={}, if_not_exists="create")
    assert client.threads.get(thread)["metadata"]["graph_id"] == "steps"


def test_a_stateless_run_leaves_nothing(server, client):
    before = client.threads.count(), stored_records(server)
    assert client.runs.wait(None, "steps", input={}) == {"log": ["a", "b", "c"]}
    assert client.runs.wait(None, "ask", input={})["__interrupt__"][0]["value"] == "ok?"
    assert client.runs.wait(None, "fail", input={}, raise_error=False)["__error__"]["error"] == "ValueError"
    assert list(client.runs.stream(None, "steps", input={}))[-1].data == {"log": ["a", "b", "c"]}
    client.runs.create(None, "nested", input={})
    eventually(lambda: (client.threads.count(), stored_records(server)) == before)


def test_kept_stateless_runs_leave_ordinary_threads(client):
    run = client.runs.create(None, "ask", input={}, on_completion="keep")
    assert "__interrupt__" in client.runs.join(run["thread_id"], run["run_id"])
    assert client.runs.wait(run["thread_id"], "ask", command={"resume": "yes"}) == {"log": ["a", "yes", "b"]}
    bodies = [{"assistant_id": "steps", "input": {"log": [n]}, "on_completion": "keep"} for n in range(2)]
    runs = client.runs.create_batch(bodies)
    assert [client.runs.join(run["thread_id"], run["run_id"])["log"][0] for run in runs] == [0, 1]


@pytest.mark.parametrize("answer", ["yes", False, 0, "", [], {"approved": True}])
def test_a_pause_and_its_answer(client, thread, answer):
    paused = client.runs.wait(thread, "ask", input={})
    (interrupt,) = paused.pop("__interrupt__")
    assert (paused, interrupt["value"], len(interrupt["id"])) == ({"log": ["a"]}, "ok?", 32)
    state, row = client.threads.get_state(thread), client.threads.get(thread)
    assert (state["next"], state["interrupts"]) == (["ask"], [interrupt])
    assert (row["status"], row["interrupts"]) == ("interrupted", {state["tasks"][0]["id"]: [interrupt]})
    assert client.runs.list(thread)[0]["status"] == "success"

    assert client.runs.wait(thread, "ask", command={"resume": answer}) == {"log": ["a", answer, "b"]}
    row = client.threads.get(thread)
    assert (row["status"], row["interrupts"]) == ("idle", {})


@pytest.mark.parametrize("durability", DURABILITIES)
def test_parallel_pauses_are_answered_one_by_one(client, thread, durability):
    paused = client.runs.wait(thread, "ask_both", input={}, durability=durability)
    ids = {interrupt["value"]: interrupt["id"] for interrupt in paused["__interrupt__"]}
    assert set(ids) == {"left?", "right?"}
    half = client.runs.wait(thread, "ask_both", command={"resume": {ids["right?"]: "R"}}, durability=durability)
    assert [interrupt["value"] for interrupt in half["__interrupt__"]] == ["left?"]
    assert list(client.threads.get(thread)["interrupts"].values()) == [half["__interrupt__"]]
    done = client.runs.wait(thread, "ask_both", command={"resume": {ids["left?"]: "L"}}, durability=durability)
    assert done == {"log": ["L", "R"]}


@pytest.mark.parametrize(
    ("breakpoint", "log", "upcoming"),
    [
        ({"interrupt_before": ["b"]}, ["a"], "b"),
        ({"interrupt_after": ["b"]}, ["a", "b"], "c"),
        ({"interrupt_after": "*"}, ["a"], "b"),
    ],
)
def test_breakpoints(client, thread, breakpoint, log, upcoming):
    assert client.runs.wait(thread, "steps", input={}, **breakpoint) == {"log": log}
    assert (client.threads.get_state(thread)["next"], client.threads.get(thread)["status"]) == (
        [upcoming],
        "interrupted",
    )
    assert client.runs.wait(thread, "steps") == {"log": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("command", "gained"),
    [
        ({"update": {"log": ["u"]}}, ["u"]),
        ({"update": [["log", ["u"]], ["log", ["v"]]]}, ["u", "v"]),
        ({"goto": "c"}, ["c"]),
        ({"goto": {"node": "c", "input": {}}}, ["c"]),
        ({"goto": ["b"], "update": {"log": ["u"]}}, ["u", "b", "c"]),
    ],
)
def test_commands(client, thread, command, gained):
    client.runs.wait(thread, "steps", input={})
    assert client.runs.wait(thread, "steps", command=command) == {"log": ["a", "b", "c", *gained]}
    assert client.threads.get_state(thread)["values"] == {"log": ["a", "b", "c", *gained]}


def test_an_answer_with_an_update(client, thread):
    client.runs.wait(thread, "ask", input={})
    command = {"resume": "yes", "update": {"log": ["u"]}}
    assert client.runs.wait(thread, "ask", command=command) == {"log": ["a", "u", "yes", "b"]}


@pytest.mark.parametrize("form", ["checkpoint", "checkpoint_id", "config"])
def test_running_from_an_old_checkpoint(client, thread, form):
    client.runs.wait(thread, "steps", input={})
    end, _, after_a, *_ = history(client, thread)
    at = {"checkpoint_id": checkpoint_id(after_a)}
    start = {form: {"checkpoint": at, "checkpoint_id": at["checkpoint_id"], "config": {"configurable": at}}[form]}
    assert client.runs.wait(thread, "steps", **start) == end["values"]
    assert checkpoint_id(client.threads.get_state(thread)) != checkpoint_id(end)
    assert client.runs.wait(thread, "steps", input={"log": ["x"]}, **start) == {"log": list("axabc")}
    assert client.runs.wait(thread, "steps", input={}) == {"log": list("axabcabc")}


def test_an_old_question_can_be_answered_differently(client, thread):
    client.runs.wait(thread, "ask", input={})
    asked = client.threads.get_state(thread)["checkpoint"]
    client.runs.wait(thread, "ask", command={"resume": "yes"})
    assert "__interrupt__" in client.runs.wait(thread, "ask", checkpoint=asked)
    assert client.runs.wait(thread, "ask", command={"resume": "no"}) == {"log": ["a", "no", "b"]}


@pytest.mark.parametrize("durability", DURABILITIES)
def test_an_error_is_reported_and_the_thread_goes_on(client, thread, durability):
    error = {"error": "ValueError", "message": "it broke"}
    with pytest.raises(Exception, match="ValueError: it broke"):
        client.runs.wait(thread, "fail", input={}, durability=durability)
    (run,) = client.runs.list(thread)
    assert (run["status"], client.runs.join(thread, run["run_id"])) == ("error", {"__error__": error})
    row = client.threads.get(thread)
    assert (row["status"], row["error"], row["values"]) == ("error", error, {"log": ["a"]})
    assert "it broke" in client.threads.get_state(thread)["tasks"][0]["error"]
    assert client.runs.wait(thread, "fail", command={"update": {"note": "mended"}})["log"] == ["a", "recovered"]
    row = client.threads.get(thread)
    assert (row["status"], row["error"]) == ("idle", None)


def test_the_recursion_limit_takes_effect(client):
    result = client.runs.wait(None, "steps", input={}, config={"recursion_limit": 2}, raise_error=False)
    assert result["__error__"]["error"] == "GraphRecursionError"


@pytest.mark.parametrize(("durability", "checkpoints"), [("sync", 5), ("async", 5), ("exit", 1)])
def test_durability_decides_what_is_stored(client, thread, durability, checkpoints):
    client.runs.wait(thread, "steps", input={}, durability=durability)
    states = history(client, thread)
    assert (len(states), states[0]["values"]) == (checkpoints, {"log": ["a", "b", "c"]})
    assert client.threads.get_state(thread) == states[0]


def test_the_servers_durability_is_only_a_default(serve):
    server = serve("flows", env={"CAIRN_DURABILITY": "exit"})
    for options, checkpoints in (({}, 1), ({"durability": "sync"}, 5), ({"checkpoint_during": True}, 5)):
        thread = new_thread(server.client)
        server.http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "steps", "input": {}, **options})
        assert len(history(server.client, thread)) == checkpoints, options


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_mutating_a_message_does_not_alter_earlier_checkpoints(client, thread, durability):
    client.runs.wait(thread, "mutating", input=say("original"), durability=durability)
    assert [texts(state["values"])[0] for state in history(client, thread)[:3]] == ["mutated", "original", "original"]
