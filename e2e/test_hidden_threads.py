"""Nothing of a thread reaches a caller whom threads.read refuses, whatever the other handlers leave open."""

import uuid

import pytest

from auth_support import ok
from guarded_support import NO_FILTER, YEARLY, User, guarded_project, run_of  # noqa: F401
from protocol_support import Thread
from test_webhooks import Receiver

SECRET = "for alice only"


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
