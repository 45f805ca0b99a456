"""Details of the official servers' answers that `make compat` showed, and that users' code may rely on."""

import json

import pytest

from sdk_support import FIXTURES, checkpoint_id, history, new_thread

server, _, _ = FIXTURES
START = {"log": ["in"]}


@pytest.fixture(scope="module", params=["python", "js"])
def language(request):
    return request.param


def stream(server, graph, mode, **options):
    thread = new_thread(server.client)
    parts = server.client.runs.stream(thread, graph, input=START, stream_mode=mode, **options)
    return thread, [part.data for part in parts if part.event == mode]


def test_a_state_repeats_its_checkpoint_ids(server):
    thread, _ = stream(server, "shallow_ask", "values")
    outer = server.client.threads.get_state(thread, subgraphs=True)
    for state in (outer, outer["tasks"][0]["state"], *history(server.client, thread)):
        assert state["checkpoint_id"] == checkpoint_id(state)
        assert state["parent_checkpoint_id"] == (state["parent_checkpoint"] or {}).get("checkpoint_id")


def test_a_copys_checkpoints_name_the_copy(server):
    threads = server.client.threads
    original, _ = stream(server, "shallow_ask", "values")
    copy = threads.copy(original)["thread_id"]
    outer = threads.get_state(copy, subgraphs=True)
    inner = history(server.client, copy, checkpoint=outer["tasks"][0]["checkpoint"])
    states = [threads.get_state(copy), outer, outer["tasks"][0]["state"], *inner, *history(server.client, copy)]
    assert {state["metadata"]["thread_id"] for state in states} == {copy}
    resumed = server.client.runs.stream(copy, "shallow_ask", command={"resume": "yes"}, stream_mode="checkpoints")
    assert original not in json.dumps([states, [part.data for part in resumed]])
    assert server.http.post(f"/threads/{copy}/verify").json()["ok"] is True


def test_a_subgraphs_metadata_names_its_caller(server):
    thread, _ = stream(server, "shallow_ask", "values")
    outer = server.client.threads.get_state(thread, subgraphs=True)
    inner = outer["tasks"][0]["state"]
    namespace = inner["checkpoint"]["checkpoint_ns"]
    expected = {
        "checkpoint_ns": namespace,
        "checkpoint_map": {"": checkpoint_id(outer)},
        "langgraph_checkpoint_ns": namespace,
        "langgraph_node": "inner",
        "langgraph_path": ["__pregel_pull", "inner"],
        "langgraph_step": 2,
        "langgraph_triggers": ["branch:to:inner"],
    }
    assert {key: inner["metadata"].get(key) for key in expected} == expected
    assert not expected.keys() & outer["metadata"].keys()


def test_a_list_of_runs_tells_a_refused_resume(server):
    thread, _ = stream(server, "ask", "values")
    server.client.runs.wait(thread, "ask", command={"resume": {"0" * 32: "yes"}}, raise_error=False)
    listed = server.client.runs.list(thread, select=["refused_resume"])
    assert listed == [{"refused_resume": True}, {"refused_resume": False}]


def test_a_run_names_its_tracing_project(server):
    runs, thread = server.client.runs, new_thread(server.client)
    traced = runs.create(thread, "steps", input=START, after_seconds=600, langsmith_tracing={"project_name": "tea"})
    plain = runs.create(thread, "steps", input=START, after_seconds=600)
    assert (traced["langsmith_session_name"], plain["langsmith_session_name"]) == ("tea", None)


def test_info_says_that_the_server_is_self_hosted(server):
    assert server.client.http.get("/info")["host"]["kind"] == "self-hosted"


def test_a_failed_task_has_its_languages_form_of_error(server, language):
    thread, tasks = stream(server, "fail", "tasks")
    stored = server.client.threads.get_state(thread)["tasks"][0]["error"]
    if language == "js":
        assert json.loads(stored) == {"name": tasks[-1]["error"]["name"], "message": "it broke"}
    else:
        assert stored.endswith("Error('it broke')")


@pytest.mark.python_only
def test_a_python_graph_has_its_id_as_its_name(server):
    _, events = stream(server, "steps", "events")
    assert events[0]["name"] == "steps"


@pytest.mark.python_only
def test_a_python_graph_finds_an_empty_user_without_auth(server):
    values = server.client.runs.wait(None, "settings", input=START, context={"model": "big"})
    assert values["note"]["configurable"]["langgraph_auth_user_id"] == ""


@pytest.mark.python_only
def test_only_the_fields_of_a_python_state_default_to_null(server):
    schemas = server.client.assistants.get_schemas("steps")
    assert schemas["state_schema"]["properties"]["log"]["default"] is None
    assert "default" not in schemas["input_schema"]["properties"]["log"]
