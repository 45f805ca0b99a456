"""copy_thread and delete_for_runs of the checkpointer that graphs are given, and its conformance on MongoDB."""

import uuid

import pytest

from harness import Server


@pytest.fixture(scope="module")
def client():
    with Server("forms", backend="mongo") as server:
        yield server.client


def call(client, method, *args, thread=None):
    return client.runs.wait(thread, "saver_method", input={"method": method, "args": args})["result"]


@pytest.mark.long
def test_every_capability_conforms_on_mongodb(client):
    report = client.runs.wait(None, "conformance", input={})["result"]
    assert len(report) == 8
    for capability, result in report.items():
        assert (result["detected"], result["failures"]) == (True, []), capability
        assert result["tests_passed"] > 0


def test_a_graph_copies_a_thread_and_deletes_a_run_of_it(client):
    thread, copy = client.threads.create()["thread_id"], str(uuid.uuid4())
    for word in "AB":
        client.runs.wait(thread, "delta", input={"log": [word]})
    both = client.threads.get_state(thread)["values"]
    assert call(client, "copy_thread", thread, copy) is None
    assert call(client, "copy_thread", thread, copy) == f"ValueError: copy_thread: thread {copy} already exists"

    assert call(client, "delete_for_runs", [client.runs.list(thread)[0]["run_id"]]) is None
    assert client.threads.get(thread)["values"] == {"log": ["A", "a"]}
    assert client.threads.get(copy)["values"] == both == {"log": ["A", "a", "B", "b"]}


def test_a_copy_of_the_running_thread_has_its_steps_so_far(client):
    thread, copy = client.threads.create()["thread_id"], str(uuid.uuid4())
    call(client, "copy_thread", thread, copy, thread=thread)
    state = client.threads.get_state(copy)
    assert (state["values"]["args"], state["next"]) == ([thread, copy], ["call_method"])
