"""A write to a project's own store is applied at most once, whatever happens to the worker."""

import os
import signal

import pytest

from auth_support import ok
from harness import eventually
from users_support import users_server


@pytest.fixture(scope="module", params=["python", "js"])
def server(request, tmp_path_factory):
    with users_server(request.param, tmp_path_factory.mktemp("users"), own_store=True, auth=None) as started:
        yield started


def put(server, key):
    return server.http.put("/store/items", json={"namespace": ["once"], "key": key, "value": {}})


def writers(server, key):
    lines = [line.split() for line in (server.config.parent / "journal").read_text().splitlines()]
    return [int(pid) for written, pid in lines if written == key]


def test_a_worker_that_wakes_up_does_not_repeat_a_write_that_another_made(server):
    ok(put(server, "first"))
    (sleeper,) = writers(server, "first")
    os.kill(sleeper, signal.SIGSTOP)
    try:
        ok(put(server, "resent"))
    finally:
        os.kill(sleeper, signal.SIGCONT)
    eventually(lambda: put(server, "later").is_success and sleeper in writers(server, "later"), "the worker to wake")
    assert len(writers(server, "resent")) == 1


def test_a_write_is_not_repeated_after_a_crash(server):
    answer = put(server, "crash")
    assert len(writers(server, "crash")) == 1
    assert (answer.status_code, "may or may not" in answer.text) == (503, True)
    ok(put(server, "after"))
