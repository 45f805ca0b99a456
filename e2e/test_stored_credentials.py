"""A run keeps its forwarded headers and its user's extra fields only until it has ended."""

import uuid

from auth_support import ok
from guarded_support import User, guarded_project, run_of  # noqa: F401
from harness import eventually

COLUMNS = {"runs": "kwargs", "stateless_endings": "run", "idempotency_keys": "run"}


def tables_with(server, text):
    query = "SELECT count(*) FROM {} WHERE strpos({}::text, %s) > 0"
    return {table for table, column in COLUMNS.items() if server.sql(query.format(table, column), text)[0][0]}


def test_they_are_gone_when_the_run_has_ended(server):
    name = uuid.uuid4().hex
    user, gate = User(server, name), server.gates / uuid.uuid4().hex
    thread, secrets = user.thread(), [f"org-{name}", f"vault-{name}"]

    def start(route, options=(), **given):
        headers = {"x-org": secrets[0], "Idempotency-Key": uuid.uuid4().hex}
        return ok(user(f"POST {route}", run_of(options, **given), headers))

    run = start(f"{thread}/runs", do="wait", args=gate.name)
    assert [tables_with(server, secret) for secret in secrets] == [{"runs"}] * 2
    gate.touch()
    ok(user(f"GET {thread}/runs/{run['run_id']}/join"))
    start(f"{thread}/runs/wait", do="raise", args="own")
    start(f"{thread}/runs/wait", {"webhook": "http://127.0.0.1:1/"})
    start("/runs/wait", {"stream_resumable": True})
    assert [tables_with(server, secret) for secret in secrets] == [set()] * 2
    shown = ok(user(f"GET {thread}/runs/{run['run_id']}"))["kwargs"]
    assert shown == run["kwargs"]

    for route in (f"{thread}/runs", "/runs"):
        never = start(route, {"after_seconds": 1e6, "stream_resumable": True})
        ok(user(f"POST /threads/{never['thread_id']}/runs/{never['run_id']}/cancel?wait=1"))
    eventually(lambda: not any(tables_with(server, secret) for secret in secrets), "the cancelled runs' to go")


def test_they_are_taken_out_of_the_runs_that_an_earlier_release_ended(server):
    name = uuid.uuid4().hex
    user = User(server, name)
    thread = user.thread()
    run = ok(user(f"POST {thread}/runs", run_of({"after_seconds": 1e6}, notes=["a\u0000b"])))
    server.sql("UPDATE runs SET status = 'success' WHERE run_id = %s", run["run_id"])
    eventually(lambda: not tables_with(server, f"vault-{name}"))
    assert ok(user(f"GET {thread}/runs/{run['run_id']}"))["kwargs"] == run["kwargs"]


def test_a_runs_context_is_shown_only_to_its_sender_and_to_admins(server):
    ada, bob, root = (User(server, name) for name in ("ada", "bob", "root"))
    thread = ada.thread()
    ok(ada(f"POST {thread}/runs/wait", run_of({"context": {"token": "from ada"}})))

    def shown_to(user):
        return [b"from ada" in user(f"GET {thread}/{part}").raise_for_status().content for part in ("runs", "export")]

    assert shown_to(ada) == [True, True]
    root.hand_over(thread, "bob")
    assert (shown_to(bob), shown_to(root)) == ([False, False], [True, True])
