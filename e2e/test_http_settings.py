"""The SDK follows a Location behind http.mount_prefix."""

import pytest
from langgraph_sdk import get_sync_client

from harness import Server
from small_project import write_project

HELLO = {"messages": [{"role": "user", "content": "hi"}]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    http = {"mount_prefix": "/api/agents/"}
    with Server(write_project(tmp_path_factory.mktemp("project"), http=http)) as server:
        yield server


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
