"""The thread protocol is under the same auth as every other route."""

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from protocol_support import CHANNELS, Thread, data_of, protocol_server, saying, statuses, streamed, until_end


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {"CORS_ALLOW_ORIGINS": "https://app.example"}
    with protocol_server(tmp_path_factory.mktemp("gates"), env, config="langgraph.auth.json") as started:
        yield started


def as_user(server, name, thread_id=None):
    return Thread(server, thread_id, {"Authorization": f"Bearer {name}"})


def close_code(socket):
    with pytest.raises(ConnectionClosedError) as closed:
        next(socket)
    return closed.value.rcvd.code


def test_nothing_is_served_without_credentials(server):
    thread = Thread(server)
    assert server.http.post(f"{thread.path}/commands", json={"id": 1, "method": "state.get"}).status_code == 401
    assert server.http.post(f"{thread.path}/stream/events", json={"channels": CHANNELS}).status_code == 401
    with pytest.raises(InvalidStatus, match="401"), thread.socket():
        pass


def test_a_stranger_can_neither_read_nor_change_a_thread(server):
    alice = as_user(server, "alice")
    events = alice.run("agent", "call refund lamp")
    asked = data_of(events, "input.requested")[0]["interrupt_id"]
    bob = as_user(server, "bob", alice.id)
    commands = {
        "run.start": {"assistant_id": "agent", "input": "yes"},
        "input.respond": {"interrupt_id": asked, "response": "yes"},
        "state.get": {},
        "state.listCheckpoints": {},
        "state.fork": {"checkpoint_id": data_of(events, "checkpoints")[-1]["id"]},
        "agent.getTree": {},
    }
    with bob.socket() as socket:
        for method, params in commands.items():
            for reply in (bob.command(method, **params), socket.command(method, **params)):
                assert reply["type"] == "error"
                assert "not found" in reply["message"] or reply["error"] == "no_such_interrupt"
        assert "not found" in socket.command("subscription.subscribe", channels=CHANNELS)["message"]
        assert close_code(socket) == 4404
    response = server.http.post(f"{bob.path}/stream/events", json={"channels": CHANNELS}, headers=bob.headers)
    assert response.status_code == 404
    assert len(server.http.get(f"{alice.path}/runs", headers=alice.headers).json()) == 1


def test_waiting_for_a_thread_gives_nothing_of_it_to_a_stranger(server):
    bob = as_user(server, "bob")
    with bob.events() as stream, bob.events(transport="websocket") as socket:
        as_user(server, "alice", bob.id).run("agent")
        assert close_code(socket) == 4404
        with pytest.raises(httpx.RemoteProtocolError):
            next(stream)


def test_a_subscription_ends_when_the_thread_changes_hands(server):
    alice = as_user(server, "alice")
    with alice.events(transport="websocket") as socket:
        alice.start("agent")
        until_end(socket)
        owner = '{"owner": "bob"}'
        server.sql("UPDATE threads SET metadata = %s, metadata_index = %s WHERE thread_id = %s", owner, owner, alice.id)
        assert streamed(as_user(server, "bob", alice.id).run("agent", "secret")) == "Echo: secret"
        assert close_code(socket) == 4404


def test_handlers_see_an_answer_for_what_it_is(server):
    intern = as_user(server, "intern")
    asked = data_of(intern.run("agent", "call refund lamp"), "input.requested")[0]["interrupt_id"]
    refusal = {"type": "error", "id": 7, "error": "permission_denied", "message": "interns approve nothing"}
    assert intern.command("input.respond", interrupt_id=asked, response="yes") == refusal
    assert intern.command("run.start", assistant_id="agent", input="yes") == refusal

    with as_user(server, "banned").socket() as socket:
        assert socket.command("subscription.subscribe", channels=CHANNELS)["error"] == "permission_denied"
        assert close_code(socket) == 4403


def test_a_browser_s_socket_is_good_for_as_long_as_its_token(server):
    thread = Thread(server)
    with thread.socket("?access_token=carol", origin="https://app.example") as socket:
        socket.command("subscription.subscribe", channels=["lifecycle"])
        assert socket.command("run.start", assistant_id="agent", input=saying("hi"))["type"] == "success"
        assert statuses(until_end(socket)) == ["running", "completed"]
        (server.gates / "carol").touch()
        assert socket.command("run.start", assistant_id="agent", input=saying("hi"))["error"] == "permission_denied"
    with pytest.raises(InvalidStatus, match="403"), thread.socket("?access_token=dave", origin="https://other.example"):
        pass
