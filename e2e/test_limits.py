"""Input past each limit is refused, by a server that would die if it took it in, and that then serves on."""

import contextlib
import http.client
import json
import re
import resource
import select
import socket
import sys
import time
from pathlib import Path

import httpx
import pytest

from harness import Server, eventually

MB = 1 << 20
BODY_LIMIT = 24 * MB
HEADROOM = 256 * MB


def cap_memory(pid):
    """Only Linux can limit a process that is running."""
    if sys.platform == "linux":
        used = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
        resource.prlimit(pid, resource.RLIMIT_DATA, (used + HEADROOM, used + HEADROOM))


@pytest.fixture(scope="module")
def capped():
    env = {
        "HTTP_MAX_REQUEST_BODY_BYTES": BODY_LIMIT,
        "CAIRN_MAX_BUFFERED_BODY_BYTES": 2 * BODY_LIMIT,
        "CAIRN_CLIENT_TIMEOUT_SECONDS": 600,
    }
    with Server("flows", env=env) as started:
        cap_memory(started.process.pid)
        yield started


@pytest.fixture
def server(capped):
    yield capped
    assert serves(capped)


@pytest.fixture(scope="module")
def impatient():
    env = {"CAIRN_CLIENT_TIMEOUT_SECONDS": 1, "CAIRN_HEARTBEAT_SECONDS": 60}
    with Server("flows", env=env) as started:
        yield started


def serves(server):
    return server.client.runs.wait(None, "steps", input={}) == {"log": ["a", "b", "c"]}


def refused(response, status, naming):
    assert (response.status_code, naming in response.json()["detail"]) == (status, True), response.text
    assert status != 429 or int(response.headers["Retry-After"]) >= 1


def connect(server, sent=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(sent)
    return connection


def begin(server, header, path="/threads"):
    return connect(server, f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header}\r\n\r\n".encode())


def answer(connection):
    with contextlib.closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


def pour(connection, piece, times):
    """Sends until the server answers, and returns whether it has."""
    with contextlib.suppress(ConnectionError):
        for _ in range(times):
            if select.select([connection], [], [], 0)[0]:
                return True
            connection.sendall(piece)
        return False
    return True


def test_a_body_without_end_is_refused(server):
    with begin(server, "Transfer-Encoding: chunked") as connection:
        assert pour(connection, b"100000\r\n" + b" " * MB + b"\r\n", 2 * HEADROOM // MB)
        refused(answer(connection), 413, "HTTP_MAX_REQUEST_BODY_BYTES")


def test_large_bodies_at_once_are_refused_while_small_ones_pass(server):
    with contextlib.ExitStack() as stack:
        uploads = []
        for _ in range(HEADROOM // BODY_LIMIT + 4):
            uploads.append(stack.enter_context(begin(server, f"Content-Length: {BODY_LIMIT}")))
            pour(uploads[-1], b" " * MB, BODY_LIMIT // MB - 1)
        eventually(lambda: len(select.select(uploads, [], [], 0)[0]) >= len(uploads) - 2, "all but two answers")
        for upload in select.select(uploads, [], [], 0)[0]:
            refused(answer(upload), 429, "CAIRN_MAX_BUFFERED_BODY_BYTES")
        assert serves(server)
    largest = b" " * (BODY_LIMIT - 2) + b"{}"
    eventually(lambda: server.http.post("/threads", content=largest).status_code == 200, "the allowance to return")


def test_headers_that_are_too_large(server):
    with connect(server, b"GET /ok HTTP/1.1\r\nX-Long: ") as connection:
        assert pour(connection, b"x" * MB, 2 * HEADROOM // MB)
        assert answer(connection).status_code == 431


def test_depth(server):
    refused(server.http.post("/threads", content=b"[" * (20 * MB)), 422, "200 levels")


@pytest.mark.parametrize("path", ["/runs/batch", "/runs/wait"])
def test_values_that_would_swell_when_decoded(server, path):
    refused(server.http.post(path, content=b"[" + b"0," * (10 * MB) + b"0]"), 422, "CAIRN_MAX_JSON_VALUES")


def test_slow_clients_time_out_and_streams_do_not(impatient):
    thread = impatient.client.threads.create()["thread_id"]
    body = json.dumps({"assistant_id": "steps", "input": {}, "after_seconds": 2.5})
    with (
        connect(impatient, b"GET /ok HTTP/1.1\r\n") as headless,
        begin(impatient, "Content-Length: 100") as stalled,
        begin(impatient, "Content-Length: 100", "/nowhere") as unread,
        begin(impatient, "Content-Length: 100000") as trickling,
        begin(impatient, f"Content-Length: {len(body)}", f"/threads/{thread}/runs/stream") as streaming,
    ):
        streaming.sendall(body.encode())
        while not pour(trickling, b" ", 1):
            time.sleep(0.1)
        for connection in (stalled, trickling):
            refused(answer(connection), 408, "CAIRN_CLIENT_TIMEOUT_SECONDS (1)")
        for connection in (headless, unread):
            # Returns once the server has closed it.
            assert b"200" not in connection.makefile("rb").read()[:20]
        assert '{"log":["a","b","c"]}' in answer(streaming).text


def test_a_client_that_does_not_read_is_cut_off(impatient):
    impatient.client.store.put_item(["n"], "k", {"text": "x" * (16 * MB)}, index=False)
    request = b"GET /store/items?namespace=n&key=k HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Request-Id: deaf\r\n\r\n"
    with connect(impatient, request) as connection:
        eventually(lambda: "request_id=deaf" in impatient.log, "the server to give up")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            answer(connection)
    assert serves(impatient)
