"""Statistics, runs across threads and the timeline, as a real graph makes them."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from harness import Server


@pytest.fixture(scope="module")
def server():
    with Server("console") as started:
        yield started


def ask(server, method, path, **options):
    response = server.http.request(method, path, **options)
    assert response.status_code == 200, response.text
    return response.json()


def research(server, **brief):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "research", input={"topic": "tin", **brief}, raise_error=False)
    return thread


def timeline(server, thread, **params):
    return ask(server, "GET", f"/threads/{thread}/timeline", params=params)


def runs(server, **search):
    return ask(server, "POST", "/runs/search", json=search)


def test_the_timeline_agrees_with_the_history(server):
    thread = research(server, review=True)
    history = server.client.threads.get_history(thread, limit=100)
    outlines = timeline(server, thread)
    assert [outline["next"] for outline in outlines] == [
        ["review"],
        ["write"],
        ["search", "search"],
        ["plan"],
        ["__start__"],
    ]
    for outline, state in zip(outlines, history, strict=True):
        assert outline["checkpoint_id"] == state["checkpoint"]["checkpoint_id"]
        assert outline["parent_checkpoint_id"] == (state["parent_checkpoint"] or {}).get("checkpoint_id")
        assert [outline[key] for key in ("step", "source", "run_id")] == [
            state["metadata"][key] for key in ("step", "source", "run_id")
        ]
        apart = datetime.fromisoformat(outline["created_at"]) - datetime.fromisoformat(state["created_at"])
        assert abs(apart) < timedelta(seconds=30)
    assert [outline["interrupted"] for outline in outlines] == [True, False, False, False, False]
    assert outlines[0]["state_bytes"] > outlines[2]["state_bytes"] > 0
    assert (
        0 < sum(o["stored_bytes"] for o in outlines) <= ask(server, "GET", f"/threads/{thread}/storage")["total_bytes"]
    )

    inner = timeline(server, thread, checkpoint_ns=history[1]["tasks"][0]["checkpoint"]["checkpoint_ns"])
    assert [outline["next"] for outline in inner] == [[], ["compose"], ["outline"], ["__start__"]]


def test_a_failed_run_has_its_traceback_only_in_its_report(server):
    thread = research(server, topic="paywall \x00", sources=1)
    [report] = runs(server, thread_id=thread, status="error")
    assert report["error"]["error"] == "PermissionError"
    assert "graphs.py" in report["traceback"]
    assert "in search" in report["traceback"]
    assert "graphs.py" not in server.http.get(f"/threads/{thread}/runs/{report['run_id']}").text
    assert timeline(server, thread)[0]["failed"]
    assert runs(server, run_id=report["run_id"]) == [report]
    assert runs(server, thread_id=thread, status="success") == []
    assert runs(server, assistant_id=str(uuid.uuid4())) == []


def test_a_report_lists_the_attempts_that_were_lost(server, tmp_path):
    [report] = runs(server, thread_id=research(server, topic=f"crash-once {tmp_path / 'crashed'}"))
    assert (report["status"], report["attempt"], report["error"], report["traceback"]) == ("success", 2, None, None)
    [setback] = report["setbacks"]
    assert (setback["attempt"], setback["error"]["error"]) == (1, "ServerError")
    moments = [report["started_at"], setback["ended_at"], report["ended_at"]]
    assert moments == sorted(moments, key=datetime.fromisoformat)


def test_stats_count_runs_in_their_periods(server):
    server.sql("UPDATE runs SET created_at = created_at - interval '1 year'")
    before = ask(server, "GET", "/stats")
    assert before["runs"]["median_seconds"] is None
    moved = research(server)
    server.sql("UPDATE runs SET created_at = created_at - interval '3 hours' WHERE thread_id = %s", moved)
    research(server, topic="paywall")
    research(server, review=True)
    server.client.runs.create(moved, "research", input={"topic": "later"}, after_seconds=3600)

    stats = ask(server, "GET", "/stats", params={"period_seconds": 3600, "periods": 6})
    periods = stats["runs"]["periods"]
    assert len(periods) == 6
    totals = {status: sum(period[status] for period in periods) for status in ("success", "error", "pending")}
    assert totals == {"success": 2, "error": 1, "pending": 1}
    [(created,)] = server.sql("SELECT min(created_at) FROM runs WHERE thread_id = %s", moved)
    first = next(period for period in periods if period["success"])
    assert datetime.fromisoformat(first["start"]) == created.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    assert 0 < stats["runs"]["median_seconds"] <= stats["runs"]["p95_seconds"]
    assert stats["queue"] == {"running": 0, "waiting": 0, "scheduled": 1, "longest_wait_seconds": None}
    assert [worker["pid"] for worker in stats["workers"]] == server.worker_pids()
    gained = {status: count - before["threads"][status] for status, count in stats["threads"].items()}
    assert gained == {"idle": 0, "busy": 1, "interrupted": 1, "error": 1}


def test_storage_stats_measure_the_latest_threads(server):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "long_chat", input={"steps": 50, "turns": 10, "spread": True})
    own = ask(server, "GET", f"/threads/{thread}/storage")
    stats = ask(server, "GET", "/stats/storage", params={"threads": 1})
    assert (stats["threads"], stats["checkpoints"], stats["stored_bytes"]) == (1, 52, own["total_bytes"])
    saved = own["channel_values"]["content_bytes"] - own["channel_values"]["bytes"]
    assert stats["whole_bytes"] - stats["stored_bytes"] == saved > 5 * own["channel_values"]["bytes"]
