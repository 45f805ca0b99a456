"""An Auth object of the JavaScript SDK, and JavaScript graphs that work for its users."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import NotFoundError, PermissionDeniedError

from harness import PROJECTS, Server
from sdk_support import history, new_thread


@pytest.fixture(scope="module")
def server():
    with Server("typescript/langgraph.auth.json") as started:
        yield started


def bearer(name):
    return {"Authorization": f"Bearer {name}"}


def client_of(server, name):
    return get_sync_client(url=server.url, api_key=None, headers=bearer(name))


def evaluate(client, code, thread=None):
    return client.runs.wait(thread, "script", input={"code": code}).get("result")


def test_refusals(server):
    refused = server.http.post("/threads", json={})
    assert (refused.status_code, refused.json()["detail"]) == (401, "who are you?")
    assert refused.headers["WWW-Authenticate"] == "Bearer"
    broken = server.http.post("/threads", json={}, headers=bearer("broken"))
    assert (broken.status_code, "hush" in broken.text) == (500, False)
    for metadata, status in (({"forbidden": True}, 403), ({}, 200)):
        assert server.http.post("/threads", json={"metadata": metadata}, headers=bearer("reader")).status_code == status


def test_filters_and_the_most_specific_handler(server):
    alice, bob = client_of(server, "alice"), client_of(server, "bob")
    thread = new_thread(alice)
    assert alice.threads.get(thread)["metadata"]["owner"] == "alice"
    with pytest.raises(NotFoundError):
        bob.threads.get(thread)
    with pytest.raises(PermissionDeniedError):
        alice.threads.delete(thread)
    assert len(bob.assistants.search()) == 1


def test_a_filter_with_an_undefined_value_lets_nothing_through(server):
    assert server.http.post("/assistants/search", json={}, headers=bearer("teamless")).status_code == 500


def test_a_graph_knows_its_user_and_history_does_not(server):
    alice = client_of(server, "alice")
    thread = new_thread(alice)
    user = evaluate(alice, "config.configurable.langgraph_auth_user", thread)
    assert (user["identity"], user["team"], user["permissions"]) == ("alice", "red", ["read"])
    assert "langgraph_auth" not in str([state["metadata"] for state in history(alice, thread)])
    alice.store.put_item(["notes"], "key", {"of": "alice"})
    assert evaluate(alice, "(await store.get(['alice', 'notes'], 'key')).value") == {"of": "alice"}


def test_a_shared_client_without_a_url_acts_for_each_runs_user(serve, tmp_path):
    keys = {name: name * 6 for name in ("ann", "ben", "cat", "dan")}
    config = {"graphs": {"script": f"{PROJECTS}/typescript/graphs.ts:script"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    server = serve(tmp_path, env={"CAIRN_API_KEYS": ",".join(f"{name}:{key}" for name, key in keys.items())})
    # More requests at once than the SDK sends, so that they wait in its queue behind other users'.
    code = "Promise.all(Array.from({length: 12}, async () => (await client.threads.create()).metadata.owner))"
    with ThreadPoolExecutor(len(keys)) as pool:
        owners = list(pool.map(lambda key: evaluate(client_of(server, key), code), keys.values()))
    assert owners == [[name] * 12 for name in keys]
    evaluate(client_of(server, keys["ann"]), "store.put(['notes'], 'key', {of: 'ann'})")
    found = [evaluate(client_of(server, keys[name]), "store.get(['notes'], 'key')") for name in ("ann", "ben")]
    assert (found[0]["value"], found[1]) == ({"of": "ann"}, None)
