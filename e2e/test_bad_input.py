"""Input that takes a real graph to refuse changes nothing. For the rest, see api/bad_input_test.go."""

import re

import pytest

from harness import Server
from strict_json import call, ok

NOBODY = "00000000-0000-4000-8000-000000000000"
RUN_ROUTES = [f"POST {start}/runs{end}" for start in ("", "/threads/{thread_id}") for end in ("", "/stream", "/wait")]


@pytest.fixture(scope="module")
def server():
    with Server("awkward") as started:
        yield started


def used_thread(server):
    thread = server.client.threads.create()["thread_id"]
    assert server.client.runs.wait(thread, "strict", input={"total": 1})["total"] == 2
    return thread


@pytest.fixture(scope="module")
def ids(server):
    thread = used_thread(server)
    return {
        "thread_id": thread,
        "assistant_id": server.client.assistants.create("strict")["assistant_id"],
    }


def contents(server):
    """Every row. A refused update has claimed its thread, which only raises its epochs."""
    tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", server.schema)
    # These change by themselves, as housekeeping goes on.
    kept = [name for (name,) in tables if not re.search("event|deletions|watchers|leader|replica|outcomes", name)]
    row = "(to_jsonb(t) - 'epoch' - 'state_epoch' - 'settled_epoch')::text"
    return set(server.sql(" UNION ALL ".join(f"SELECT '{name}', {row} FROM {name} t" for name in kept)))


@pytest.fixture
def refused(server, ids):
    """Checks requests, and at the end that none of them changed anything."""
    before, wrong = contents(server), []

    def check(route, body, pattern, statuses=(422,)):
        method, target = route.split()
        status, reply = call(server, method, target.format(**ids), body)
        if status not in statuses or not re.search(pattern, reply["detail"]):
            wrong.append(f"{route} {body!r:.200} gave {status} {reply!r:.200}")

    yield check
    assert not wrong, "\n".join(wrong)
    changed = contents(server) ^ before
    assert not changed


def nested(field, value):
    for key in reversed(field.split(".")):
        value = {key: value}
    return value


@pytest.mark.parametrize("name", ["nobody", NOBODY, "\x00", "\ud83d"], ids=ascii)
def test_names_that_nothing_has(refused, name):
    for route in RUN_ROUTES:
        refused(route, {"assistant_id": name}, "assistant", [404])
    for route in ("POST /assistants", "PATCH /assistants/{assistant_id}"):
        refused(route, {"graph_id": name}, "graph", [404])
    thread, checkpoint = "POST /threads/{thread_id}", {"checkpoint_id": name}
    refused(f"{thread}/state/checkpoint", {"checkpoint": checkpoint}, "checkpoint", [404])
    in_subgraph = {"values": {"total": 1}, "as_node": "add", "checkpoint": {"checkpoint_ns": name}}
    refused(f"{thread}/state", in_subgraph, "(?i)subgraph", [404, 422])
    refused(f"{thread}/state", {"values": {"total": 1}, **checkpoint}, "checkpoint", [404])
    refused(f"{thread}/state", {"values": {"total": 1}, "as_node": name}, "(?i)node")
    for start in (checkpoint, {"checkpoint": checkpoint}, {"config": {"configurable": checkpoint}}):
        refused(f"{thread}/runs", {"assistant_id": "strict", **start}, "checkpoint", [404])
    seed = {"metadata": {"graph_id": "strict"}, "supersteps": [{"updates": [{"as_node": name, "values": {}}]}]}
    refused("POST /threads", seed, "^supersteps")


REFUSED_VALUES = [{"total": "a"}, {"messages": [{"role": "nobody", "content": "a"}]}, "a", [1]]


def test_an_update_that_the_graph_refuses(refused):
    for values in REFUSED_VALUES:
        refused("POST /threads/{thread_id}/state", {"values": values, "as_node": "add"}, r"^values: .+Error")
        steps = [{"updates": [{"as_node": "add", "values": one}]} for one in ({"total": 1}, values)]
        refused("POST /threads", {"metadata": {"graph_id": "strict"}, "supersteps": steps}, r"^supersteps: .+Error")


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(
    "request_",
    [
        *({"input": values} for values in REFUSED_VALUES),
        *({"command": {"update": values}} for values in REFUSED_VALUES[:2]),
        {"command": {"goto": "nobody"}},
        {"command": {"goto": {"node": "nobody", "input": 1}}},
    ],
    ids=str,
)
def test_a_run_that_the_graph_refuses_leaves_its_thread_usable(server, request_, durability):
    thread = f"/threads/{used_thread(server)}"
    result = ok(server, "POST", f"{thread}/runs/wait", {"assistant_id": "strict", "durability": durability, **request_})
    assert result["__error__"]["message"]
    assert ok(server, "GET", thread)["values"]["total"] == 2
    assert ok(server, "GET", f"{thread}/state")["values"]["total"] == 2
    assert ok(server, "GET", f"{thread}/history")[0]["values"]["total"] == 2
    assert ok(server, "POST", f"{thread}/runs/wait", {"assistant_id": "strict", "input": {"total": 1}})["total"] == 4
    assert ok(server, "GET", f"{thread}/history?limit=100")[0]["values"]["total"] == 4


@pytest.mark.parametrize("place", ["config.configurable", "config", "config.metadata", "context", "metadata"])
@pytest.mark.parametrize("through", ["run", "assistant"])
def test_a_client_cannot_set_the_servers_keys(server, ids, place, through):
    keys = ["run_id", "thread_id", "graph_id", "assistant_id", "langgraph_auth_user_id", "__cairn_task_key"]
    keys += ["__pregel_checkpointer", "__pregel_task_id", "__pregel_resuming", "__pregel_runtime", "__pregel_send"]
    victim = ids["thread_id"]
    before = server.client.threads.get_history(victim)
    forged, thread = nested(place, dict.fromkeys(keys, victim)), server.client.threads.create()["thread_id"]
    request = {"assistant_id": "echo", **forged}
    if through == "assistant":
        request = {"assistant_id": ok(server, "POST", "/assistants", {"graph_id": "echo", **forged})["assistant_id"]}

    result = ok(server, "POST", f"/threads/{thread}/runs/wait", request | {"input": {"then": "look", "value": keys}})
    assert victim not in result["seen"].values()
    assert result["seen"]["thread_id"] == thread
    assert result["seen"]["run_id"] == server.client.runs.list(thread)[0]["run_id"]
    assert server.client.threads.get_history(thread)[0]["values"] == result
    assert server.client.threads.get_history(victim) == before
