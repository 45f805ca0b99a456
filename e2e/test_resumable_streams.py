"""Resuming, heartbeats, gaps and the thread stream. `home` executes every run; `away` only serves requests."""

import contextlib
from itertools import islice

import pytest
from langgraph_sdk import get_sync_client

from harness import Server, eventually
from proxy import Proxy
from replicas import (
    HEARTBEAT,
    Job,
    names,
    new_thread,
    numbers,
    parse,
    read_all,
    read_until,
    run_id,
    start_together,
    stream,
)

HEARTBEAT_SECONDS = 0.1
RESUMABLE = {"stream_mode": "custom", "stream_resumable": True}


@pytest.fixture(scope="module")
def replicas():
    env = {"CAIRN_HEARTBEAT_SECONDS": HEARTBEAT_SECONDS}
    with contextlib.ExitStack() as stack:
        home = Server("replicas", env=env)
        start_together(stack, home, away := Server("replicas", beside=home, env=env, args=["--role", "api"]))
        yield {"home": home, "away": away}


@pytest.fixture
def home(replicas):
    return replicas["home"]


@pytest.fixture(params=["home", "away"])
def server(request, replicas):
    return replicas[request.param]


def finished(server, job, thread=None, **options):
    run = job.create(server, thread, **options)
    server.http.get(f"{run}/join").raise_for_status()
    return run


def is_run_done(event):
    return event.data.get("status") == "run_done"


@pytest.mark.parametrize("running", [True, False])
def test_exactly_the_events_after_the_four_hundredth_follow(home, server, tmp_path, running):
    job = Job(tmp_path, held=running, burst=1000)
    run = job.create(home, **RESUMABLE) if running else finished(home, job, **RESUMABLE)
    with stream(server, run, after=-1) as events:
        before = read_until(events, lambda event: event.data.get("number") == 400)
    with stream(server, run, after=before[-1].id) as events:
        job.release()
        after = list(events)
    assert numbers(after) == list(range(401, 1001))
    assert names(after) == ["custom"] * 601 + ["end"]
    ids = [event.id for event in before + after[:-1]]
    assert ids == sorted(set(ids))


def test_a_heartbeat_ends_no_event_of_a_run(home, tmp_path):
    """After an id, the JavaScript SDK 1.9 makes an event whose data is null of every blank line."""
    job = Job(tmp_path)
    with home.http.stream("POST", "/runs/stream", json=job.body(stream_mode="custom")) as response:
        lines = response.iter_lines()
        seen = read_until(lines, lambda line: line.startswith("id: "))
        seen += read_until(lines, lambda line: line == ": heartbeat")
        job.release()
        seen += lines
    assert seen.count("") == sum(line.startswith("data: ") for line in seen)


def test_heartbeats_carry_a_silent_node_through_a_proxy_with_an_idle_limit(home, tmp_path):
    job, idle_limit = Job(tmp_path), 2
    silence = int(1.5 * idle_limit / HEARTBEAT_SECONDS)
    with Proxy(home, idle_limit) as proxy, contextlib.ExitStack() as stack:
        events, result = (
            stack.enter_context(
                home.http.stream("POST", f"{proxy.url}/runs/{route}", json=job.body(stream_mode="custom"))
            )
            for route in ("stream", "wait")
        )
        events = parse(events, heartbeats=True)
        read_until(events, lambda event: event.name == "metadata")
        assert list(islice(events, silence)) == [HEARTBEAT] * silence
        job.release()
        assert [event.name for event in events if event != HEARTBEAT] == ["custom", "end"]
        assert result.read().startswith(b"\n")
        assert result.json()["log"] == job.log


def test_an_idle_thread_subscription_outlives_its_registration(replicas, tmp_path):
    home, away = replicas["home"], replicas["away"]
    thread = new_thread(home)
    of_thread = "storage_key = (SELECT storage_key FROM threads WHERE thread_id = %s)"
    with stream(away, f"/threads/{thread}") as events:
        # As if minutes had passed: only the replica's own renewal keeps the subscription known.
        home.sql(f"UPDATE watchers SET until = now() WHERE {of_thread}", thread)
        eventually(lambda: home.sql(f"SELECT 1 FROM watchers WHERE until > now() AND {of_thread}", thread), "renewal")
        Job(tmp_path, held=False, burst=3).create(home, thread, stream_mode="custom")
        seen = read_until(events, is_run_done)
    assert names(seen) == ["metadata", *["custom"] * 4, "metadata"]


def test_a_cancelled_run_replays_what_it_had_streamed(home, server, tmp_path):
    job, thread = Job(tmp_path, burst=5), new_thread(home)
    run = job.create(home, thread, **RESUMABLE)
    with stream(home, run, after=-1) as events:
        sent = read_until(events, lambda event: event.data.get("number") == 5)
    assert server.http.post(f"{run}/cancel?wait=1").status_code == 204
    *replayed, end = read_all(server, run, after=-1)
    assert replayed == sent
    assert end.data["status"] == "interrupted"
    state = server.client.threads.get_state(thread)
    assert (state["values"]["log"], state["next"]) == (["a:first"], ["second"])


@pytest.mark.parametrize("form", ["-1", "0", "-", "0-0"])
def test_every_way_to_ask_for_the_start(server, tmp_path, form):
    run = finished(server, Job(tmp_path, held=False, burst=2), **RESUMABLE)
    assert names(read_all(server, run, after=form)) == ["metadata", "custom", "custom", "custom", "end"]


@pytest.mark.parametrize("form", ["soon", "-2", "1.5", "1700000000000-0", str(2**52), str(2**70)])
def test_an_id_that_was_never_given_is_refused(home, tmp_path, form):
    run = finished(home, Job(tmp_path, held=False), **RESUMABLE)
    response = home.http.get(f"{run}/stream", headers={"Last-Event-ID": form})
    assert response.status_code == 422
    assert "Last-Event-ID" in response.json()["detail"]


def test_joining_a_finished_run_gives_only_its_end(server, tmp_path):
    job = Job(tmp_path, held=False, burst=2)
    resumable, plain = finished(server, job, **RESUMABLE), finished(server, job)
    last = read_all(server, resumable, after=-1)[-2].id
    for run, after in [(resumable, None), (resumable, last), (plain, None)]:
        (end,) = read_all(server, run, after=after)
        assert end.data == {"run_id": run_id(run), "status": "success"}


def test_a_replay_of_a_run_that_kept_no_events_gives_a_gap_and_the_result(server, tmp_path):
    job = Job(tmp_path, held=False)
    gap, values, _ = read_all(server, finished(server, job, stream_mode="values"), after=-1)
    assert (gap.name, values.data["log"]) == ("gap", job.log)


def test_joining_a_failed_run_gives_its_error(server, tmp_path):
    error, end = read_all(server, finished(server, Job(tmp_path, held=False, fail=True)))
    assert (error.name, error.data["message"], end.data["status"]) == ("error", "asked to fail", "error")


def test_without_an_id_a_joiner_gets_only_what_follows(home, server, tmp_path):
    job = Job(tmp_path, burst=3)
    run = job.create(home, **RESUMABLE)
    with stream(home, run, after=-1) as events:
        read_until(events, lambda event: event.data.get("number") == 3)
    written = "SELECT 1 FROM event_attempts WHERE run_id = %s AND last_id %% 1024 = 4"
    eventually(lambda: home.sql(written, run_id(run)), "the events to be written out")
    with stream(server, run) as events:
        job.release()
        assert [event.data for event in events][:-1] == [{"passed": True}]


def test_location_keeps_the_filter(home, tmp_path):
    thread = new_thread(home)
    run = finished(home, Job(tmp_path, held=False), thread, stream_mode=["custom", "updates"], stream_resumable=True)
    location = home.http.get(f"{run}/stream", params={"stream_mode": "updates"}).headers["location"]
    with home.http.stream("GET", location, headers={"Last-Event-ID": "-1"}) as response:
        assert names(parse(response)) == ["updates", "updates", "updates", "end"]


@pytest.mark.parametrize("stateless", [False, True])
def test_the_sdk_reconnects_by_itself_to_another_replica(replicas, tmp_path, stateless):
    job = Job(tmp_path, burst=20)
    thread = None if stateless else new_thread(replicas["home"])
    with Proxy(replicas["home"]) as proxy:
        parts = get_sync_client(url=proxy.url, api_key=None).runs.stream(thread, "steps", input=job.input, **RESUMABLE)
        seen = read_until(parts, lambda part: (part.data or {}).get("number") == 20)
        proxy.target = replicas["away"]
        proxy.cut()
        # The run ends before the client is back.
        job.release()
        active = "SELECT 1 FROM runs WHERE run_id = %s AND status = 'running'"
        eventually(lambda: not replicas["home"].sql(active, seen[0].data["run_id"]), "the run to end")
        seen += parts
        assert len(proxy.clients) == 2
    assert [part.event for part in seen] == ["metadata", *["custom"] * 21]


def test_a_slow_client_does_not_hold_up_its_run_and_misses_nothing(home, server, tmp_path):
    job, thread = Job(tmp_path, held=False, burst=240, padding=100_000), new_thread(home)
    with stream(server, f"/threads/{thread}/runs", body=job.body(stream_mode="custom")) as events:
        eventually(lambda: home.client.threads.get(thread)["status"] == "idle", "the run to end unread")
        seen = list(events)
    assert numbers(seen) == list(range(1, 241))
    assert names(seen) == ["metadata", *["custom"] * 241, "end"]


def test_expired_events_give_a_gap(serve, tmp_path):
    server = serve("replicas", env={"RESUMABLE_STREAM_TTL_SECONDS": 0.1})
    job, thread = Job(tmp_path, held=False, burst=3), new_thread(server)
    body = job.body(stream_mode=["custom", "values"], stream_resumable=True)
    stateless, *_ = read_all(server, "/runs", body=body)
    first, *_ = read_all(server, f"/threads/{thread}/runs", body=body)
    eventually(lambda: server.sql("SELECT count(*) FROM event_attempts") == [(0,)], "the events to expire")
    for after in (first.id, -1):
        gap, values, end = read_all(server, f"/threads/{thread}/runs/{first.data['run_id']}", after=after)
        assert (gap.name, values.data["log"], end.data["status"]) == ("gap", job.log, "success")
    with stream(server, f"/threads/{thread}", after=first.id) as events:
        assert next(events).name == "gap"
    path = f"/runs/{stateless.data['run_id']}/stream"
    eventually(lambda: not server.sql("SELECT 1 FROM stateless_endings"), "the stateless run to be forgotten")
    assert server.http.get(path, headers={"Last-Event-ID": "-1"}).status_code == 404


def test_the_thread_stream_resumes_across_runs(home, server, tmp_path):
    thread = new_thread(home)
    runs = [run_id(finished(home, Job(tmp_path, held=False, burst=2), thread, **RESUMABLE)) for _ in range(2)]

    def join(count, **options):
        with contextlib.closing(server.client.threads.join_stream(thread, **options)) as parts:
            return list(islice(parts, count))

    everything = join(10, last_event_id="-")
    assert [part.event for part in everything] == ["metadata", *["custom"] * 3, "metadata"] * 2
    assert [part.data["run_id"] for part in everything if part.event == "metadata"] == [runs[0]] * 2 + [runs[1]] * 2
    for position in (2, 4):
        assert join(9 - position, last_event_id=everything[position].id) == everything[position + 1 :]
    lifecycle = join(3, last_event_id=everything[0].id, stream_mode="lifecycle")
    assert lifecycle == [everything[4], everything[5], everything[9]]
    states = join(2, last_event_id="-", stream_mode="state_update")
    assert [len(part.data["values"]["log"]) for part in states] == [3, 6]


def test_the_thread_stream_announces_runs_that_it_cannot_replay(home, server, tmp_path):
    thread, job = new_thread(home), Job(tmp_path, held=False)
    finished(home, job, thread, **RESUMABLE)
    with stream(home, f"/threads/{thread}", after="-") as events:
        last = read_until(events, is_run_done)[-1]
    finished(home, job, thread)
    with stream(server, f"/threads/{thread}", after=last.id) as events:
        job.create(home, thread, **RESUMABLE)
        assert names(read_until(events, is_run_done)) == ["gap", "metadata", "custom", "metadata"]
