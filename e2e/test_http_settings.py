"""http.mount_prefix and http.disable_*."""

import pytest
from langgraph_sdk import get_sync_client

from harness import Server
from small_project import write_project

HELLO = {"messages": [{"role": "user", "content": "hi"}]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    http = {"mount_prefix": "/api/agents/", "disable_assistants": True, "disable_store": True, "disable_meta": True}
    with Server(write_project(tmp_path_factory.mktemp("project"), http=http)) as server:
        yield server


def test_routes_are_under_the_prefix_and_probes_at_the_root_too(server):
    for path in ("/", "/ok", "/ready", "/api/agents", "/api/agents/", "/api/agents/ok"):
        assert server.http.get(path).status_code == 200, path
    for path in ("/threads", "/api/agentsthreads", "/api/threads"):
        assert "the routes are under /api/agents" in server.http.post(path).json()["detail"]


def test_the_sdk_can_follow_a_location(server):
    client = get_sync_client(url=server.url + "/api/agents", api_key=None)
    thread, created = client.threads.create()["thread_id"], []
    assert (
        client.runs.wait(thread, "agent", input=HELLO, on_run_created=created.append)["messages"][-1]["content"]
        == "one"
    )
    assert created[0]["thread_id"] == thread

    waited = server.http.post(f"/api/agents/threads/{thread}/runs/wait", json={"assistant_id": "agent", "input": HELLO})
    assert client.http.get(waited.headers["Location"]) == waited.json()


def test_disabled_groups_are_gone(server):
    for route in (
        "POST /assistants/search",
        "GET /assistants/agent",
        "POST /store/namespaces",
        "GET /info",
        "GET /metrics",
    ):
        method, path = route.split()
        answer = server.http.request(method, "/api/agents" + path)
        assert (answer.status_code, answer.json()["detail"]) == (404, f"no route {route}")
    assert server.http.get("/metrics").status_code == 404
