"""Every stream ends when its caller's right does. It is cut off, so that a client with the right resumes it."""

import contextlib
import time
import uuid

import httpx
import jwt
import pytest
from websockets.exceptions import ConnectionClosedError

from auth_support import SECRET, ok
from guarded_support import User, run_of
from harness import Server, eventually
from protocol_support import CHANNELS, Thread
from replicas import start_together

SECRET_NOTE = "for the new owner"
RESUMABLE = {"stream_mode": ["values", "custom"], "stream_resumable": True}


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """`away` serves the streams, and `home` runs the graph."""
    env = {"GATES": tmp_path_factory.mktemp("gates")}
    with contextlib.ExitStack() as stack:
        home = Server("guarded", env=env)
        start_together(stack, home, away := Server("guarded", beside=home, env=env, args=["--role", "api"]))
        home.gates = away.gates = env["GATES"]
        yield home, away


@pytest.fixture(scope="module")
def builtin(tmp_path_factory):
    gates = tmp_path_factory.mktemp("gates")
    with Server("guarded/langgraph.open.json", env={"GATES": gates, "CAIRN_JWT_SECRET": SECRET}) as server:
        server.gates = gates
        yield server


def with_token(server, name, seconds=3600):
    return User(server, name, token=jwt.encode({"sub": name, "exp": int(time.time() + seconds)}, SECRET))


def until_cut_off(response):
    text = []
    with pytest.raises(httpx.RemoteProtocolError):
        text.extend(response.iter_text())
    return "".join(text)


def until_closed(socket):
    """Returns what was sent, and the status that the socket was closed with."""
    messages = []
    with pytest.raises(ConnectionClosedError) as closed:
        messages.extend(socket)
    return str(messages), closed.value.rcvd.code - 4000


@contextlib.contextmanager
def following(user, thread, run=None):
    """Opens each kind of stream. The function that it gives waits until all have ended, and returns their text."""
    routes = [(f"GET {thread}/stream", None), (f"POST {thread}/stream/events", {"channels": CHANNELS})]
    routes += [(f"GET {run}/{part}", None) for part in ("stream", "join") if run]
    with contextlib.ExitStack() as stack:
        responses = [stack.enter_context(user.stream(*route)) for route in routes]
        assert [response.status_code for response in responses] == [200] * len(routes)
        speaking = Thread(user.server, thread.removeprefix("/threads/"), user.headers)
        socket = stack.enter_context(speaking.events(transport="websocket"))

        def until_ended(status):
            text, closed_with = until_closed(socket)
            assert closed_with == status
            return text + "".join(map(until_cut_off, responses))

        yield until_ended


def waiting_run(user, thread, **options):
    gate = user.server.gates / uuid.uuid4().hex
    run = ok(user(f"POST {thread}/runs", run_of(RESUMABLE | options, do="wait", args=gate.name)))
    return f"{thread}/runs/{run['run_id']}", gate.touch


def test_a_former_owner_gets_none_of_the_new_owners_runs(replicas):
    home, away = replicas
    thread = User(home, "bob").thread()
    with following(User(away, "bob"), thread) as until_ended:
        User(home, "root").hand_over(thread, "alice")
        ok(User(home, "alice")(f"POST {thread}/runs/wait", run_of(RESUMABLE, notes=[SECRET_NOTE])))
        assert SECRET_NOTE not in until_ended(404)


def test_a_former_owner_does_not_get_the_rest_of_a_run(replicas):
    home, away = replicas
    bob = User(away, "bob")
    run, release = waiting_run(bob, thread := bob.thread())
    with following(bob, thread, run) as until_ended:
        User(home, "root").hand_over(thread, "alice")
        release()
        assert "after the gate" not in until_ended(404)


def test_a_stream_with_nothing_to_send_ends_too_and_cancels_nothing(replicas):
    home, away = replicas
    bob, gate = User(away, "bob"), away.gates / uuid.uuid4().hex
    thread = bob.thread()
    request = run_of({"on_disconnect": "cancel"}, do="wait", args=gate.name)
    with bob.stream(f"POST {thread}/runs/wait", request) as waiting, following(bob, thread) as until_ended:
        User(home, "root").hand_over(thread, "alice")
        until_ended(404)
        assert until_cut_off(waiting).strip() == ""
    gate.touch()
    assert ok(User(home, "alice")(f"GET {waiting.headers['Location']}"))["notes"] == ["after the gate"]


@pytest.mark.parametrize("name", ["bob", "root"])
def test_a_stream_ends_with_its_thread(replicas, name):
    home, away = replicas
    thread = User(home, name).thread()
    with following(User(away, name), thread) as until_ended:
        ok(User(home, name)(f"DELETE {thread}"))
        until_ended(404)


def test_a_revoked_token_gets_no_further_run(replicas):
    home, away = replicas
    revoked = User(away, "bob")
    with following(revoked, thread := revoked.thread()) as until_ended:
        revoked.revoke()
        ok(User(home, "bob")(f"POST {thread}/runs/wait", run_of(RESUMABLE, notes=[SECRET_NOTE])))
        assert SECRET_NOTE not in until_ended(401)


def test_a_revoked_token_ends_streams_that_are_idle(replicas):
    revoked = User(replicas[1], "bob")
    run, release = waiting_run(revoked, thread := revoked.thread())
    name = uuid.uuid4().hex
    ok(revoked("POST /assistants", {"graph_id": "agent", "name": name}))
    params = {"name": name, "arguments": {"do": "wait", "args": "never"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with (
        following(revoked, thread, run) as until_ended,
        revoked.stream("POST /mcp", call, {"Accept": "text/event-stream"}) as tool,
        Thread(revoked.server, headers=revoked.headers).socket() as unsubscribed,
    ):
        revoked.revoke()
        until_ended(401)
        assert until_closed(unsubscribed)[1] == 401
        assert "the token is not valid" in tool.read().decode()
    release()


@pytest.mark.long
def test_an_outage_of_the_identity_provider_ends_no_stream(replicas):
    bob, gates = User(replicas[1], "bob"), replicas[1].gates
    run, release = waiting_run(bob, bob.thread())
    with bob.stream(f"GET {run}/join") as waiting:
        (gates / f"{bob.token}.outage").touch()
        for _ in range(2):
            eventually((gates / f"{bob.token}.asked").exists, "the credentials to be presented again")
            (gates / f"{bob.token}.asked").unlink()
        release()
        assert b"after the gate" in waiting.read()


def test_streams_end_with_their_token_and_a_fresh_one_resumes_them(builtin):
    fresh = with_token(builtin, "bob")
    run, release = waiting_run(fresh, thread := fresh.thread())
    # The server allows for clocks that differ by five seconds.
    expiring, from_start = with_token(builtin, "bob", seconds=2), {"Last-Event-ID": "-1"}
    with (
        expiring.stream(f"GET {thread}/stream", None, from_start) as first,
        following(expiring, thread, run) as until_ended,
    ):
        until_ended(401)
        last_id = until_cut_off(first).rpartition("id: ")[2].split()[0]
    assert expiring(f"GET {run}/stream").status_code == 401
    release()
    assert ok(fresh(f"GET {run}/join"))["notes"] == ["after the gate"]
    with fresh.stream(f"GET {thread}/stream", None, {"Last-Event-ID": last_id}) as resumed:
        lines = resumed.iter_lines()
        assert (
            next(line for line in lines if "after the gate" in line or "run_done" in line).count("after the gate") == 1
        )
