"""The middleware of http.app, in front of the built-in routes."""

import json
import os
import signal

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from auth_support import ok
from harness import PYTHON, Server, eventually
from small_project import write_project

pytestmark = pytest.mark.undocumented
MOST_BYTES = 1_000_000
KEY, ALICE = {"x-key": "open"}, {"authorization": "Bearer alice"}
CONFIGS = {"middleware_first": "langgraph.json", "auth_first": "langgraph.auth_first.json", "hono": "langgraph.js.json"}
python_only = pytest.mark.parametrize("server", ["middleware_first", "auth_first"], indirect=True)


@pytest.fixture(scope="module")
def servers():
    started = {}
    yield started
    for server in started.values():
        print(server.log[-20000:])
        server.close()


@pytest.fixture(params=CONFIGS)
def server(request, servers):
    if request.param not in servers:
        env = {"HTTP_MAX_REQUEST_BODY_BYTES": MOST_BYTES, "CAIRN_MAX_OPEN_STREAMS": 2, "LOG_JSON": "true"}
        server = servers[request.param] = Server("middleware/" + CONFIGS[request.param], env=env)
        server.start().auth_first = request.param != "middleware_first"
        server.alice = httpx.Client(base_url=server.url + "/api", headers=KEY | ALICE, timeout=60, trust_env=False)
    return servers[request.param]


def open_socket(server, path, headers):
    return connect(f"ws://127.0.0.1:{server.port}/api{path}", additional_headers=headers, proxy=None)


def new_thread(server):
    return "/threads/" + ok(server.alice.post("/threads", json={}))["thread_id"]


def start_waiting(server, thread):
    body = {"assistant_id": "waits", "input": {}, "stream_mode": "custom", "on_disconnect": "cancel"}
    return server.alice.stream("POST", thread + "/runs/stream", json=body)


def test_every_route_is_guarded_once(server):
    routes = {"/ok": 200, "/console": 200, "/docs": 200, "/openapi.json": 200, "/metrics": 403, "/pid": 200, "/no": 404}
    for path, status in routes.items():
        assert server.http.get("/api" + path, headers=ALICE).status_code == 402, path
        response = server.alice.get(path)
        assert (response.status_code, response.headers["x-passed"]) == (status, "once"), path
    assert server.http.get("/metrics", headers=ALICE).status_code == 402
    assert server.http.get("/ok").status_code == server.http.get("/api/ready").status_code == 200

    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"accept": "application/json, text/event-stream"}
    assert server.http.post("/api/mcp", json=call, headers=ALICE | accept).status_code == 402
    assert "waits" in server.alice.post("/mcp", json=call, headers=accept).text
    # A request cannot pass for a WebSocket, which HTTP middleware does not see.
    disguised = server.alice.post("/threads", json={"metadata": {"a": "secret"}}, headers={"upgrade": "websocket"})
    assert ok(disguised)["metadata"]["a"] == "hidden"


def test_the_order(server):
    assert server.http.post("/api/threads", json={}).status_code == (401 if server.auth_first else 402)
    for response in (server.http.post("/api/threads", json={}, headers=KEY), server.http.get("/api/pid", headers=KEY)):
        assert (response.status_code, "x-passed" in response.headers) == (401, not server.auth_first)
    response = server.alice.post("/threads?become=bob", json={})
    assert json.loads(response.headers["x-before"])["user"] == ("alice" if server.auth_first else None)
    assert ok(response)["metadata"]["owner"] == ("alice" if server.auth_first else "bob")


def test_bodies_are_changed_both_ways_within_the_limit(server):
    made = server.alice.post("/threads", json={"metadata": {"colour": "secret"}})
    assert ok(made)["metadata"] == {"color": "hidden", "owner": "alice"}
    eventually(lambda: made.headers["x-request-id"] in server.log)
    (logged,) = (line for line in server.logged("request") if line["request_id"] == made.headers["x-request-id"])
    assert (logged["path"], logged["status"]) == ("/api/threads", 200)

    large = "0123456789" * 70_000
    assert ok(server.alice.post("/threads", json={"metadata": {"large": large}}))["metadata"]["large"] == large
    assert server.alice.delete(new_thread(server)).status_code == 204
    for content in (bytes(MOST_BYTES + 1), iter([bytes(MOST_BYTES + 1)])):
        assert server.alice.post("/threads/search", content=content).status_code == 413


def test_a_stream_is_not_buffered_and_its_client_can_leave(server):
    first, second = new_thread(server), new_thread(server)
    with start_waiting(server, first) as one, start_waiting(server, second) as other:
        lines = one.iter_lines(), other.iter_lines()
        assert all('data: "waiting"' in each for each in lines)
        assert one.headers["x-passed"] == "once"
        with start_waiting(server, first) as third:
            assert third.status_code == 429
        assert ok(server.alice.get(first + "/runs"))[0]["status"] == "running"
    for thread in (first, second):
        eventually(lambda thread=thread: ok(server.alice.get(thread + "/runs"))[0]["status"] == "interrupted")
    assert "http.app raised" not in server.log


def test_the_built_in_websocket_is_guarded(server):
    path = new_thread(server) + "/stream/events"
    for headers, status in ((ALICE, "402"), (KEY, "401")):
        with pytest.raises(InvalidStatus, match=status), open_socket(server, path, headers):
            pass
    with open_socket(server, path + "?access_token=alice&become=bob", KEY) as socket:
        for number in (1, 2):
            socket.send(
                json.dumps({"id": number, "method": "subscription.subscribe", "params": {"channels": ["values"]}})
            )
            assert json.loads(socket.recv(60))["type"] == "success"


@python_only
def test_the_messages_of_websockets_pass_through(server):
    path = new_thread(server).replace("threads", "chats") + "/stream/events"
    with pytest.raises(InvalidStatus, match="402"), open_socket(server, path, ALICE):
        pass
    with open_socket(server, path, KEY | ALICE) as socket:
        socket.send(json.dumps({"id": 1, "method": "secret.colour", "params": {}}))
        assert "hidden.color" in socket.recv(60)
    with pytest.raises(InvalidStatus, match="401"), open_socket(server, "/shops/7/socket", {}):
        pass
    with open_socket(server, "/shops/7/socket", ALICE) as socket:
        assert socket.recv(60) == "a hidden for alice"


@python_only
def test_auth_middleware_and_routes_share_the_request(server):
    response = server.alice.post("/shops/7/orders?remember", json={"owls": 2})
    first = not server.auth_first
    saw = {"params": {"shop": "7"}, "tenant": "acme" if first else None, "checked": first, "body": {"owls": 2}}
    assert ok(response) == {"user": "alice", "auth saw": saw}
    assert json.loads(response.headers["x-before"])["params"] == {"shop": "7"}
    stored = {namespace for (namespace,) in server.sql("SELECT namespace::text FROM store_items")}
    assert stored == {"{alice,orders}", "{visits}" if first else "{alice,visits}"}


@python_only
def test_a_graphs_own_requests_pass_through(server):
    assert ok(server.alice.post("/runs/wait", json={"assistant_id": "calls", "input": {}})) == {"answer": "200 once"}


@pytest.mark.parametrize("server", ["middleware_first"], indirect=True)
def test_the_apps_own_cors_answers_a_preflight(server):
    def preflight(origin):
        return server.http.options("/api/threads", headers={"origin": origin, "access-control-request-method": "POST"})

    assert preflight("https://shop.example").headers["access-control-allow-credentials"] == "true"
    assert preflight("https://other.example").status_code == 400


def test_a_crash_cuts_the_stream_and_spares_the_run(server):
    thread, pid = new_thread(server), ok(server.alice.get("/pid"))
    with start_waiting(server, thread) as response:
        lines = response.iter_lines()
        assert 'data: "waiting"' in lines
        assert pid in server.worker_pids()
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)
    assert server.http.get("/api" + thread, headers=ALICE).status_code == 402
    assert ok(server.alice.get(thread + "/runs"))[0]["status"] == "running"


GUARD = """
from starlette.responses import Response

@app.middleware("http")
async def guard(request, call_next):
    return await call_next(request) if "x-key" in request.headers else Response(status_code=402)
"""


@pytest.mark.long
def test_a_reload_adds_middleware_and_a_dead_app_lets_nobody_in(tmp_path):
    webapp, plain = (
        tmp_path / "webapp.py",
        "import os, fastapi\napp = fastapi.FastAPI()\napp.get('/pid')(lambda: os.getpid())\n",
    )
    webapp.write_text(plain)
    project = write_project(tmp_path, http={"app": "./webapp.py:app"})
    with Server(project, command="dev", args=["--python", PYTHON]) as server:
        assert server.http.post("/threads", json={}).status_code == 200
        webapp.write_text(plain + GUARD)
        eventually(lambda: server.http.post("/threads", json={}).status_code == 402)
        pid = ok(server.http.get("/pid", headers=KEY))

        webapp.write_text("raise RuntimeError")
        assert pid in server.worker_pids()
        os.kill(pid, signal.SIGKILL)
        assert server.http.post("/threads", json={}, headers=KEY).status_code == 503
        assert server.http.get("/ready").status_code == 503
