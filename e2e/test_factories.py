"""What a factory is given, whatever its signature."""

import json
import shutil
import time

import pytest

from harness import PROJECTS, Server

SETTINGS = "RuntimeSettings(tone='warm')"
GIVEN = {
    "postponed": [SETTINGS],
    "type_checking": [SETTINGS, "config"],
    "unknown_context": ["{'tone': 'warm'}"],
    "optional": ["config", SETTINGS],
    "unannotated": ["{'tone': 'warm'}", "config"],
    "lone_default": ["config"],
    "other_default": ["small"],
    "config_with_runtime_in_its_type": ["config"],
    "partial": ["large", SETTINGS, "3"],
    "instance": [SETTINGS],
    "decorated": [SETTINGS],
    "ambient": ["warm", "None", "[]", "True"],
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    project = shutil.copytree(PROJECTS / "forms", tmp_path_factory.mktemp("factories") / "forms")
    graphs = {name: f"./signatures.py:{name}" for name in (*GIVEN, "request")}
    (project / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with Server(project) as server:
        yield server.client


@pytest.mark.parametrize("name", GIVEN)
def test_signature(client, name):
    assert client.runs.wait(None, name, input={}, context={"tone": "warm"}) == {"log": [GIVEN[name]]}


@pytest.mark.parametrize(
    ("name", "context"), [("postponed", "RuntimeSettings(tone='plain')"), ("unknown_context", "{}")]
)
def test_a_run_without_a_context(client, name, context):
    assert client.runs.wait(None, name, input={}) == {"log": [[context]]}


def test_a_graph_gets_the_facts_of_its_request_and_checkpoints_do_not(client):
    thread = client.threads.create()["thread_id"]
    headers = {"langsmith-trace": "parent", "baggage": "langsmith-project=shop", "x-request-id": "asked"}
    forged = {"configurable": {"__is_for_execution__": False, "langgraph_request_id": "forged"}}
    log = client.runs.wait(thread, "request", input={}, config=forged, headers=headers, after_seconds=0.01)["log"]
    assert log[0].pop("__request_start_time_ms__") == pytest.approx(time.time() * 1000, abs=600_000)
    assert log[0] == {
        "__is_for_execution__": True,
        "__after_seconds__": 0.01,
        "langgraph_request_id": "asked",
        "langsmith-trace": "parent",
        "langsmith-project": "shop",
        "baggage": "langsmith-project=shop",
    }
    assert not log[0].keys() & client.threads.get_state(thread)["metadata"].keys()

    plain = client.runs.wait(thread, "request", input={}, headers={"baggage": "user=ada"})["log"][-1]
    assert (plain["__after_seconds__"], plain["baggage"], plain["langsmith-trace"]) == (0, None, None)
