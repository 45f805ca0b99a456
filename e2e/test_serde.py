"""checkpointer.serde decides which objects may be stored and built again."""

import json

import pytest

from harness import PROJECTS, Server
from sdk_support import history, new_thread

# The settings, and the type that each kind of object comes back as. None: it cannot be stored.
CASES = {
    "default": ({}, {"listed": "Listed", "unlisted": "Unlisted", "picklable": "Fraction"}),
    "list": (
        {"allowed_msgpack_modules": [["graphs", "Listed"]], "pickle_fallback": False},
        {"listed": "Listed", "unlisted": "dict", "picklable": None},
    ),
    "null": ({"allowed_msgpack_modules": None}, {"listed": "dict", "unlisted": "dict", "picklable": "Fraction"}),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    serde, revived = CASES[request.param]
    project = tmp_path_factory.mktemp("serde")
    graphs = {"keeper": f"{PROJECTS / 'serde' / 'graphs.py'}:keeper"}
    config = {"dependencies": ["."], "graphs": graphs, "checkpointer": {"serde": serde}}
    (project / "langgraph.json").write_text(json.dumps(config))
    with Server(project) as server:
        yield server.client, revived


@pytest.mark.parametrize("kind", ["listed", "unlisted", "picklable"])
def test_what_comes_back(case, kind):
    client, revived = case
    thread = new_thread(client)
    stored = client.runs.wait(thread, "keeper", input={"make": kind}, raise_error=False)
    if revived[kind] is None:
        assert "Fraction" in stored["__error__"]["message"]
        assert client.threads.get(thread)["status"] == "error"
    else:
        assert client.runs.wait(thread, "keeper", input={})["found"] == revived[kind]


@pytest.mark.parametrize("version", [1, 2])
def test_data_that_looks_like_a_constructor_call_stays_data(case, version):
    client, _ = case
    thread, data = new_thread(client), {"lc": version, "type": "constructor", "id": ["graphs", "Canary"], "kwargs": {}}
    client.runs.wait(thread, "keeper", input={"kept": data}, metadata={"about": data})
    client.threads.update_state(thread, {"kept": data})
    assert history(client, thread)[0]["values"]["kept"] == data
    assert client.runs.wait(thread, "keeper", input={}) == {"kept": data, "found": "dict", "built": 0}
