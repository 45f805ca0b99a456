"""Values that JSON, PostgreSQL or an event stream has no room for break nothing."""

import json
import uuid

import pytest

from harness import Server
from strict_json import call, ok

MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug", "events", "messages-tuple"]

# What the graph makes, by its name there, and how clients see it.
MADE = {
    "nul": "a\x00b",
    "surrogate": "a\ufffdb",
    "line breaks": "a\r\n\ndata: b\u2028\x85",
    "not finite": [None, None, None],
    "beyond 64 bits": [2**64, -(2**70)],
    "beyond a double": "1" + "0" * 400,
    "5000 digits": "1" + "0" * 5000,
    "odd keys": {"1": "a", "null": "b", "[1,2]": "c", "\x00": "d"},
    "surrogate key": {"\ufffd": 1},
    "bytes": "/wA=",
    "set": [1],
    "date": "2030-01-31",
    "decimal": 1.1,
    "uuid": str(uuid.UUID(int=1)),
    "path": "/a",
    "enum": "red",
    "dataclass": {"x": None, "name": "\x00"},
    "object": None,
    "cycle": [1, None],
}

# JSON as a client sends it, and how it comes back from a graph.
SENT = {
    "nul": (r'{"a\u0000":"b\u0000"}', {"a\x00": "b\x00"}),
    "surrogates": (r'{"\udc00":"\ud83d\ud83d\ude00"}', {"\ufffd": "\ufffd😀"}),
    "escaped backslash": (r'"\\u0000\\ud83d"', r"\u0000\ud83d"),
    "beyond 64 bits": (str(2**70 + 1), 2**70 + 1),
    "beyond a double": (str(10**400), str(10**400)),
    "huge exponent": ("1e999999", None),
    "tiny exponent": ("1e-999999", 0),
    "sql": (json.dumps("'); DROP TABLE cairn.threads; -- $1 ? %"), "'); DROP TABLE cairn.threads; -- $1 ? %"),
    "deep": ("[" * 190 + "]" * 190, json.loads("[" * 190 + "]" * 190)),
}


@pytest.fixture(scope="module")
def server():
    with Server("awkward") as started:
        yield started


@pytest.fixture
def thread(server):
    """A thread's path. After the test it must still be listed, read and run."""
    thread_id = server.client.threads.create()["thread_id"]
    yield f"/threads/{thread_id}"
    assert len(server.client.threads.search(ids=[thread_id])) == 1
    assert server.client.threads.get(thread_id)["thread_id"] == thread_id
    assert server.client.threads.get_history(thread_id, limit=100)
    assert server.client.runs.list(thread_id)
    plain = {"make": "", "then": "", "size": 0, "value": "plain"}
    assert server.client.runs.wait(thread_id, "echo", input=plain)["value"] == "plain"


def run(server, thread, how="wait", **request):
    return ok(server, "POST", f"{thread}/runs/{how}", {"assistant_id": "echo", **request})


def holding(text, body):
    """The body as JSON, with text in place of each "$"."""
    return json.dumps(body).replace('"$"', text).encode()


@pytest.mark.parametrize("name", MADE)
def test_what_a_graph_returns_and_asks(server, thread, name):
    events = run(server, thread, "stream", input={"make": name, "then": "ask"}, stream_mode=MODES)
    assert "error" not in dict(events), dict(events)["error"]
    assert ("updates", {"produce": {"value": MADE[name]}}) in events
    state, stored = ok(server, "GET", f"{thread}/state"), MADE[name]
    assert state["values"]["value"] == state["interrupts"][0]["value"] == stored
    assert run(server, thread, command={"resume": "yes"})["value"] == stored


@pytest.mark.parametrize("name", ["nul", "surrogate", "line breaks", "5000 digits", "bytes", "cycle"])
def test_what_a_graph_raises_and_writes(server, thread, name):
    assert ("custom", MADE[name]) in run(
        server, thread, "stream", input={"make": name, "then": "write"}, stream_mode="custom"
    )
    error = run(server, thread, input={"then": "raise"})["__error__"]
    assert error["error"] == "ValueError"
    if name in ("nul", "surrogate", "line breaks"):
        assert error["message"] == MADE[name]
    assert ok(server, "GET", thread)["status"] == "error"


def test_a_value_that_cannot_be_stored_fails_only_its_run(server, thread):
    assert "lock" in run(server, thread, input={"make": "lock"})["__error__"]["message"]


@pytest.mark.parametrize("name", SENT)
def test_what_a_client_sends_to_a_graph(server, thread, name):
    text, shown = SENT[name]
    settings = {"metadata": {"k": "$"}, "context": {"k": "$"}, "config": {"configurable": {"k": "$"}}}
    request = {"assistant_id": "echo", "input": {"value": "$", "then": "ask"}, "stream_mode": MODES, **settings}
    events = ok(server, "POST", f"{thread}/runs/stream", holding(text, request))
    assert "error" not in dict(events), dict(events)["error"]
    assert ("updates", {"produce": {"value": shown}}) in events
    resume = holding(text, {"assistant_id": "echo", "command": {"resume": ["$"]}})
    assert ok(server, "POST", f"{thread}/runs/wait", resume)["answer"] == [shown]
    ok(server, "POST", f"{thread}/state", holding(text, {"values": {"value": {"k": "$"}}}))
    assert ok(server, "GET", f"{thread}/state")["values"]["value"] == {"k": shown}
    found = ok(server, "POST", "/threads/search", {"values": {"value": {"k": shown}}, "limit": 1000})
    assert thread in [f"/threads/{one['thread_id']}" for one in found]
    ok(server, "POST", f"{thread}/history", holding(text, {"metadata": {"k": "$"}}))


@pytest.mark.parametrize("name", SENT)
def test_metadata_finds_itself(server, name):
    text, shown = SENT[name]
    if name == "huge exponent":
        shown = text  # only a graph reads it as infinity
    body = holding(text, {"graph_id": "echo", "metadata": {"k": "$", "case": name}})
    for route, key in (("/threads", "thread_id"), ("/assistants", "assistant_id")):
        made = ok(server, "POST", route, body)
        assert made["metadata"]["k"] == shown
        assert ok(server, "PATCH", f"{route}/{made[key]}", body)["metadata"] == made["metadata"]
        assert [one[key] for one in ok(server, "POST", f"{route}/search", body)] == [made[key]]
        assert ok(server, "POST", f"{route}/count", body) == 1
        # One such row must not keep the SDK from reading the whole list.
        listed = getattr(server.client, route[1:]).search(limit=1000)
        assert made[key] in [one[key] for one in listed]


@pytest.mark.parametrize("name", ["a\x00b", "a\ud83db", "100%_\\", "a\nb"], ids=ascii)
def test_a_name_finds_itself(server, name):
    made = ok(server, "POST", "/assistants", {"graph_id": "echo", "name": name, "description": name})
    path = f"/assistants/{made['assistant_id']}"
    assert ok(server, "PATCH", path, {"name": name, "description": name})["version"] == 2
    found = ok(server, "POST", "/assistants/search", {"name": name})
    assert [one["assistant_id"] for one in found] == [made["assistant_id"]]
    ok(server, "DELETE", path)


def test_odd_bytes_where_any_text_will_do(server, thread):
    headers = dict.fromkeys(["Idempotency-Key", "X-Request-Id", "X-Api-Key", "Prefer"], b"\xff\xfe")
    assert call(server, "GET", thread, headers={"Origin": b"\xff\xfe"})[0] == 403
    request = {"assistant_id": "echo", "input": {"value": 1}, "config": {"tags": ["\x00"], "run_name": "\x00"}}
    assert ok(server, "POST", f"{thread}/runs/wait?unknown=%ff", request, headers=headers)["value"] == 1
    run_id = ok(server, "GET", f"{thread}/runs")[0]["run_id"]
    for odd in ("%00", "%ff"):
        for path in (
            f"{thread}/history?before={odd}",
            f"{thread}/state?select=values.{odd}",
            f"{thread}/runs/{run_id}/stream?namespace={odd}",
            f"/assistants/echo/subgraphs/{odd}",
        ):
            assert call(server, "GET", path)[0] in (200, 404), path
    assert call(server, "POST", "/assistants/search", {"graph_id": "\x00"})[0] in (200, 404)
    assert ok(server, "POST", "/threads/count", {"values": {"\x00": 1}}) == 0


def test_a_nodes_name_cannot_forge_an_event(server):
    thread = f"/threads/{server.client.threads.create()['thread_id']}"
    request = {"assistant_id": "odd_names", "stream_subgraphs": True, "stream_mode": MODES}
    events = run(server, thread, "stream", input={"value": 1, "then": "ask"}, **request)
    assert "error" not in dict(events), dict(events)["error"]
    assert next(data for name, data in events if name.startswith("updates|")) == {"produce": {"value": 1}}
    (task,) = ok(server, "GET", f"{thread}/state?subgraphs=true")["tasks"]
    assert "\r\n" in task["name"]
    assert task["state"]["next"] == ["pause"]
    assert run(server, thread, command={"resume": "yes"}, **request)["answer"] == "yes"


def test_a_state_of_20_mb_pauses_and_resumes(server):
    thread = f"/threads/{server.client.threads.create()['thread_id']}"
    paused = run(server, thread, input={"size": 20 << 20, "then": "ask"})
    assert len(paused["value"]) == 20 << 20
    assert paused["__interrupt__"][0]["value"] == "Go on?"
    resumed = run(server, thread, command={"resume": "yes"})
    assert resumed["answer"] == "yes"
    intact = resumed["value"] == paused["value"]  # apart, so that a failure does not print it
    assert intact
    ok(server, "DELETE", thread)
