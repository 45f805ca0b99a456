"""An exception's text is for admins, unless its class speaks to the sender. Credentials in URLs are for nobody."""

import json
import uuid

import pytest

from auth_support import ok
from guarded_support import User, guarded_project, run_of  # noqa: F401
from harness import Server
from protocol_support import Thread, until_end
from test_webhooks import Receiver

HIDDEN = "An internal error occurred"
STRUCK = "cannot reach postgres://***@db.internal/orders"
MODES = ["values", "updates", "messages", "tasks", "checkpoints", "debug", "tools", "lifecycle"]


def views_of_a_failure(user, how, kind):
    """Has a run fail, and returns by name each answer that tells of it."""
    thread, seen = user.thread(), {}
    failing = {"do": how, "args": kind}
    with Receiver() as receiver, user.stream(f"GET {thread}/stream?stream_modes=state_update") as updates:
        receiver.listen()
        options = {"stream_mode": MODES, "stream_subgraphs": True, "stream_resumable": True, "webhook": receiver.url}
        streamed = user(f"POST {thread}/runs/stream", run_of(options, **failing))
        seen["webhook"] = json.dumps(receiver.payload()["error"])
        seen["state_update"] = next(line for line in updates.iter_lines() if line.startswith("data:"))
    run = streamed.headers["Content-Location"]
    for event in streamed.text.split("\n\n"):
        name = event.partition("\n")[0].partition("|")[0]
        seen[name] = seen.get(name, "") + event
    seen["replay"] = user(f"GET {run}/stream", headers={"Last-Event-ID": "-1"}).text
    ids = {"ids": [thread.removeprefix("/threads/")], "thread_id": thread.removeprefix("/threads/")}
    for name, route, body in [
        ("run", f"GET {run}", None),
        ("join", f"GET {run}/join", None),
        ("runs", f"GET {thread}/runs", None),
        ("run search", "POST /runs/search", ids),
        ("thread", f"GET {thread}", None),
        ("thread search", "POST /threads/search", ids),
        ("copy", f"POST {thread}/copy", None),
        ("state", f"GET {thread}/state?subgraphs=true", None),
        ("history", f"GET {thread}/history", None),
        ("wait", "POST /runs/wait", run_of(**failing)),
        ("events", "POST /runs/stream", run_of({"stream_mode": ["events", *MODES]}, **failing)),
    ]:
        seen[name] = user(route, body).text
    # A rerun's first checkpoint event has the failed task.
    seen["rerun"] = user(f"POST {thread}/runs/stream", {"assistant_id": "agent", "stream_mode": MODES}).text
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": uuid.uuid4().hex, "arguments": failing},
    }
    ok(user("POST /assistants", {"graph_id": "agent", "name": call["params"]["name"]}))
    seen["mcp"] = user("POST /mcp", call).text
    speaking = Thread(user.server, headers=user.headers)
    with speaking.events() as stream, speaking.events(transport="websocket") as socket:
        speaking.result("run.start", **run_of(**failing))
        seen["protocol"], seen["socket"] = json.dumps(until_end(stream)), json.dumps(until_end(socket))
    return seen


ALWAYS_TELL = {"event: error", "webhook", "replay", "run", "join", "runs", "run search", "thread", "thread search"}
ALWAYS_TELL |= {"copy", "state", "history", "state_update", "wait", "events", "mcp", "protocol", "socket"}


def telling(seen, text):
    return {name for name, answer in seen.items() if text in answer}


@pytest.mark.parametrize("how", ["raise", "tool"])
def test_a_user_gets_the_class_but_not_the_text_of_a_projects_own_error(server, how):
    seen = views_of_a_failure(User(server, "ada"), how, "own")
    assert telling(seen, "db.internal") == set()
    assert telling(seen, HIDDEN) >= ALWAYS_TELL
    assert json.loads(seen["wait"]) == {"__error__": {"error": "DriverError", "message": HIDDEN}}


def test_a_user_gets_the_text_of_a_plain_error_but_not_in_a_tools_event(server):
    seen = views_of_a_failure(User(server, "ada"), "tool", "value")
    assert telling(seen, "hunter2") == telling(seen, "error_class") == telling(seen, '"bases"') == set()
    # For a task, the JavaScript library does not tell Error from its subclasses.
    of_tasks = {"state", "history", "state_update", "event: lifecycle"}
    assert telling(seen, STRUCK) >= (ALWAYS_TELL | of_tasks if server.language == "python" else ALWAYS_TELL - of_tasks)
    assert "event: tools" in telling(seen, HIDDEN) - telling(seen, STRUCK)


def test_an_admin_gets_every_text_but_for_credentials(server):
    seen = views_of_a_failure(User(server, "root"), "tool", "own")
    assert telling(seen, "hunter2") == telling(seen, HIDDEN) == set()
    assert telling(seen, STRUCK) >= ALWAYS_TELL | {"event: tools"}
    assert STRUCK in server.log
    assert "hunter2" not in server.log


def test_a_refused_update(server):
    for name, kind, shown in (("ada", "own", HIDDEN), ("ada", "value", STRUCK), ("root", "own", STRUCK)):
        user = User(server, name)
        answer = user(f"POST {user.thread('a note')}/state", {"values": {"refuse": kind}})
        assert (answer.status_code, answer.json()["detail"].endswith(shown)) == (422, True), answer.text


def test_a_subclass_counts_as_its_base(server):
    if server.language == "js":
        pytest.skip("every JavaScript error is a subclass of Error")
    answer = ok(User(server, "ada")("POST /runs/wait", run_of(do="raise", args="subclass")))
    assert answer == {"__error__": {"error": "OrderError", "message": STRUCK}}


@pytest.mark.parametrize(("env", "shown"), [({}, STRUCK), ({"CAIRN_AUTH": "none"}, HIDDEN)])
def test_without_auth_only_a_server_on_loopback_shows_the_text(env, shown):
    args = ["--host", "0.0.0.0"] if env else []
    with Server("guarded/langgraph.open.json", env=env, args=args) as server, Receiver() as receiver:
        receiver.listen()
        answer = server.http.post("/runs/wait", json=run_of({"webhook": receiver.url}, do="raise", args="own"))
        assert answer.json()["__error__"]["message"] == receiver.payload()["error"]["message"] == shown
