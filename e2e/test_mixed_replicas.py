"""Replicas whose graphs differ, as during a rolling deploy."""

import contextlib
import json

import pytest

from harness import PROJECTS, Server, eventually
from probed import DONE, QUICK, Probed, say

KEY = {"LANGGRAPH_AES_KEY": "k" * 32}


def lacking_job(full, folder):
    """A replica of the same deployment that has only the graph `line`."""
    config = folder / "langgraph.json"
    project = {"dependencies": [str(PROJECTS / "runs")], "graphs": {"line": f"{PROJECTS}/runs/shapes.py:graph"}}
    config.write_text(json.dumps(project))
    return Server(config, beside=full, env={"PROBE_DIR": full.probes, "LOG_JSON": "true", **KEY})


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with Probed(N_JOBS_PER_WORKER=1, **KEY) as full:
        full.client.assistants.update("job", name="edited")
        with lacking_job(full, tmp_path_factory.mktemp("project")) as lacking:
            yield full, lacking


def graphs_listed(server):
    return {assistant["graph_id"] for assistant in server.client.assistants.search(limit=100)}


def test_a_default_assistant_keeps_its_versions(replicas):
    for replica in replicas:
        assert [version["version"] for version in replica.client.assistants.get_versions("job")] == [2, 1]
        assert "job" in graphs_listed(replica)


@pytest.mark.parametrize("graph_column", ["job", None], ids=["recorded", "queued before the upgrade"])
def test_runs_wait_for_the_replica_that_has_their_graph(replicas, graph_column):
    full, lacking = replicas
    holder, _ = full.holding()
    thread = full.thread()
    run = thread.start(input=say("A"), metadata={"awkward": "\0 \\u0000"}, after_seconds=3600)
    full.sql("UPDATE runs SET graph_id = %s, due_at = now() WHERE run_id = %s", graph_column, run)
    # The queue is served in order, so by the end of this run the earlier one was passed over.
    assert full.thread().wait("line", input=say("B"))["log"] == ["B", "a", "b", "c"]
    assert thread.status(run) == "pending"
    holder.open()
    assert thread.join(run)["log"] == ["A", *DONE]
    assert eventually(lambda: {record["graph"] for record in lacking.logged("run ended")}) == {"line"}


def test_no_tick_is_skipped(replicas):
    full, lacking = replicas
    cron = lacking.client.crons.create("job", schedule="@yearly", input=say("A"))["cron_id"]
    for _ in range(5):
        ((due,),) = full.sql("UPDATE crons SET next_run_date = now() RETURNING next_run_date")
        lacking.client.crons.update(cron, metadata={"wakes": "this replica first"})
        eventually(lambda due=due: full.sql("SELECT 1 FROM crons WHERE next_run_date > %s", due), "the tick")
        assert full.sql("SELECT last_run_date, last_skip_date FROM crons") == [(due, None)]
    lacking.client.crons.delete(cron)


@pytest.mark.long
def test_work_outlives_a_graph_that_no_replica_has(tmp_path):
    with contextlib.ExitStack() as stack:
        full = stack.enter_context(Probed(BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS=0, **KEY))
        assistant = full.client.assistants.update("job", name="edited")["assistant_id"]
        cron = full.client.crons.create("job", schedule="@yearly", input=say("A"))["cron_id"]
        (kept, kept_run), *started = (full.holding() for _ in range(3))
        unstarted = kept.start(input=say("B"))
        lacking = stack.enter_context(lacking_job(full, tmp_path))
        assert full.stop() == 0
        full.sql("UPDATE crons SET next_run_date = now()")

        eventually(lambda: graphs_listed(lacking) == {"line"}, "the graph to be withdrawn")
        assert lacking.client.assistants.count() == 1
        assert lacking.client.assistants.get(assistant)["name"] == "edited"
        assert lacking.http.post("/runs", json=QUICK | {"assistant_id": assistant}).status_code == 404
        lacking.client.runs.cancel(kept.id, unstarted, wait=True)
        for (thread, run), action in zip(started, ["interrupt", "rollback"], strict=True):
            lacking.client.runs.cancel(thread.id, run, wait=True, action=action)
            assert lacking.client.threads.get(thread.id)["status"] == "idle"
        assert lacking.client.runs.get(kept.id, kept_run)["status"] == "pending"

        kept.open()
        full.start()
        assert kept.join(kept_run)["log"] == ["held", *DONE]
        assert [thread.log() for thread, _ in started] == [["held", "first"], []]
        assert full.client.assistants.get("job")["name"] == "edited"
        fired = eventually(lambda: (found := full.http.get(f"/runs/crons/{cron}").json())["last_run_date"] and found)
        assert fired["last_skip"] is None
