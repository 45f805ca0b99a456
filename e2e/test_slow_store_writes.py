"""A write to the Store that is still on its way when its run ends."""

import json
import uuid

import pytest

from harness import PROJECTS, Server, eventually

DROPPED = "dropped a write to the store"


@pytest.fixture(scope="module", params=["py", "ts"])
def server(request, tmp_path_factory):
    source, config = f"{PROJECTS}/slow_store/graphs.{request.param}", tmp_path_factory.mktemp("slow") / "langgraph.json"
    graphs = {name: f"{source}:{name}" for name in ("plain", "cached")}
    index = {"embed": f"{source}:embed", "dims": 1, "fields": ["text"]}
    config.write_text(json.dumps({"graphs": graphs, "store": {"index": index}}))
    with Server(config, env={"CAIRN_WORKERS": 1}) as started:
        yield started


@pytest.fixture
def thread(server):
    return server.client.threads.create()["thread_id"]


@pytest.fixture
def key():
    return uuid.uuid4().hex


def stored(server, key):
    item = server.client.store.get_item(["notes"], key)
    return item and item["value"]["text"]


@pytest.mark.parametrize("graph", ["plain", "cached"])
def test_a_cancelled_runs_write_does_not_replace_the_next_runs(server, thread, key, graph, tmp_path):
    runs, gate, dropped = server.client.runs, tmp_path / "gate", server.log.count(DROPPED)
    runs.wait(thread, graph, input={"key": key, "text": "first"})
    runs.create(thread, graph, input={"text": str(gate)})
    eventually(gate.with_suffix(".reached").exists)
    runs.wait(thread, graph, input={"text": "newer"}, multitask_strategy="interrupt")
    gate.touch()
    eventually(lambda: server.log.count(DROPPED) > dropped or stored(server, key) != "newer")
    assert stored(server, key) == "newer"


def test_a_background_tasks_write_outlasts_its_thread(server, thread, key, tmp_path):
    gate = tmp_path / "gate"
    # With a factory's store, since in TypeScript a run waits for the writes to a node's.
    server.client.runs.wait(thread, "cached", input={"key": key, "text": str(gate), "in_background": True})
    eventually(gate.with_suffix(".reached").exists)
    server.client.threads.delete(thread)
    gate.touch()
    assert eventually(lambda: stored(server, key)) == str(gate)


def test_a_store_that_was_kept_from_a_failed_run_serves_later_runs(server, thread, key):
    with pytest.raises(Exception, match="as asked"):
        server.client.runs.wait(thread, "cached", input={"fails": True})
    server.client.runs.wait(thread, "cached", input={"key": key, "text": "later", "fails": False})
    assert stored(server, key) == "later"
