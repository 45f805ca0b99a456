"""Lists that are larger than what the server keeps in memory at a time. bench/test_lists_scale.py has larger ones."""

import contextlib
import json
import socket

import httpx
import pytest

from harness import Server
from integrity_support import CHECKPOINT, flip, records
from list_support import MIB, drain, long_chat, needs_proc, noise, watching_memory

STEPS = 24
no_worker = pytest.mark.python_only("no worker is involved")


@pytest.fixture(scope="module")
def server(language):
    env = {"LANGGRAPH_POSTGRES_POOL_MAX_SIZE": 4, "LOG_JSON": "true"}
    with Server("lists", language=language, env=env) as started:
        yield started


def large_chat(server, graph="chat", steps=STEPS):
    return long_chat(server, graph, messages=4, size=MIB // 4, steps=steps)


@pytest.fixture(scope="module")
def chat(server):
    return large_chat(server)


def history(server, thread, **body):
    return server.http.post(f"/threads/{thread}/history", json={"limit": 1000} | body).raise_for_status().json()


def steps_of(states):
    return [state["metadata"]["step"] for state in states]


@contextlib.contextmanager
def half_read(server, method, path, **request):
    """Yields a function that reads the rest. Until then, small socket buffers hold the server back."""
    transport = httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)])
    with (
        httpx.Client(base_url=server.url, transport=transport, timeout=120, trust_env=False) as client,
        client.stream(method, path, **request) as response,
    ):
        assert response.status_code == 200
        yield lambda: json.loads(response.read())


@pytest.mark.parametrize("graph", ["chat", "delta_chat", "nested_chat"])
def test_a_long_history_has_each_state_once_and_in_order(server, chat, graph):
    thread = chat if graph == "chat" else large_chat(server, graph)
    where = {"checkpoint": {"checkpoint_ns": "inner"}} if graph == "nested_chat" else {}
    states = history(server, thread, **where)
    assert steps_of(states) == [*range(STEPS, -2, -1)]
    assert [len(state["values"]["messages"]) for state in states[:-1]] == [*range(STEPS + 4, 3, -1)]
    before = states[2]["checkpoint"]["checkpoint_id"]
    assert history(server, thread, before=before, limit=10, **where) == states[3:13]
    assert steps_of(history(server, thread, metadata={"source": "loop"}, select=["metadata"], **where)) == [
        *range(STEPS, -1, -1)
    ]


def test_many_small_checkpoints_are_all_listed(server):
    thread = long_chat(server, "chat", messages=0, steps=130)
    assert steps_of(history(server, thread, select=["metadata"])) == [*range(130, -2, -1)]
    assert steps_of(history(server, thread, select=["metadata"], limit=65)) == [*range(130, 65, -1)]
    whole = server.http.get(f"/threads/{thread}/timeline", params={"limit": 1000}).json()
    assert [outline["step"] for outline in whole] == [*range(130, -2, -1)]
    assert server.http.get(f"/threads/{thread}/timeline", params={"limit": 101}).json() == whole[:101]


@needs_proc
@pytest.mark.long
def test_memory_does_not_follow_the_length_of_a_history(server):
    thread = large_chat(server, steps=150)
    with watching_memory(server) as usage:
        assert drain(server, "GET", f"/threads/{thread}/history", params={"limit": 1000}) > 150 * MIB
    assert all(peak - before < 150 for before, peak in usage.values()), usage


def test_clients_that_stop_reading_hold_no_connection_and_stall_no_worker(server, chat):
    with contextlib.ExitStack() as stack:
        path = f"/threads/{chat}/history"
        waiting = [stack.enter_context(half_read(server, "GET", path, params={"limit": 1000})) for _ in range(5)]
        assert len(history(server, long_chat(server, "chat", messages=1, steps=1))) == 3
        assert steps_of(waiting[0]()) == [*range(STEPS, -2, -1)]


def test_a_failure_has_its_status_before_the_reply_begins_and_cuts_it_afterwards(server):
    thread = long_chat(server, "chat", messages=1, size=MIB // 8, steps=70)
    damaged, following = records(server, thread, CHECKPOINT)[2:4]
    flip(server, damaged)
    early = server.http.get(f"/threads/{thread}/history", params={"before": following.checkpoint})
    assert early.status_code == 500 and damaged.checkpoint in early.json()["detail"]
    with pytest.raises(httpx.RemoteProtocolError):
        drain(server, "GET", f"/threads/{thread}/history", params={"limit": 1000})
    [logged] = server.logged("a list failed after its reply had begun, so the connection was cut")
    assert damaged.checkpoint in logged["error"]


def test_a_history_whose_thread_is_deleted_meanwhile_does_not_pass_for_whole(server):
    thread = large_chat(server)
    with half_read(server, "GET", f"/threads/{thread}/history", params={"limit": 1000}) as rest:
        server.client.threads.delete(thread)
        with pytest.raises(httpx.RemoteProtocolError):
            rest()


@no_worker
def test_a_long_list_of_plain_checkpoints(server):
    thread, text, parent = server.client.threads.create()["thread_id"], noise(MIB), None
    for step in range(12):
        body = {"parent_checkpoint_id": parent, "values": {"step": step, "text": text}}
        parent = server.http.post(f"/threads/{thread}/checkpoints", json=body).json()["checkpoint_id"]
    for route in ("checkpoints", "history"):
        found = server.http.get(f"/threads/{thread}/{route}", params={"limit": 11}).json()
        assert [item["values"] for item in found] == [{"step": step, "text": text} for step in range(11, 0, -1)]


@no_worker
def test_a_search_leaves_out_a_thread_that_stops_matching_before_its_turn(server):
    metadata = {"owner": "ada", "text": noise(MIB)}
    made = [server.client.threads.create(metadata=metadata)["thread_id"] for _ in range(24)]
    search = {"metadata": {"owner": "ada"}, "limit": 23, "sort_by": "created_at", "sort_order": "asc"}
    whole = server.http.post("/threads/search", json=search)
    assert whole.headers["X-Pagination-Next"] == "23"
    assert [(thread["thread_id"], thread["metadata"]) for thread in whole.json()] == [(t, metadata) for t in made[:23]]
    with half_read(server, "POST", "/threads/search", json=search) as rest:
        server.client.threads.update(made[21], metadata={"owner": "bob"})
        assert [thread["thread_id"] for thread in rest()] == [*made[:21], made[22]]


@no_worker
def test_long_lists_of_runs_assistants_and_crons(server):
    client, metadata = server.client, {"kind": "large", "text": noise(MIB)}
    thread, wanted = client.threads.create()["thread_id"], {"metadata": {"kind": "large"}, "limit": 7}
    runs = [client.runs.create(thread, "chat", metadata=metadata, after_seconds=3600)["run_id"] for _ in range(8)]
    assistants = [client.assistants.create("chat", metadata=metadata)["assistant_id"] for _ in range(8)]
    crons = [client.crons.create("chat", schedule="0 0 1 1 *", metadata=metadata)["cron_id"] for _ in range(8)]
    for number in range(7):
        client.assistants.update(assistants[0], name=str(number))
    for response, field, made in [
        (server.http.get(f"/threads/{thread}/runs", params={"limit": 7}), "run_id", runs),
        (server.http.post("/runs/search", json={"thread_id": thread, "limit": 7}), "run_id", runs),
        (server.http.post("/assistants/search", json=wanted), "assistant_id", assistants),
        (server.http.post(f"/assistants/{assistants[0]}/versions", json=wanted), "version", range(1, 9)),
        (server.http.post("/runs/crons/search", json=wanted), "cron_id", crons),
    ]:
        assert "Content-Length" not in response.headers, response.url
        assert [item[field] for item in response.json()] == [*made[:0:-1]]
        assert all(item["metadata"]["text"] == metadata["text"] for item in response.json())


@no_worker
def test_a_long_store_search_shows_each_item_as_it_is_at_its_turn(server):
    store, value = server.client.store, {"kind": "large", "text": noise(MIB)}
    for key in range(24):
        store.put_item(["large"], str(key), value)
    search = {"namespace_prefix": ["large"], "filter": {"kind": "large"}, "limit": 100}
    with half_read(server, "POST", "/store/items/search", json=search) as rest:
        store.delete_item(["large"], "0")
        store.put_item(["large"], "1", {"kind": "other"})
        store.put_item(["large"], "2", {"kind": "large"})
        found = [(item["key"], item["value"]) for item in rest()["items"]]
    assert found == [*((str(key), value) for key in range(23, 2, -1)), ("2", {"kind": "large"})]
