"""Crons through the official SDK, and their ticks across replicas and crashes."""

import json
import queue
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import psycopg
import pytest
from langgraph_sdk.errors import NotFoundError

from harness import PROJECTS, Server, eventually

EVERY_SECOND = "* * * * * *"
RARELY = "@every 1000h"
TOPIC = {"topic": "tides"}


@pytest.fixture(scope="module")
def shared():
    with Server("crons") as server:
        yield server


@pytest.fixture
def server(shared):
    yield shared
    for cron in shared.client.crons.search(limit=1000):
        shared.client.crons.delete(cron["cron_id"])


def new_thread(server):
    return server.client.threads.create()["thread_id"]


def read(server, cron):
    return server.http.get(f"/runs/crons/{cron['cron_id']}").raise_for_status().json()


def ticks(server, cron):
    query = "SELECT metadata->>'cron_scheduled_at' FROM runs WHERE metadata->>'cron_id' = %s ORDER BY created_at"
    return [datetime.fromisoformat(row[0]) for row in server.sql(query, cron["cron_id"])]


def fire_once(server, cron):
    before = read(server, cron)
    server.sql("UPDATE crons SET next_run_date = now() WHERE cron_id = %s", cron["cron_id"])
    eventually(lambda: any(read(server, cron)[key] != before[key] for key in ("last_run_date", "last_skip")), "a tick")


@pytest.mark.sdk
def test_a_cron_is_created_read_changed_and_deleted(server):
    crons, end = server.client.crons, datetime(2999, 1, 1, tzinfo=UTC)
    odd = {"text": "a\x00b", "big": 2**62}
    cron = crons.create(
        "report", schedule="30 9 * * 7", timezone=ZoneInfo("Asia/Tokyo"), input=odd, metadata=odd, end_time=end
    )
    assistant_id = server.client.assistants.search(graph_id="report")[0]["assistant_id"]
    when = {field: cron[field] for field in ("schedule", "timezone", "end_time")}
    config = {"configurable": {"cron_id": cron["cron_id"]}}
    assert cron["payload"] == {"assistant_id": assistant_id, "input": odd, "metadata": odd, "config": config, **when}
    assert cron["user_id"] == ""
    assert (cron["thread_id"], cron["enabled"], cron["on_run_completed"]) == (None, True, "delete")
    assert datetime.fromisoformat(cron["next_run_date"]).strftime("%a %H:%M%z") == "Sun 00:30+0000"
    assert read(server, cron) | {"now": None} == cron | {"now": None}
    assert crons.count(metadata=odd) == 1

    changed = crons.update(cron["cron_id"], timezone="UTC", metadata={"team": "b"}, on_run_completed="keep")
    assert datetime.fromisoformat(changed["next_run_date"]).strftime("%a %H:%M") == "Sun 09:30"
    assert datetime.fromisoformat(changed["end_time"]) == end
    assert (changed["metadata"], changed["payload"]["input"]) == (odd | {"team": "b"}, odd)
    assert changed["on_run_completed"] == "keep"
    assert crons.update(cron["cron_id"], end_time=None)["end_time"] is None
    naive = crons.update(cron["cron_id"], timezone="Asia/Tokyo", end_time=datetime(2999, 1, 1, 9))
    assert datetime.fromisoformat(naive["end_time"]) == end

    crons.delete(cron["cron_id"])
    assert server.http.get(f"/runs/crons/{cron['cron_id']}").status_code == 404
    for gone in (crons.delete, crons.update):
        with pytest.raises(NotFoundError):
            gone(cron["cron_id"])
    assert server.http.get("/info").json()["flags"]["crons"] is True


@pytest.mark.sdk
async def test_the_async_client_searches_and_counts(server):
    async with server.async_client() as client:
        crons, thread = client.crons, new_thread(server)
        late = await crons.create("report", schedule="@every 2000h", metadata={"team": "a"})
        soon = await crons.create_for_thread(thread, "report", schedule=RARELY, metadata={"team": "a"})
        off = await crons.create("report", schedule="0 0 29 2 *")
        assert datetime.fromisoformat(off["next_run_date"]).strftime("%d %b") == "29 Feb"
        assert (await crons.update(off["cron_id"], enabled=False))["next_run_date"] is None
        assert (soon["thread_id"], soon["on_run_completed"]) == (thread, None)

        for search, expected in [
            ({}, [off, soon, late]),
            ({"limit": 1, "offset": 1}, [soon]),
            ({"thread_id": thread}, [soon]),
            ({"enabled": False}, [off]),
            ({"assistant_id": "report", "metadata": {"team": "a"}}, [soon, late]),
            ({"assistant_id": "absent"}, []),
            ({"sort_by": "next_run_date", "sort_order": "asc"}, [soon, late, off]),
        ]:
            assert [c["cron_id"] for c in await crons.search(**search)] == [c["cron_id"] for c in expected], search
        assert set((await crons.search(select=["schedule", "now"]))[0]) == {"schedule", "now"}
        assert await crons.count(assistant_id=late["assistant_id"]) == 3
        await crons.delete(soon["cron_id"])
        assert await crons.count(thread_id=thread) == 0


def test_every_firing_uses_every_run_option(server):
    client, thread = server.client, new_thread(server)
    cron = client.crons.create_for_thread(
        thread,
        "report",
        schedule=RARELY,
        input=TOPIC,
        metadata={"team": "a"},
        config={"tags": ["nightly"]},
        context={"tone": "dry"},
        interrupt_before=["send"],
        stream_mode=["updates", "custom"],
        stream_subgraphs=True,
        stream_resumable=True,
        durability="exit",
        multitask_strategy="interrupt",
    )
    for firing in (1, 2):
        fire_once(server, cron)
        run = client.runs.list(thread)[0]
        client.runs.join(thread, run["run_id"])
        kwargs, state = run["kwargs"], client.threads.get_state(thread)
        assert (run["metadata"]["cron_id"], run["metadata"]["team"]) == (cron["cron_id"], "a")
        assert run["metadata"]["cron_scheduled_at"] == read(server, cron)["last_run_date"]
        assert (run["multitask_strategy"], kwargs["stream_mode"]) == ("interrupt", ["updates", "custom"])
        assert kwargs["subgraphs"] and kwargs["resumable"]
        assert kwargs["config"]["configurable"]["cron_id"] == cron["cron_id"]
        seen = {"context": {"tone": "dry"}, "tags": ["nightly"], "cron_id": cron["cron_id"]}
        assert (state["values"], state["next"]) == (TOPIC | {"seen": seen}, ["send"])
        assert len(client.threads.get_history(thread)) == firing, "durability exit writes one checkpoint a run"

    client.crons.update(cron["cron_id"], interrupt_before=[], input={"topic": "moons"})
    fire_once(server, cron)
    values = client.runs.join(thread, client.runs.list(thread)[0]["run_id"])
    assert (values["topic"], values["sent"]) == ("moons", True)


def test_each_firing_calls_the_webhook_until_it_is_cleared(serve, tmp_path):
    calls = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        project = {
            "dependencies": ["."],
            "graphs": {"report": f"{PROJECTS}/crons/graphs.py:report"},
            "webhooks": {"url": {"disable_loopback": False}},
        }
        (tmp_path / "langgraph.json").write_text(json.dumps(project))
        server = serve(tmp_path)
        url = f"http://127.0.0.1:{receiver.server_port}/done"
        cron = server.client.crons.create("report", schedule=RARELY, input=TOPIC, webhook=url)
        for _ in range(2):
            fire_once(server, cron)
            call = calls.get(timeout=60)
            assert (call["status"], call["metadata"]["cron_id"]) == ("success", cron["cron_id"])
        receiver.shutdown()
    cleared = server.http.patch(f"/runs/crons/{cron['cron_id']}", json={"webhook": None}).json()
    assert cleared["payload"]["webhook"] is None


# Records each advance of a cron in its own transaction, as a witness that is independent of the runs.
WITNESS = """
    CREATE TABLE advances (cron_id uuid, tick timestamptz);
    CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        INSERT INTO advances VALUES (old.cron_id, old.next_run_date);
        PERFORM pg_advisory_xact_lock_shared(hashtext(current_schema()));
        RETURN new;
    END $$;
    CREATE TRIGGER witness AFTER UPDATE ON crons FOR EACH ROW
    WHEN (new.enabled AND new.next_run_date <> old.next_run_date) EXECUTE FUNCTION witness()
"""


@pytest.mark.long
def test_each_tick_fires_once_across_replicas_and_crashes(serve):
    first = serve("crons")
    second, third = (serve("crons", beside=first) for _ in range(2))
    first.sql(WITNESS)
    settings = {"schedule": EVERY_SECOND, "input": TOPIC}
    crons = [first.client.crons.create_for_thread(new_thread(first), "report", **settings) for _ in range(2)]
    crons += [second.client.crons.create("report", on_run_completed="keep", **settings) for _ in range(2)]

    def two_more_ticks():
        goals = [len(ticks(first, cron)) + 2 for cron in crons]
        eventually(lambda: all(len(ticks(first, c)) >= n for c, n in zip(crons, goals, strict=True)), "more ticks")

    two_more_ticks()
    third.kill()
    two_more_ticks()

    # The witness holds both survivors between making a run and committing it, and there they die.
    with psycopg.connect(first.database) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [first.schema])
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
        eventually(lambda: first.sql(waiting, gate.info.backend_pid) == [(2,)], "both to be half-way")
        first.kill()
        second.kill()
    owed = dict(first.sql("SELECT cron_id::text, next_run_date FROM crons"))
    eventually(lambda: first.sql("SELECT now()")[0][0] > max(owed.values()) + timedelta(seconds=3), "missed ticks")
    [(restarted,)] = first.sql("SELECT now()")
    first.start()
    two_more_ticks()

    for cron in crons:
        first.client.crons.update(cron["cron_id"], enabled=False)
        fired = ticks(first, cron)
        advanced = [row[0] for row in first.sql("SELECT tick FROM advances WHERE cron_id = %s", cron["cron_id"])]
        assert fired == sorted(advanced)
        assert set(Counter(fired).values()) == {1}
        assert [tick for tick in fired if owed[cron["cron_id"]] <= tick <= restarted] == [owed[cron["cron_id"]]]
    eventually(lambda: first.sql("SELECT DISTINCT status FROM runs") == [("success",)], "every run to succeed")
