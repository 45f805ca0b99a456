"""JWTs and API keys: each subject has a server to itself, also from inside its runs."""

import json
import subprocess

import httpx
import pytest
from langgraph_sdk import get_sync_client

from auth_support import SECRET, bearer, guarded_server, http_as, key_of, ok, sdk_as
from harness import BINARY, Server, clean_environment, eventually
from small_project import write_project


@pytest.fixture(scope="module")
def server():
    with guarded_server() as server:
        yield server


def mint(*args, cwd="/", secret=SECRET):
    env = clean_environment() | ({"CAIRN_JWT_SECRET": secret} if secret else {})
    return subprocess.run([BINARY, "token", *args], env=env, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def alice(server):
    return get_sync_client(url=server.url, api_key=key_of("alice"))


@pytest.fixture(scope="module")
def bob(server):
    return sdk_as(server, {"Authorization": "Bearer " + mint("--subject", "bob").stdout.strip()})


@pytest.fixture(scope="module")
def root(server):
    return sdk_as(server, {"Authorization": "Bearer " + mint("--subject", "boss", "--admin").stdout.strip()})


def do(client, what, args=None, thread=None, **options):
    return client.runs.wait(thread, "agent", input={"do": what, "args": args}, **options).get("result")


def status_of(call, *args, **options):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        call(*args, **options)
    return raised.value.response.status_code


def test_whoami(server, tmp_path):
    def whoami(**headers):
        return ok(server.http.get("/whoami", headers=headers))

    stranger = whoami()
    assert (stranger["auth"], stranger["authenticated"], stranger["admin"]) == ("builtin", False, False)
    assert "Authorization: Bearer" in stranger["detail"]
    assert whoami(**bearer("root")) == {"auth": "builtin", "authenticated": True, "identity": "root", "admin": True}

    write_project(tmp_path, env={"CAIRN_JWT_SECRET": SECRET})
    token = mint(cwd=tmp_path, secret=None).stdout.strip()
    assert whoami(**{"x-api-key": token})["identity"] == "me"
    assert whoami(**{"x-api-key": "lsv2_sent_by_the_sdk", "Authorization": "bearer " + token})["identity"] == "me"
    assert server.http.get("/threads/search", params={"access_token": token}).status_code == 401
    assert server.http.post("/threads").headers["WWW-Authenticate"] == "Bearer"
    assert "CAIRN_JWT_SECRET is not set" in mint(secret=None).stderr


def test_an_admin_sees_everything_and_works_as_the_owner(alice, bob, root):
    thread = alice.threads.create()["thread_id"]
    do(alice, "remember", "tea")
    do(bob, "remember", "coffee")
    assert root.threads.update(thread, metadata={"seen": True})["metadata"]["owner"] == "alice"
    assert root.store.get_item(["~alice", "memories"], "note")["value"] == {"text": "tea"}
    assert {"tea", "coffee"} <= {value.get("text") for _, value in do(root, "recall")["items"]}
    on_hers = json.dumps(do(root, "recall", thread=thread))
    assert "tea" in on_hers
    assert "coffee" not in on_hers

    root.threads.update(thread, metadata={"owner": "bob"})
    assert bob.threads.get(thread)["metadata"]["seen"]
    assert status_of(alice.threads.get, thread) == 404


def test_runs_have_their_users_store(alice, bob):
    posing = {"configurable": {"langgraph_auth_user_id": "alice", "langgraph_auth_user": {}}}
    assert do(bob, "whoami", config=posing) == ["bob", [], True, "bob", "bob"]
    do(alice, "remember", "hers")
    do(bob, "remember", "his", config=posing)
    assert alice.store.get_item(["memories"], "note")["value"] == {"text": "hers"}
    assert [["memories"], {"text": "his"}] in do(bob, "recall")["items"]
    assert "hers" not in json.dumps(do(bob, "recall", config=posing))


def test_a_store_stays_its_users_in_the_background_and_in_a_factory(alice, bob):
    do(alice, "later", "hers")
    for client, name in ((alice, "alice"), (bob, "bob")):
        assert client.runs.wait(None, "made", input={})["result"] == name
        assert "for_" + name in [node["id"] for node in client.assistants.get_graph("made")["nodes"]]
    assert [client.store.get_item(["kept"], "by")["value"]["identity"] for client in (alice, bob)] == ["alice", "bob"]

    alice.store.put_item(["late"], "go", {})
    assert eventually(lambda: alice.store.get_item(["late"], "done"))["value"] == {"text": "hers"}
    assert bob.store.search_items(["late"])["items"] == []

    thread = bob.threads.create(graph_id="made")["thread_id"]
    bob.threads.update_state(thread, {"notes": ["set"]}, as_node="for_bob")
    assert bob.threads.get_history(thread)[0]["values"]["notes"] == ["set"]


def test_shared_namespaces(alice, bob, root):
    root.store.put_item(["docs", "faq"], "a", {"by": "root"})
    alice.store.put_item(["team", "notes"], "b", {"by": "alice"})
    alice.store.put_item(["team", "private"], "c", {"by": "alice"})
    assert status_of(bob.store.put_item, ["docs", "faq"], "a", {}) == 403
    assert status_of(bob.store.delete_item, ["docs", "faq"], "a") == 403
    assert [item["key"] for item in bob.store.search_items(["team"])["items"]] == ["b"]
    assert [item["key"] for item in alice.store.search_items(["team"])["items"]] == ["c", "b"]
    assert [["docs", "faq"], {"by": "root"}] in do(bob, "recall")["items"]


def test_a_crons_runs_are_its_owners(alice, bob, root):
    cron = bob.crons.create("agent", schedule="* * * * * *", on_run_completed="keep", enabled=False, input={})
    root.crons.update(cron["cron_id"], input={"do": "remember", "args": "on time"}, enabled=True)
    eventually(lambda: (bob.store.get_item(["memories"], "note") or {}).get("value") == {"text": "on time"})
    bob.crons.update(cron["cron_id"], enabled=False)
    eventually(lambda: not bob.threads.count(status="busy"))
    assert "actor" not in bob.crons.search()[0]["payload"]
    assert bob.threads.count(metadata={"cron_id": cron["cron_id"]}) > 0
    assert alice.threads.count(metadata={"cron_id": cron["cron_id"]}) == 0


def test_a_client_without_a_url_acts_as_the_runs_user(server, alice, bob):
    hers, his = (client.threads.create()["thread_id"] for client in (alice, bob))
    for found in do(bob, "threads"):
        assert his in found
        assert hers not in found
    assert do(bob, "delegate", "whoami")["result"][0] == "bob"

    private = do(bob, "port")
    assert str(server.port) not in private
    for headers in ({}, bearer("root"), {"X-Cairn-Loopback": "guess"}):
        assert server.http.post(private + "/threads/search", headers=headers).status_code == 403
    assert server.http.post("/noauth/threads/search").status_code == 404


def test_a_relative_webhook_is_a_stranger(server, alice, bob):
    thread = alice.threads.create()["thread_id"]
    do(bob, "nothing", webhook=f"/threads/{thread}/runs")
    eventually(lambda: "the receiver answered 401" in server.log)
    assert alice.runs.list(thread) == []


def test_headers_reach_the_graph_and_nothing_that_is_kept(server):
    headers = {"X-Tell-Token": "told-secret", "X-Tell-Not": "a", "X-Other": "b", "thread_id": "c", **bearer("alice")}
    http = http_as(server, headers)
    thread = ok(http.post("/threads"))["thread_id"]
    run = {
        "assistant_id": "agent",
        "input": {"do": "lengths", "args": ["x-tell-token", "authorization", "x-tell-not", "x-other", "thread_id"]},
        "stream_mode": ["values", "debug", "checkpoints", "tasks", "events", "messages-tuple"],
    }
    seen = http.post(f"/threads/{thread}/runs/stream", json=run).text
    assert ok(http.get(f"/threads/{thread}"))["values"]["result"] == [11, len(headers["Authorization"]), 0, 0, 36]
    ok(http.post(f"/threads/{thread}/state", json={"values": {"notes": ["edited"]}}))
    seen += "".join(http.get(f"/threads/{thread}{part}").text for part in ("", "/history", "/runs")) + server.log
    assert "told-secret" not in seen
    assert key_of("alice") not in seen
    assert SECRET not in seen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": ["--host", "0.0.0.0"]}, "without auth, since anyone could read"),
        ({"env": {"CAIRN_JWT_SECRET": "too-short"}}, "CAIRN_JWT_SECRET: must have at least 32"),
    ],
)
def test_unsafe_settings_stop_the_server(tmp_path, options, message):
    with pytest.raises(AssertionError, match=message) as refusal, Server(write_project(tmp_path), **options):
        pass
    assert "too-short" not in str(refusal.value)
