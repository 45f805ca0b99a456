"""What a handler changes in its value takes effect, and what it leaves alone stays as the client sent it."""

import uuid

import pytest

from auth_support import ok
from guarded_support import YEARLY, User, guarded_project, run_of  # noqa: F401
from harness import eventually
from protocol_support import Thread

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


def test_a_pin_holds_for_every_way_to_start_a_run(server):
    ada = editing(server, threads_create_run={"kwargs.context.tenant": "pinned"})
    run = run_of({"context": THEIRS}, **TENANT)
    batched, commanded, scheduled, patched = threads = [ada.thread() for _ in range(4)]
    ok(ada("POST /runs/batch", [run | {"thread_id": batched.removeprefix("/threads/")}]))
    Thread(server, commanded.removeprefix("/threads/"), ada.headers).result("run.start", **run)
    soon = {"schedule": "* * * * * *"}
    crons = [ok(ada(f"POST {scheduled}/runs/crons", run | soon)), ok(ada(f"POST {patched}/runs/crons", run | YEARLY))]
    ok(ada(f"PATCH /runs/crons/{crons[1]['cron_id']}", {"context": THEIRS} | soon))
    for thread in threads:
        assert eventually(lambda t=thread: ok(ada(f"GET {t}/state"))["values"].get("result")) == ["pinned", "pinned"]
    for cron in crons:
        ok(ada(f"DELETE /runs/crons/{cron['cron_id']}"))


def test_the_other_members_of_a_new_run(server):
    assistant = ok(User(server, "ada")("POST /assistants", {"graph_id": "agent"}))["assistant_id"]
    kwargs = {"input": {"notes": ["edited"]}, "durability": "exit", "interrupt_after": ["act"], "resumable": True}
    edits = {"assistant_id": assistant, "multitask_strategy": "interrupt", "kwargs.config.recursion_limit": 7}
    ada = editing(server, threads_create_run=edits | {f"kwargs.{name}": value for name, value in kwargs.items()})
    run = ok(ada(f"POST {ada.thread()}/runs", run_of(notes=["sent"])))
    assert {name: run["kwargs"][name] for name in kwargs} == kwargs
    assert (run["assistant_id"], run["multitask_strategy"]) == (assistant, "interrupt")
    assert run["kwargs"]["config"]["recursion_limit"] == 7

    delayed = editing(server, threads_create_run={"after_seconds": 1e6, "prevent_insert_if_inflight": True})
    thread = delayed.thread()
    assert [delayed(f"POST {thread}/runs", run_of()).status_code for _ in range(2)] == [200, 409]


def test_what_a_handler_leaves_alone_keeps_its_spelling(server):
    ada = editing(server, threads_create_run={"kwargs.context.tenant": "pinned"})
    given = '{"result":{"z":9007199254740993,"a":1.0,"big":123456789012345678901234567890}}'
    body = '{"assistant_id":"agent","after_seconds":1e6,"input":' + given + "}"
    assert given in server.http.post("/runs", content=body, headers=ada.headers).text


def test_an_edit_that_cannot_take_effect_fails_the_request(server):
    thread, other = User(server, "ada").thread(), str(uuid.uuid4())
    assert editing(server, threads_read={"thread_id": other})(f"GET {thread}").status_code == 500
    assert editing(server, threads_create_run={"thread_id": other})(f"POST {thread}/runs", run_of()).status_code == 500
    assert "it changed thread_id" in server.log
    refusal = editing(server, threads_create_run={"kwargs.durability": "never"})(f"POST {thread}/runs", run_of())
    assert (refusal.status_code, refusal.json()["detail"][:11]) == (422, "durability:")


def test_a_ttl_holds_however_the_thread_is_made(server):
    ada = editing(server, threads_create={"ttl": {"ttl": 90}})
    original, by_run = User(server, "ada").thread("a note"), f"/threads/{uuid.uuid4()}"
    ok(ada(f"POST {by_run}/runs/wait", run_of({"if_not_exists": "create"})))
    archive = ada(f"GET {original}/export").content
    imported = server.http.post(f"/threads/import?thread_id={uuid.uuid4()}", content=archive, headers=ada.headers)
    made = [f"/threads/{ok(answer)['thread_id']}" for answer in (ada(f"POST {original}/copy"), imported)]
    for thread in (ada.thread(), by_run, *made):
        assert ok(ada(f"GET {thread}?include=ttl"))["ttl"]["ttl_minutes"] == 90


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


def test_searches_and_cancels(server):
    ada = editing(server, threads_search={"limit": 1}, threads_update={"action": "interrupt"})
    thread, _ = ada.thread("a", "b"), ada.thread()
    routes = ("POST /threads/search", "POST /runs/search", f"GET {thread}/runs")
    assert [len(ok(ada(route))) for route in routes] == [1, 1, 1]
    run = f"{thread}/runs/" + ok(ada(f"POST {thread}/runs", run_of({"after_seconds": 1e6})))["run_id"]
    ok(ada(f"POST {run}/cancel?wait=1&action=rollback"))
    assert ok(ada(f"GET {run}"))["status"] == "interrupted"
