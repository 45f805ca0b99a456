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
