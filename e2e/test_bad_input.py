"""Bad input gets a 4xx whose detail names the field and the cause, and changes nothing."""

import re
import uuid

import pytest

from harness import Server
from strict_json import call, ok

NOBODY = "00000000-0000-4000-8000-000000000000"
BODY_LIMIT = 100_000

# Values that a field of each kind refuses.
TEXT = [1, True, ["a"], {"$ne": None}]
ID = [*TEXT, "nope", "", "\x00", NOBODY + "0"]
OBJECT = [1, "a", True, [{}]]
FLAG = [1, "true", {}]
CHOICE = [*TEXT, "nope", "", "'; DROP TABLE threads; --"]
CHOICES = [1, {}, ["nope"], [None], [1]]
TEXTS = [1, {}, [1], [None], [["a"]]]
OFFSET = [-1, 1.5, "1", True, 2**31, 2**64, 10**400]
LIMIT = [*OFFSET, 0, 1001]

PAGE = {"limit": LIMIT, "offset": OFFSET}
SORTED = {**PAGE, "sort_by": CHOICE, "sort_order": CHOICE, "select": CHOICES}
CONFIG = {
    "config": OBJECT,
    "config.configurable": OBJECT,
    "config.configurable.checkpoint_id": TEXT,
    "config.tags": TEXTS,
    "config.metadata": OBJECT,
    "config.recursion_limit": [0, -1, "a", 1.5, 2**64],
    "context": OBJECT,
    "metadata": OBJECT,
}
CHECKPOINT = {
    "checkpoint": OBJECT,
    "checkpoint.checkpoint_id": TEXT,
    "checkpoint.checkpoint_ns": TEXT,
    "checkpoint.checkpoint_map": [*OBJECT, {"": 1}],
}
COMMAND = {
    "command": OBJECT,
    "command.update": [1, "a", [1], [["a"]], [[1, 2]], [None]],
    "command.goto": [1, [1], {"input": 1}, [None], [[]]],
}
ASSISTANT = {**CONFIG, "graph_id": TEXT, "name": TEXT, "description": TEXT}
ASSISTANT_FILTER = {"graph_id": TEXT, "name": TEXT, "metadata": OBJECT}
THREAD = {"metadata": OBJECT, "ttl": ["a", True], "ttl.ttl": [-1, "a", 1e300], "ttl.strategy": CHOICE}
THREAD_FILTER = {"ids": [*TEXTS, ["nope"], [{"$gt": ""}]], "metadata": OBJECT, "values": OBJECT, "status": CHOICE}
RUN = {
    **CONFIG,
    **CHECKPOINT,
    **COMMAND,
    "assistant_id": [*TEXT, None],
    "checkpoint_id": TEXT,
    "interrupt_before": TEXTS,
    "interrupt_after": TEXTS,
    "stream_mode": [*CHOICES, "nope"],
    "stream_subgraphs": FLAG,
    "stream_resumable": FLAG,
    "multitask_strategy": CHOICE,
    "if_not_exists": CHOICE,
    "on_disconnect": CHOICE,
    "on_completion": CHOICE,
    "after_seconds": [-1, "1", 1e300, 10**400],
    "durability": CHOICE,
    "checkpoint_during": FLAG,
    "webhook": [*TEXT, "", "ftp://127.0.0.1/", "\x00"],
    "feedback_keys": [*TEXTS, ["score"]],
    "langsmith_tracer": OBJECT,
    "langsmith_tracer.example_id": ID,
    "strict_resume": FLAG,
}
CRON = {
    **CONFIG,
    "schedule": [*TEXT, "", "nope", "61 * * * *", "\x00"],
    "timezone": [*TEXT, "Mars/Olympus", "\x00"],
    "end_time": [*TEXT, "nope"],
    "enabled": FLAG,
    "on_run_completed": CHOICE,
    **{field: RUN[field] for field in ("webhook", "interrupt_before", "stream_mode", "durability")},
}
NEW_CRON = ({"assistant_id": "strict", "schedule": "0 0 1 1 *"}, {**CRON, "assistant_id": TEXT})
CRON_FILTER = {"assistant_id": TEXT, "thread_id": ID, "enabled": FLAG, "metadata": OBJECT}
ITEM = {"namespace": [*TEXTS, "a", None], "key": [*TEXT, None]}
RUN_ROUTES = [f"POST {start}/runs{end}" for start in ("", "/threads/{thread_id}") for end in ("", "/stream", "/wait")]

# Each route with a body: one that is fine, and what its fields refuse.
BODIES = {
    "POST /assistants": ({"graph_id": "echo"}, {**ASSISTANT, "assistant_id": ID, "if_exists": CHOICE}),
    "POST /assistants/search": ({}, ASSISTANT_FILTER | SORTED),
    "POST /assistants/count": ({}, ASSISTANT_FILTER),
    "PATCH /assistants/{assistant_id}": ({}, ASSISTANT),
    "POST /assistants/{assistant_id}/versions": ({}, {**PAGE, "metadata": OBJECT}),
    "POST /assistants/{assistant_id}/latest": ({"version": 1}, {"version": [*OFFSET, 0, None]}),
    "POST /threads": (
        {"metadata": {"graph_id": "strict"}},
        {
            **THREAD,
            "thread_id": [*ID, str(uuid.UUID(int=0))],
            "if_exists": CHOICE,
            "supersteps": [*TEXTS, [{}], [{"updates": []}], [{"updates": [{"as_node": 1}]}]],
        },
    ),
    "POST /threads/search": (
        {},
        {**THREAD_FILTER, **SORTED, "extract": [*OBJECT, {"a": 1}, {"a": ""}, {"a": "values["}, {"a": "secrets.b"}]},
    ),
    "POST /threads/count": ({}, THREAD_FILTER),
    "PATCH /threads/{thread_id}": ({}, THREAD),
    "PATCH /threads/{thread_id}/state": ({}, {"metadata": OBJECT}),
    "POST /threads/{thread_id}/state": ({}, {**CHECKPOINT, "as_node": TEXT, "checkpoint_id": TEXT}),
    "POST /threads/{thread_id}/state/checkpoint": (
        {"checkpoint": {}},
        {**CHECKPOINT, "subgraphs": FLAG, "select": CHOICES},
    ),
    "POST /threads/{thread_id}/history": (
        {},
        {**CHECKPOINT, "limit": LIMIT, "before": [1, [], {"$lt": 1}], "metadata": OBJECT, "select": CHOICES},
    ),
    "POST /runs/batch": ([{"assistant_id": "echo"}], {}),
    "POST /runs/cancel": ({"status": "all"}, {"status": CHOICE, "thread_id": ID, "run_ids": [*TEXTS, ["nope"]]}),
    "POST /threads/prune": ({"thread_ids": [NOBODY]}, {"thread_ids": [*TEXTS, ["nope"], None], "strategy": CHOICE}),
    "POST /runs/crons": NEW_CRON,
    "POST /threads/{thread_id}/runs/crons": NEW_CRON,
    "PATCH /runs/crons/{cron_id}": ({}, CRON),
    "POST /runs/crons/search": ({}, CRON_FILTER | SORTED),
    "POST /runs/crons/count": ({}, CRON_FILTER),
    "PUT /store/items": (
        {"namespace": ["a"], "key": "b", "value": {}},
        {**ITEM, "value": [*OBJECT, None], "index": [1, "a", [1]], "ttl": [-1, "a", 10**400]},
    ),
    "DELETE /store/items": ({"namespace": ["a"], "key": "b"}, ITEM),
    "POST /store/items/search": (
        {},
        {"namespace_prefix": TEXTS, "filter": OBJECT, "query": TEXT, "limit": OFFSET, "offset": OFFSET},
    ),
    "POST /store/namespaces": ({}, {"prefix": TEXTS, "suffix": TEXTS, "max_depth": OFFSET, "limit": OFFSET}),
    **dict.fromkeys(RUN_ROUTES, ({"assistant_id": "strict"}, RUN)),
}

# Each route without a body, and the query parameters that take only certain values.
QUERIES = {
    "GET /ok": ["check_db"],
    "GET /assistants/{assistant_id}": [],
    "DELETE /assistants/{assistant_id}": ["delete_threads"],
    "GET /assistants/{assistant_id}/graph": ["xray"],
    "GET /assistants/{assistant_id}/schemas": [],
    "GET /assistants/{assistant_id}/subgraphs": ["recurse"],
    "GET /threads/{thread_id}": ["include"],
    "DELETE /threads/{thread_id}": [],
    "POST /threads/{thread_id}/copy": [],
    "GET /threads/{thread_id}/storage": [],
    "GET /runs/crons/{cron_id}": [],
    "DELETE /runs/crons/{cron_id}": [],
    "GET /threads/{thread_id}/state": ["subgraphs", "select"],
    "GET /threads/{thread_id}/state/{checkpoint_id}": ["subgraphs", "select"],
    "GET /threads/{thread_id}/history": ["limit", "select"],
    "GET /threads/{thread_id}/stream": ["stream_mode", "stream_modes"],
    "GET /threads/{thread_id}/runs": ["limit", "offset", "status", "select"],
    "GET /threads/{thread_id}/runs/{run_id}": [],
    "DELETE /threads/{thread_id}/runs/{run_id}": [],
    "GET /threads/{thread_id}/runs/{run_id}/join": ["cancel_on_disconnect"],
    "GET /threads/{thread_id}/runs/{run_id}/stream": ["cancel_on_disconnect", "stream_mode"],
    "GET /runs/{run_id}/stream": ["cancel_on_disconnect", "stream_mode"],
    "POST /threads/{thread_id}/runs/{run_id}/cancel": ["wait", "action", "reason"],
}


@pytest.fixture(scope="module")
def server():
    with Server("awkward", env={"HTTP_MAX_REQUEST_BODY_BYTES": BODY_LIMIT}) as started:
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
        "run_id": server.client.runs.list(thread)[0]["run_id"],
        "checkpoint_id": server.client.threads.get_state(thread)["checkpoint"]["checkpoint_id"],
        "assistant_id": server.client.assistants.create("strict")["assistant_id"],
        "cron_id": server.client.crons.create("strict", schedule="0 0 1 1 *", enabled=False)["cron_id"],
    }


def contents(server):
    """Every row. A refused update has claimed its thread, which only raises its epochs."""
    tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", server.schema)
    # These change by themselves, as housekeeping goes on.
    kept = [name for (name,) in tables if not re.search("event|deletions|watchers|leader|replica", name)]
    row = "(to_jsonb(t) - 'epoch' - 'state_epoch' - 'settled_epoch')::text"
    return set(server.sql(" UNION ALL ".join(f"SELECT '{name}', {row} FROM {name} t" for name in kept)))


@pytest.fixture
def refused(server, ids):
    """Checks requests, and at the end that none of them changed anything."""
    before, wrong = contents(server), []

    def check(route, body, pattern, statuses=(422,), path=None, **options):
        method, target = route.split()
        status, reply = call(server, method, target.format(**ids | (path or {})), body, **options)
        if status not in statuses or not re.search(pattern, reply["detail"]):
            wrong.append(f"{route} {path or ''} {body!r:.200} {options or ''} gave {status} {reply!r:.200}")

    yield check
    assert not wrong, "\n".join(wrong)
    changed = contents(server) ^ before
    assert not changed


def nested(field, value):
    for key in reversed(field.split(".")):
        value = {key: value}
    return value


@pytest.mark.parametrize("route", [route for route, (_, fields) in BODIES.items() if fields])
def test_a_wrong_field_is_named(refused, route):
    fine, fields = BODIES[route]
    for field, values in fields.items():
        for value in values:
            refused(route, fine | nested(field, value), rf"^{re.escape(field)}\S*: \w+ .+")


def test_one_wrong_run_refuses_its_whole_batch(refused):
    fine = {"assistant_id": "strict"}
    for field, values in (RUN | {"thread_id": ID}).items():
        refused("POST /runs/batch", [fine, fine | nested(field, values[0])], rf"^body\[1\]\.{re.escape(field)}")
    for body in ([], {}, [None], [1]):
        refused("POST /runs/batch", body, "^body")
    refused("POST /runs/batch", [fine, {"assistant_id": "nobody"}], "nobody", [404])
    refused("POST /runs/batch", [fine, fine | {"thread_id": NOBODY}], NOBODY, [404])


def test_a_body_that_is_not_a_json_object(refused):
    causes = {
        b"{": "not JSON",
        b"{} {}": "not JSON",
        b"a=1": "not JSON",
        b'{"a": "\x00"}': "not JSON",
        b'{"a": "\\u12"}': "not JSON",
        b'{"a": "\xff"}': "not UTF-8",
        "{}".encode("utf-16"): "not UTF-8",
        b'{"a": NaN}': "NaN",
        b'{"a": -Infinity}': "Infinity",
        b"[" * 201 + b"]" * 201: "deep",
        b"[" * 50_000: "deep",
        b'"a"': "expected",
        b"1": "expected",
    }
    for route in BODIES:
        for body, cause in causes.items():
            refused(route, body, f"^body: .*{cause}")
        refused(route, b" " * BODY_LIMIT + b"{}", f"^body: .*{BODY_LIMIT}", [413])


def test_an_empty_body_names_what_is_required(refused):
    required = {
        "POST /assistants": "graph_id",
        "POST /assistants/{assistant_id}/latest": "version",
        "POST /threads/{thread_id}/state/checkpoint": "checkpoint",
        "POST /runs/cancel": "status",
        "POST /runs/batch": "body",
        **dict.fromkeys(RUN_ROUTES, "assistant_id"),
    }
    for route, field in required.items():
        for body in (b"", b"null", b"{}"):
            refused(route, body, field)


def test_a_wrong_query_parameter_is_named(refused):
    for route, names in QUERIES.items():
        for name in names:
            for value in ("nope", "-1", "1e999", "%00", "%ff", "%7B%7D", "9" * 30):
                refused(f"{route}?{name}={value}", None, f"^{name}")
    refused("GET /threads/{thread_id}/runs?limit=%zz", None, "^query")


def test_a_wrong_id_in_the_path(refused):
    for route in [*BODIES, *QUERIES]:
        body = BODIES.get(route, [None])[0]
        for name in re.findall(r"{(\w+)}", route):
            # An assistant may go by its graph's id, and a checkpoint's id is the library's to choose.
            statuses = [404] if name in ("assistant_id", "checkpoint_id") else [422]
            for value in ("nope", "%00", "%ff", "a%2Fb", "%7B%22$ne%22:1%7D", "'%20OR%201=1", "a" * 5000):
                refused(route, body, name.removesuffix("_id"), statuses, {name: value})
            for value in (NOBODY, uuid.UUID(int=0)):
                refused(route, body, "not found|nothing has", [404], {name: value})


def test_wrong_routes_and_headers(refused):
    refused("GET /nope%ff%00", None, "no route", [404])
    refused("PUT /threads", None, "PUT", [405])
    for route in ("GET /threads/{thread_id}/stream", "GET /threads/{thread_id}/runs/{run_id}/stream"):
        for value in (b"nope", b"\xff", b"9" * 30):
            refused(route, None, "^Last-Event-ID", headers={"Last-Event-ID": value})
    refused("POST /runs/stream", {"assistant_id": "echo"}, "^Last-Event-ID", headers={"Last-Event-ID": "nope"})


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


def test_a_version_that_is_not_there(refused):
    refused("POST /assistants/{assistant_id}/latest", {"version": 7}, "version", [404])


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
