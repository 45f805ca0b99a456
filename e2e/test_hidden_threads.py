"""Nothing of a thread reaches a caller whom threads.read refuses, whatever the other handlers leave open."""

import uuid

import pytest

from auth_support import ok
from guarded_support import NO_FILTER, YEARLY, User, guarded_project, run_of  # noqa: F401
from harness import eventually
from protocol_support import Thread
from test_webhooks import Receiver

SECRET = "for alice only"
ANY_THREAD = {"return": {}}


def contents(user, thread):
    return [ok(user(f"GET {thread}{part}")) for part in ("", "/runs", "/history")]


@pytest.mark.parametrize("read", [{}, {"return": False}, {"status": 401}], ids=["filter", "false", "exception"])
def test_a_run_on_a_hidden_thread_is_not_found_and_writes_nothing(server, read):
    alice, bob = User(server, "alice"), User(server, "bob", threads_create_run=NO_FILTER, threads_read=read)
    thread = alice.thread(SECRET)
    thread_id, before = thread.removeprefix("/threads/"), contents(alice, thread)
    for options in ({}, {"if_not_exists": "create"}, {"multitask_strategy": "rollback"}):
        run = run_of(options, notes=["bob"])
        answers = [bob(f"POST {thread}/{route}", run) for route in ("runs", "runs/wait", "runs/stream")]
        answers.append(bob("POST /runs/batch", [run | {"thread_id": thread_id}]))
        assert [answer.status_code for answer in answers] == [404] * 4
    assert bob(f"POST {thread}/runs/crons", run_of(YEARLY)).status_code == 404
    assert Thread(server, thread_id, bob.headers).command("run.start", **run_of())["type"] == "error"
    assert contents(alice, thread) == before


def test_the_owner_needs_no_filter_from_create_run(server):
    alice = User(server, "alice", threads_create_run=NO_FILTER, threads_create=NO_FILTER)
    thread = f"/threads/{uuid.uuid4()}"
    for notes in (["a"], ["a", "a"]):
        assert ok(alice(f"POST {thread}/runs/wait", run_of({"if_not_exists": "create"}, notes=["a"])))["notes"] == notes
    blind = User(server, "alice", threads_create_run=NO_FILTER, threads_read={"return": False})
    for route in ("/runs/wait", f"/threads/{uuid.uuid4()}/runs/wait"):
        assert ok(blind(f"POST {route}", run_of({"if_not_exists": "create"}, notes=["a"])))["notes"] == ["a"]


def test_a_caller_who_may_only_write_gets_nothing_back(server):
    alice, bob = User(server, "alice"), User(server, "bob", threads_create_run=ANY_THREAD, threads_update=ANY_THREAD)
    thread = alice.thread(SECRET, title=SECRET)
    for route, options in (("runs/wait", {}), ("runs/stream", {}), ("runs", {"webhook": "http://127.0.0.1:1/"})):
        assert bob(f"POST {thread}/{route}", run_of(options)).status_code == 404
    started = bob(f"POST {thread}/runs", run_of(notes=["bob"]))
    run = f"{thread}/runs/{ok(started)['run_id']}"
    assert ok(alice(f"GET {run}/join"))["notes"] == [SECRET, "bob"]
    assert [bob(f"GET {run}{part}").status_code for part in ("", "/join", "/stream")] == [404] * 3
    patched = bob(f"PATCH {thread}", {"metadata": {"seen": True}})
    assert (patched.status_code, ok(alice(f"GET {thread}"))["metadata"]["seen"]) == (204, True)
    assert SECRET not in started.text


def test_updates_and_searches_without_a_filter_take_that_of_a_read(server):
    alice = User(server, "alice")
    events = ("threads_update", "threads_search", "assistants_update", "crons_update")
    bob = User(server, "bob", **dict.fromkeys(events, NO_FILTER))
    thread, own = alice.thread(SECRET), bob.thread("his own")
    assistant = ok(alice("POST /assistants", {"graph_id": "agent"}))["assistant_id"]
    cron = ok(alice("POST /runs/crons", run_of(YEARLY)))["cron_id"]
    for place in (thread, f"{thread}/state", f"/assistants/{assistant}", f"/runs/crons/{cron}"):
        assert bob(f"PATCH {place}", {"metadata": {"owner": "bob"}}).status_code == 404
    assert bob(f"POST {thread}/state", {"values": {"notes": ["bob"]}}).status_code == 404
    assert bob(f"GET {thread}/runs").status_code == 404
    assert User(server, "bob", threads_search=ANY_THREAD)(f"GET {thread}/runs").status_code == 404
    for route in ("/threads/search", "/runs/search"):
        found = {f"/threads/{item['thread_id']}" for item in ok(bob(f"POST {route}", {"limit": 1000}))}
        assert own in found
        assert thread not in found


def test_deletions_and_other_searches_without_a_filter_take_that_of_a_read(server):
    events = [f"{kind}_{action}" for kind in ("threads", "assistants", "crons") for action in ("delete", "search")]
    alice, bob = User(server, "alice"), User(server, "bob", **dict.fromkeys(events, NO_FILTER))
    thread = alice.thread()
    assistant = ok(alice("POST /assistants", {"graph_id": "agent", "name": SECRET}))["assistant_id"]
    cron = ok(alice(f"POST {thread}/runs/crons", run_of(YEARLY, notes=[SECRET])))["cron_id"]
    assert SECRET not in bob("POST /runs/crons/search", {"limit": 1000}).text
    assert {found["name"] for found in ok(bob("POST /assistants/search", {"limit": 1000}))} == {"agent"}
    assert ok(bob("POST /threads/prune", {"thread_ids": [thread.removeprefix("/threads/")]}))["pruned_count"] == 0
    for place in (f"/runs/crons/{cron}", f"/assistants/{assistant}", thread):
        assert (bob(f"DELETE {place}").status_code, alice(f"GET {place}").status_code) == (404, 200)


def test_a_search_with_a_wider_filter_shows_only_what_can_be_read(server):
    team = uuid.uuid4().hex
    bob = User(server, "bob", threads_search={"return": {"team": team}})
    _, own = User(server, "alice").thread(SECRET, team=team), bob.thread("his own", team=team)
    for route in ("/threads/search", "/runs/search"):
        assert [f"/threads/{found['thread_id']}" for found in ok(bob(f"POST {route}", {}))] == [own]


def test_a_handler_that_decides_by_id_is_asked_about_that_id(server):
    bob, gate = User(server, "bob", threads_read=NO_FILTER), uuid.uuid4().hex
    thread = bob.thread(SECRET)
    with Receiver() as receiver:
        receiver.listen()
        options = {"webhook": receiver.url, "stream_resumable": True}
        run = ok(bob(f"POST {thread}/runs", run_of(options, do="wait", args=gate)))["run_id"]
        bob.shut_out_of(thread)
        (server.gates / gate).touch()
        assert receiver.payload()["values"] is None
    assert bob(f"GET /runs/{run}/stream", headers={"Last-Event-ID": "-1"}).status_code == 403
    for route in ("/threads/search", "/runs/search"):
        assert thread.removeprefix("/threads/") not in bob(f"POST {route}", {"limit": 1000}).text


def test_a_search_that_a_handler_narrows_by_metadata_is_narrowed_on_every_route(server):
    thread, name = User(server, "alice").thread(SECRET), uuid.uuid4().hex
    narrowed = User(server, name, threads_search={"set": {"metadata.owner": name}} | NO_FILTER, threads_read=NO_FILTER)
    assert ok(narrowed("POST /threads/search", {})) == ok(narrowed("POST /runs/search", {})) == []
    assert narrowed(f"GET {thread}/runs").status_code == 404


def test_a_repeated_key_shows_nothing_of_a_thread_that_has_changed_hands(server):
    bob, root = User(server, "bob", threads_create=NO_FILTER, threads_create_run=NO_FILTER), User(server, "root")
    for route, body in (
        ("/threads", {}),
        ("/runs/wait", run_of({"on_completion": "keep"})),
        (f"{bob.thread()}/runs/wait", run_of()),
    ):
        key = {"Idempotency-Key": uuid.uuid4().hex}
        first = bob(f"POST {route}", body, key)
        assert ok(bob(f"POST {route}", body, key)) == ok(first)
        thread = first.headers.get("Content-Location", "").partition("/runs")[0] or f"/threads/{ok(first)['thread_id']}"
        root.hand_over(thread, "alice")
        assert bob(f"POST {route}", body, key).status_code == 404, route


@pytest.mark.parametrize("stateless", [False, True])
def test_a_webhook_has_nothing_of_a_thread_that_has_changed_hands(server, stateless):
    bob, gate = User(server, "bob", threads_create_run=NO_FILTER), uuid.uuid4().hex
    with Receiver() as receiver:
        receiver.listen()
        request = run_of({"webhook": receiver.url, "on_completion": "keep"}, do="wait", args=gate)
        run = ok(bob(f"POST {'' if stateless else bob.thread()}/runs", request))
        User(server, "root").hand_over(f"/threads/{run['thread_id']}", "alice")
        (server.gates / gate).touch()
        assert (receiver.payload()["status"], receiver.payload()["values"]) == ("success", None)


def test_a_cron_stops_running_on_a_thread_that_has_changed_hands(server):
    bob = User(server, "bob", threads_create_run=NO_FILTER)
    thread = bob.thread()
    cron = "/runs/crons/" + ok(bob(f"POST {thread}/runs/crons", run_of({"schedule": "* * * * * *"})))["cron_id"]
    eventually(lambda: ok(bob(f"GET {cron}"))["last_run_date"])
    User(server, "root").hand_over(thread, "alice")
    assert "not found" in eventually(lambda: ok(bob(f"GET {cron}"))["last_skip"], timeout=20)["reason"]
    ok(bob(f"DELETE {cron}"))
