"""What a handler changes in its value takes effect, and what it leaves alone stays as the client sent it."""

import pytest

from auth_support import ok
from guarded_support import YEARLY, User, guarded_project, run_of  # noqa: F401

TENANT = {"do": "settings", "args": "tenant"}
THEIRS = {"tenant": "theirs"}
WAYS_TO_SEND = [
    {},
    {"config": {"configurable": THEIRS}},
    {"config": THEIRS},
    {"context": THEIRS},
    {"config": {"configurable": {"other": 1}}, "context": THEIRS},
    {"config": {"configurable": THEIRS}, "context": {"other": 1}},
]


def editing(server, **edits):
    return User(server, "ada", **{event: {"set": paths} for event, paths in edits.items()})


@pytest.mark.parametrize("place", ["config.configurable", "context"])
def test_a_pinned_setting_beats_the_clients_wherever_that_was_put(server, place):
    ada = editing(server, threads_create_run={f"kwargs.{place}.tenant": "pinned"})
    assistant = ok(ada("POST /assistants", {"graph_id": "agent", "context": THEIRS}))["assistant_id"]
    for options in [*WAYS_TO_SEND, {"assistant_id": assistant}]:
        assert ok(ada("POST /runs/wait", run_of(options, **TENANT)))["result"] == ["pinned", "pinned"], options


def test_a_client_cannot_hide_a_pin_by_sending_its_value(server):
    ada = editing(server, threads_create_run={"kwargs.config.configurable.tenant": "pinned"})
    assistant = ok(ada("POST /assistants", {"graph_id": "agent", "context": THEIRS}))["assistant_id"]
    same = {"config": {"configurable": {"tenant": "pinned"}}}
    assert ada("POST /runs/wait", run_of(same | {"context": THEIRS}, **TENANT)).status_code == 422
    assert ada("POST /runs/wait", run_of({"context": {"x-org": "a"}}), {"x-org": "b"}).status_code == 422
    beside = same | {"context": {"other": 1}, "assistant_id": assistant}
    assert ok(ada("POST /runs/wait", run_of(beside, **TENANT)))["result"] == ["pinned", "pinned"]


def test_a_removed_setting_is_gone_wherever_it_was_put(server):
    ada = editing(server, threads_create_run={"kwargs.config.configurable.tenant": None})
    for options in WAYS_TO_SEND:
        assert ok(ada("POST /runs/wait", run_of(options, **TENANT)))["result"] == [None, None], options


def test_a_pinned_setting_beats_a_forwarded_header(server):
    ada = editing(server, threads_create_run={"kwargs.config.configurable.x-org": "pinned"})
    answer = ada("POST /runs/wait", run_of(do="settings", args="x-org"), {"x-org": "theirs"})
    assert ok(answer)["result"][0] == "pinned"


def test_what_a_handler_leaves_alone_keeps_its_spelling(server):
    ada = editing(server, threads_create_run={"kwargs.context.tenant": "pinned"})
    given = '{"result":{"z":9007199254740993,"a":1.0,"big":123456789012345678901234567890}}'
    body = '{"assistant_id":"agent","after_seconds":1e6,"input":' + given + "}"
    assert given in server.http.post("/runs", content=body, headers=ada.headers).text


def test_assistants(server):
    edits = {"name": "pinned", "config.configurable.tenant": "pinned"}
    ada = editing(server, assistants_create=edits, assistants_update={"context.tenant": "pinned again"})
    made = ok(ada("POST /assistants", {"graph_id": "agent", "name": "sent", "context": THEIRS | {"model": "large"}}))
    chosen = {"assistant_id": made["assistant_id"]}

    def setting(name):
        return ok(ada("POST /runs/wait", run_of(chosen, do="settings", args=name)))["result"]

    assert (made["name"], setting("tenant")) == ("pinned", ["pinned"] * 2)
    ok(ada(f"PATCH /assistants/{made['assistant_id']}", {"name": "renamed"}))
    assert (setting("tenant"), setting("model")) == (["pinned again"] * 2, ["large"] * 2)
    first = editing(server, assistants_update={"version": 1})
    assert ok(first(f"POST /assistants/{made['assistant_id']}/latest", {"version": 2}))["version"] == 1


def test_crons(server):
    edits = {"schedule": "0 0 2 2 *", "payload.input": {"notes": ["edited"]}, "payload.context.tenant": "pinned"}
    ada = editing(server, crons_create=edits, crons_update={"payload.context.tenant": "pinned again"})
    cron = ok(ada("POST /runs/crons", run_of(YEARLY | {"context": THEIRS | {"model": "large"}})))
    assert (cron["schedule"], cron["payload"]["input"]) == ("0 0 2 2 *", {"notes": ["edited"]})
    assert cron["payload"]["context"] == {"tenant": "pinned", "model": "large"}
    patched = ok(ada(f"PATCH /runs/crons/{cron['cron_id']}", {"enabled": False}))
    assert patched["payload"]["context"] == {"tenant": "pinned again", "model": "large"}
