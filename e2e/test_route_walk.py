"""No route lets a stranger or a second user read or change the first user's data.

The routes are those that the running server's router lists. Alice's own request shows that each case is a valid one.
"""

import json
import re
import uuid

import psycopg
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from auth_support import bearer, guarded_server, http_as, ok
from harness import eventually
from route_cases import ANYTHING, CASES, COMMANDS, HERS, ITEM, REFUSED, SECRET, YEARLY

STRANGERS = [
    {},
    {"Authorization": "Bearer alice-wrong-0123456789abcdef", "x-api-key": "alice"},
    {"x-auth-scheme": "langsmith", "X-Cairn-Loopback": "", "X-Cairn-Acting-For": "eyJhZG1pbiI6dHJ1ZX0"},
]

# Every change to a thread's checkpoints raises the epoch in its row.
ALICES_ROWS = """
    WITH her_threads AS (SELECT * FROM threads WHERE metadata_index @> '{"owner": "alice"}'),
        her_assistants AS (SELECT * FROM assistants WHERE metadata_index @> '{"owner": "alice"}' OR is_default),
        hers AS (SELECT thread_id FROM her_threads
            UNION SELECT assistant_id FROM her_assistants WHERE NOT is_default)
    SELECT t::text FROM her_threads t UNION ALL SELECT a::text FROM her_assistants a
    UNION ALL SELECT r::text FROM runs r WHERE thread_id IN (TABLE hers) OR assistant_id IN (TABLE hers)
    UNION ALL SELECT c::text FROM crons c
        WHERE user_id = 'alice' OR thread_id IN (TABLE hers) OR assistant_id IN (TABLE hers)
    UNION ALL SELECT i::text FROM store_items i WHERE namespace[1] IN ('alice', '~alice')
    ORDER BY 1
"""
UNERASED_RUNS = "SELECT run_id FROM runs WHERE NOT credentials_erased AND status NOT IN ('pending', 'running')"


@pytest.fixture(scope="module", params=["builtin", "custom"])
def server(request):
    with guarded_server(request.param) as server:
        server.home = "~alice" if request.param == "builtin" else "alice"
        server.alice, server.bob, server.root = (http_as(server, bearer(name)) for name in ("alice", "bob", "root"))
        with psycopg.connect(server.database, autocommit=True, options=f"-c search_path={server.schema}") as database:

            def alices_rows():
                # The server itself rewrites a cancelled run's row a moment later.
                eventually(lambda: not database.execute(UNERASED_RUNS).fetchall(), "ended runs to lose credentials")
                return database.execute(ALICES_ROWS).fetchall()

            server.alices_rows = alices_rows
            yield server


def make_world(server):
    """Gives Alice one of everything, all at rest."""

    def post(path, body):
        return ok(server.alice.post(path, json=body))

    assistant = post("/assistants", {"graph_id": "agent", "context": {"secret": SECRET}} | HERS)["assistant_id"]
    thread, busy, plain = (post("/threads", HERS)["thread_id"] for _ in range(3))
    run = {"assistant_id": assistant, "input": {"notes": [SECRET]}, "stream_resumable": True}
    ended = server.alice.post(f"/threads/{thread}/runs/wait", json=run | {"input": {"notes": [SECRET], "do": "ask"}})
    stateless = server.alice.post("/runs/wait", json=run)
    ok(server.alice.put("/store/items", json=ITEM | {"value": {"text": SECRET}}))
    return {
        "assistant_id": assistant,
        "thread_id": thread,
        "run_id": ended.headers["Content-Location"].rpartition("/")[2],
        "interrupt_id": ok(ended)["__interrupt__"][0]["id"],
        "checkpoint_id": ok(server.alice.get(f"/threads/{thread}/state"))["checkpoint"]["checkpoint_id"],
        "stateless_run_id": stateless.headers["Content-Location"].rpartition("/")[2],
        "busy_thread_id": busy,
        "waiting_run_id": post(f"/threads/{busy}/runs", run | {"after_seconds": 1e6})["run_id"],
        "plain_thread_id": plain,
        "plain_checkpoint_id": post(f"/threads/{plain}/checkpoints", {"values": {"a": SECRET}})["checkpoint_id"],
        "cron_id": post("/runs/crons", run | HERS | YEARLY)["cron_id"],
        "archive": server.alice.get(f"/threads/{post('/threads', {})['thread_id']}/export").content,
        "unused": str(uuid.uuid4()),
        "namespace": "inner",
        "file": "start.js",
        "home": server.home,
    }


def filled(template, world):
    return json.loads(re.sub(r"\{(\w+)\}", lambda name: world[name[1]], json.dumps(template)))


def all_cases():
    for route, cases in CASES.items():
        for case in cases if isinstance(cases, list) else [cases]:
            yield route, case


def send(http, route, case, world, headers=None):
    """Returns the status and the body. An event stream's is left unread, since it may never end."""
    method, pattern = route.split()
    path = filled(pattern.rstrip("*"), world | {name: world[other] for name, other in case.ids.items()})
    body = {"content": case.body(world)} if callable(case.body) else {"json": filled(case.body, world)}
    with http.stream(method, path, params=filled(case.query, world), headers=headers, **body) as response:
        endless = response.headers.get("Content-Type", "").startswith("text/event-stream")
        return response.status_code, "" if endless else response.read().decode(errors="replace")


def is_what_bob_gets(case, text):
    return case.bob_gets(json.loads(text)) if callable(case.bob_gets) else json.loads(text) == case.bob_gets


def test_every_route_has_a_case(server):
    lines = server.logged("route")
    assert {f"{line['method']} {line['pattern']}" for line in lines} == set(CASES), "see route_cases.py"


def test_others_neither_read_nor_change_alices_data(server):
    world = make_world(server)
    before, ids = server.alices_rows(), [value for name, value in world.items() if name.endswith("_id")]
    for route, case in all_cases():
        for headers in STRANGERS:
            status, text = send(server.http, route, case, world, headers)
            assert status < 400 if case.public else status == 401, (route, headers, status, text)
            assert SECRET not in text, route

        status, text = send(server.bob, route, case, world)
        if case.bob_gets is REFUSED:
            assert status == 403 if case.admins_only else status in (404, 409), (route, status, text)
        else:
            assert status < 400, (route, status, text)
            assert case.bob_gets is ANYTHING or is_what_bob_gets(case, text), (route, text)
        # A refusal may repeat the id that it was asked for.
        secrets = [SECRET] if status >= 400 or '"type":"error"' in text else [SECRET, *ids]
        assert not [secret for secret in secrets if secret in text], (route, text)
        assert server.alices_rows() == before, route


def test_alice_herself_can_use_every_route(server):
    world = make_world(server)
    for route, case in sorted(all_cases(), key=lambda entry: entry[1].spends):
        status, text = send(server.root if case.admins_only else server.alice, route, case, world)
        assert status == case.alices_status if case.alices_status else status < 400, (route, status, text)
        if case.bob_gets not in (REFUSED, ANYTHING):
            assert not is_what_bob_gets(case, text), (route, text)
        if case.spends:
            world = make_world(server)


def socket_of(server, world, headers, query=""):
    url = f"ws://127.0.0.1:{server.port}/threads/{world['thread_id']}/stream/events{query}"
    return connect(url, additional_headers=headers, proxy=None)


def over_socket(server, world, name, command):
    with socket_of(server, world, bearer(name)) as socket:
        socket.send(json.dumps(command))
        return json.loads(socket.recv(60))


def test_commands(server):
    world = make_world(server)
    commands = [{"id": 1, "method": name, "params": filled(params, world)} for name, params in COMMANDS.items()]
    before = server.alices_rows()
    for headers in STRANGERS:
        with pytest.raises(InvalidStatus, match="401"):
            socket_of(server, world, headers)
    for command in commands:
        posted = server.bob.post(f"/threads/{world['thread_id']}/commands", json=command).json()
        for reply in (posted, over_socket(server, world, "bob", command)):
            assert reply["type"] == "error", (command, reply)
            assert SECRET not in json.dumps(reply)
        assert server.alices_rows() == before, command

    for command in commands:
        assert over_socket(server, world, "alice", command)["type"] == "success", command


def test_a_subscription_does_not_follow_a_thread_that_another_user_makes(server):
    world = {"thread_id": str(uuid.uuid4())}
    with socket_of(server, world, {}, "?access_token=" + bearer("bob")["Authorization"].split()[1]) as socket:
        socket.send(json.dumps({"id": 1, "method": "subscription.subscribe", "params": {"channels": ["values"]}}))
        assert json.loads(socket.recv(60))["type"] == "success"
        start = {"id": 1, "method": "run.start", "params": {"assistant_id": "agent", "input": {"notes": [SECRET]}}}
        assert over_socket(server, world, "alice", start)["type"] == "success"
        with pytest.raises(ConnectionClosed, match="4404"):
            socket.recv(60)


def test_no_credential_reaches_the_log(server):
    assert '"msg":"request"' in server.log
    assert "0123456789abcdef" not in server.log
