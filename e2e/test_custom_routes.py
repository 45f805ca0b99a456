"""The routes of http.app, on FastAPI and on Hono."""

import hashlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess

import httpx
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from auth_support import bearer, http_as, key_of
from harness import PROJECTS, PYTHON, Server, eventually
from moving_support import at, counts, import_from, stock
from sdk_support import new_thread
from small_project import write_project

pytestmark = pytest.mark.undocumented
MOST_BYTES = 4_000_000
WITH_MIDDLEWARE = """
from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

async def count(request):
    answer = await get_client().http.client.post("/threads/count", json={})
    return PlainTextResponse(str(answer.status_code))

app = Starlette(
    routes=[Mount("/mcp", PlainTextResponse("mine")), Route("/count", count)],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1"])],
)
"""


@pytest.fixture(scope="module")
def server(language):
    with Server("app", language=language, env={"HTTP_MAX_REQUEST_BODY_BYTES": MOST_BYTES}) as server:
        yield server


def noted(server, note):
    return note in server.http.get("/notes").json()


def refusal(project, **options):
    with pytest.raises(AssertionError, match="exited with 1") as failure, Server(project, **options):
        pass
    return str(failure.value)


def test_a_request_and_its_response_arrive_whole(server):
    response = server.http.get("/echo/caf%C3%A9", params={"q": "a&b ü"}, headers={"X-Word": b"na\xefve"})
    assert (response.status_code, response.json()) == (201, {"word": "café", "q": "a&b ü", "header": "naïve"})
    assert dict(response.cookies) == {"a": "1", "b": "2"}
    assert response.headers["X-Request-Id"]


def test_routes_replace_built_in_ones_only_by_name(server):
    assert server.http.get("/info").text == server.http.get("/some/page").text == "the app's"
    assert server.http.get("/ui/settings").text == "the app's"
    assert server.http.get("/ok").json() == {"ok": True}
    thread = new_thread(server.client, metadata={"topic": "owls"})
    assert server.client.threads.get(thread)["thread_id"] == thread
    assert server.http.get(f"/threads/{thread}/summary").json() == {"topic": "owls"}


def check_included_routers_and_mounts(server):
    thread = new_thread(server.client, metadata={"topic": "owls"})
    assert server.http.get(f"/threads/{thread}/summary").json() == {"topic": "owls"}
    assert server.http.get("/threads/7/page").json() == {"thread_id": "7"}
    assert server.http.get("/runs/7/files/a.txt").json() == {"run_id": "7", "file": "a.txt"}
    with connect(f"ws://127.0.0.1:{server.port}/threads/7/name", proxy=None) as client:
        assert client.recv(60) == "7"


@pytest.mark.python_only("these are FastAPI's")
def test_included_routers_and_mounts(server):
    check_included_routers_and_mounts(server)


@pytest.mark.long
@pytest.mark.parametrize("packages", ["fastapi==0.115.14 starlette==0.46.2", "fastapi==0.137.0", "fastapi==0.141.1"])
def test_each_way_in_which_fastapi_has_kept_included_routers(packages, tmp_path):
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, *packages.split()]
    subprocess.run(install, check=True)
    with Server("app", env={"PYTHONPATH": tmp_path}) as server:
        check_included_routers_and_mounts(server)


def test_bodies_of_any_size_up_to_the_limit(server):
    for body in (b"", b"small", os.urandom(3_000_000)):
        for content in (body, iter([body])):
            assert server.http.post("/digest", content=content).json() == hashlib.sha256(body).hexdigest()
    for content in (bytes(MOST_BYTES + 1), iter([bytes(MOST_BYTES + 1)])):
        assert server.http.post("/digest", content=content).status_code == 413


def test_the_app_gets_a_body_before_it_has_ended(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client:
        client.sendall(b"POST /first-part HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
        client.sendall(b"5\r\nearly\r\n")
        response = http.client.HTTPResponse(client)
        response.begin()
        assert response.read(7) == b'"early"'


def test_a_response_streams_until_its_client_leaves(server):
    with server.http.stream("GET", "/stream") as response:
        lines = response.iter_lines()
        assert next(lines) == "first"
        assert server.http.post("/release").status_code == 204
        assert next(lines) == "second"
        assert not noted(server, "stream closed")
    eventually(lambda: noted(server, "stream closed"))


def test_a_failure_is_logged_and_never_passes_for_success(server):
    response = server.http.get("/fail")
    assert response.status_code == 500
    assert "private" not in response.text
    eventually(lambda: "a private reason" in server.log)
    with pytest.raises(httpx.RemoteProtocolError):
        server.http.get("/fail-midway")


def test_the_app_comes_back_after_a_crash(server):
    pid = server.http.get("/pid").json()
    assert pid in server.worker_pids()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pid not in server.worker_pids())
    assert server.http.get("/pid").json() != pid


@pytest.mark.python_only("Hono has no lifespan")
def test_routes_and_graphs_have_what_the_lifespan_set_up(server):
    assert server.http.get("/greeting").json()["greeting"] == "hello"
    assert server.client.runs.wait(None, "agent", input={}) == {"pool": "open"}
    assert server.client.store.get_item(["app"], "seeded")["value"] == {"by": "lifespan"}


@pytest.mark.python_only("getStore() is for graphs on the Agent Server too")
def test_routes_and_the_lifespan_have_the_store(server):
    assert server.http.get("/recall").json() == {"by": "get_store"}
    assert server.client.store.get_item(["app"], "recalled")["value"] == {"times": 1}


@pytest.mark.python_only("Hono has no OpenAPI document")
def test_the_document_has_the_apps_routes(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert paths["/threads/{thread_id}/summary"]["get"]["summary"] == "Summary"
    assert paths["/info"]["get"]["summary"] == "Anything"
    assert paths["/ok"]["get"]["summary"] != "Anything"
    assert "post" in paths["/threads"]


@pytest.mark.python_only("Hono has no lifespan")
def test_an_import_runs_a_lifespan_that_calls_the_server(server, tmp_path):
    with stock() as source:
        graph = StateGraph(MessagesState).add_node("look", lambda state: None).add_edge(START, "look")
        graph.compile(checkpointer=source.saver).invoke({"messages": []}, at("old"))
        done = import_from(server, source.uri, LIFESPAN_ENDS=str(tmp_path))
    assert (done.returncode, counts(done)) == (0, (1, 0, 0, 0)), done.said
    assert list(tmp_path.iterdir()), "the lifespan ended too"


@pytest.mark.python_only("Hono has no background tasks")
def test_a_background_task_outlasts_its_response(server):
    assert server.http.post("/later").status_code == 200
    assert not noted(server, "task done")
    server.http.post("/release")
    eventually(lambda: noted(server, "task done"))


@pytest.mark.python_only("Hono's WebSockets are not served")
def test_websockets(server):
    url = f"ws://127.0.0.1:{server.port}"
    with connect(url + "/socket", proxy=None) as client:
        for sent, expected in ((b"\xff", b"\xff"), ("é", "É")):
            client.send(sent)
            assert client.recv(60) == expected
        client.send("bye")
        with pytest.raises(ConnectionClosed, match=r"4001.*as you wish"):
            client.recv(60)
    with connect(url + "/socket", proxy=None):
        pass
    eventually(lambda: any(note.startswith("socket closed") for note in server.http.get("/notes").json()))
    with pytest.raises(InvalidStatus, match="403"), connect(url + "/nowhere", proxy=None):
        pass


@pytest.mark.long
def test_auth_a_prefix_and_the_end_of_the_lifespan(tmp_path):
    with Server("app/langgraph.guarded.json", env={"LIFESPAN_ENDS": tmp_path}) as server:
        alice = http_as(server, bearer("alice"))
        for path in ("/me", "/info", "/unknown"):
            assert server.http.get("/api" + path).status_code == 401
        with pytest.raises(InvalidStatus, match="401"), connect(f"ws://127.0.0.1:{server.port}/api/socket", proxy=None):
            pass
        assert alice.get("/api/me").json() == {"identity": "alice", "pool": "open"}
        assert alice.get("/api/greeting").json()["url"] == server.url + "/api/greeting"
        assert alice.get("/me").status_code == 404
        assert alice.post("/api/mcp", json={}).status_code == 404, "http.disable_mcp"

        # The app's, the graphs' and the auth handlers'.
        processes = server.worker_pids()
        assert server.stop() == 0
        assert sorted(int(file.name) for file in tmp_path.iterdir()) == sorted(processes)


def test_a_route_calls_the_server_as_its_user(tmp_path):
    webapp = PROJECTS / "app" / "webapp.ts"
    config = {
        "graphs": {"agent": f"{webapp}:builder"},
        "http": {"app": f"{webapp}:app", "enable_custom_route_auth": True},
    }
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    keys = {"CAIRN_API_KEYS": f"alice:{key_of('alice')},bob:{key_of('bob')}"}
    with Server(tmp_path, env=keys) as server:
        alice, bob = http_as(server, bearer("alice")), http_as(server, bearer("bob"))
        assert server.http.get("/me").status_code == 401
        assert bob.get("/me").json() == {"identity": "bob"}
        summary = f"/threads/{alice.post('/threads', json={}).json()['thread_id']}/summary"
        assert alice.get(summary).json() == {"owner": "alice"}
        assert bob.get(summary).status_code == 500  # the SDK raised on a 404


@pytest.fixture
def with_middleware(tmp_path):
    (tmp_path / "webapp.py").write_text(WITH_MIDDLEWARE)
    return write_project(tmp_path, http={"app": "./webapp.py:app"})


@pytest.mark.long
def test_middleware_can_be_kept_to_the_apps_routes(with_middleware):
    env = {"CAIRN_APP_MIDDLEWARE": "custom-routes-only", "CAIRN_API_KEYS": f"alice:{key_of('alice')}"}
    with Server(with_middleware, env=env) as server:
        assert server.http.post("/mcp", follow_redirects=True).text == "mine"
        assert server.http.post("/mcp/", headers={"Host": "localhost"}).status_code == 400
        assert server.http.post("/threads", json={}, headers={"Host": "localhost"}).status_code == 401
        assert server.http.get("/count").json() == 403, "a public route calls the server as nobody"
        assert "the routes of http.app ask for no credentials" in server.log


@pytest.mark.long
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("import missing", r"http.app \(./webapp.py:app\) failed to load:.*No module named 'missing'"),
        ("app.router.routes = None", r"the routes of http.app \(./webapp.py:app\) failed to load:.*TypeError"),
        ("app.add_middleware(int)", "failed to start:.*its middleware raised:.*TypeError"),
        ("app.router.lifespan_context = lambda _: 1 / 0", "failed to start:.*its lifespan raised:.*ZeroDivisionError"),
    ],
)
def test_a_failure_to_start_names_its_part(mistake, message, tmp_path):
    (tmp_path / "webapp.py").write_text(f"from starlette.applications import Starlette\napp = Starlette()\n{mistake}")
    project = write_project(tmp_path, http={"app": "./webapp.py:app"})
    assert re.search(message, refusal(project), re.DOTALL)
