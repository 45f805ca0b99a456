"""FF_RESUME_DRAINED_RUNS, with graphs that call RunControl.request_drain()."""

import pytest

from harness import Server


@pytest.fixture(scope="module")
def server():
    with Server("draining", env={"FF_RESUME_DRAINED_RUNS": "true", "BG_JOB_MAX_RETRIES": 0}) as server:
        yield server


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("graph", ["python", "js"])
def test_a_drained_run_goes_on_and_repeats_no_step(server, graph, durability):
    client = server.client
    thread = client.threads.create()["thread_id"]
    result = client.runs.wait(thread, graph, input={"log": ["input"]}, durability=durability)
    assert result == {"log": ["input", "a1", "b2", "c3", "d3"]}
    assert [run["status"] for run in client.runs.list(thread)] == ["success"]
