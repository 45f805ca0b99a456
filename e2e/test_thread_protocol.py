"""The thread protocol on the wire: its events, commands, filters and replay."""

import json
import os
import signal
import time
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError

from harness import eventually
from protocol_support import (
    LANGUAGES,
    Gate,
    Thread,
    data_of,
    protocol_server,
    saying,
    statuses,
    streamed,
    texts,
    until,
    until_end,
    until_text,
)
from proxy import Proxy

both_languages = pytest.mark.parametrize("language", LANGUAGES)
both_transports = pytest.mark.parametrize("transport", ["sse", "websocket"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {"CAIRN_HEARTBEAT_SECONDS": 0.5, "HTTP_MAX_REQUEST_BODY_BYTES": 200_000}
    with protocol_server(tmp_path_factory.mktemp("gates"), env) as started:
        yield started


@pytest.fixture(scope="module")
def other(server):
    """A replica that executes no runs."""
    with protocol_server(server.gates, beside=server, args=["--role", "api"]) as started:
        yield started


@pytest.fixture
def thread(server):
    return Thread(server)


def questions(events):
    return {data["payload"]: data["interrupt_id"] for data in data_of(events, "input.requested")}


def subgraphs(events):
    return [e["params"] for e in events if e["method"] == "lifecycle" and e["params"]["namespace"]]


def forget_events(thread):
    key = "(SELECT storage_key FROM threads WHERE thread_id = %s)"
    eventually(
        lambda: thread.server.sql(
            f"SELECT 1 FROM event_attempts WHERE storage_key = {key} AND last_id %% 67108864 = 67108863", thread.id
        )
    )
    for table in ("event_batches", "event_attempts"):
        thread.server.sql(f"DELETE FROM {table} WHERE storage_key = {key}", thread.id)


def test_a_tool_result_of_blocks_is_streamed_whole(thread):
    events = thread.run("py_agent", "call sketch cat")
    result = data_of(events, "values", [])[-1]["messages"][2]
    assert [block["type"] for block in result["content"]] == ["text", "image"]
    assert json.loads(streamed(events, [f"tools:{result['tool_call_id']}"])) == result["content"]


@both_languages
def test_an_agent_calls_another_through_a_tool(thread, language):
    events = thread.run(f"{language}_agent", "call delegate a\x00b\n")
    run = thread.server.client.runs.list(thread.id)[0]
    assert run["kwargs"]["__protocol_stream_run"] is True

    seqs = [event["seq"] for event in events]
    assert seqs == sorted(set(seqs))
    assert len({event["event_id"] for event in events}) == len(events)
    assert all(event["event_id"].startswith(f"synth:{run['run_id']}:") for event in (events[0], events[-1]))
    root = [{"event": status, "graph_name": f"{language}_agent"} for status in ("running", "completed")]
    assert data_of(events, "lifecycle", []) == root

    call = next(data["content"] for data in data_of(events, "messages") if data["event"] == "content-block-finish")
    assert (call["type"], call["name"], call["args"]) == ("tool_call", "delegate", {"text": "a\x00b\n"})
    started, finished = data_of(events, "tools", [])
    assert started == {
        "event": "tool-started",
        "tool_call_id": call["id"],
        "tool_name": "delegate",
        "input": call["args"],
    }
    assert (finished["event"], finished["output"]["content"]) == ("tool-finished", "Echo: a\x00b\n")

    as_message = data_of(events, "messages", [f"tools:{call['id']}"])
    if language == "py":
        stored = data_of(events, "values", [])[-1]["messages"][2]
        assert [as_message[0][key] for key in ("role", "id", "tool_call_id")] == ["tool", stored["id"], call["id"]]
    assert streamed(events, [f"tools:{call['id']}"]) == {"py": "Echo: a\x00b\n", "js": ""}[language]

    began, ended = subgraphs(events)
    assert began["data"]["cause"] == {"type": "toolCall", "tool_call_id": call["id"]}
    assert (began["data"]["graph_name"], ended["data"]["event"]) == ("helper", "completed")
    assert streamed(events, began["namespace"]) == "Echo: a\x00b\n"
    assert streamed(events, []) == "Result: Echo: a\x00b\n"
    assert texts(data_of(events, "values", [])[-1]) == thread.texts()
    updates = [e["params"] for e in events if e["method"] == "updates" and not e["params"]["namespace"]]
    assert [list(update["data"]) for update in updates if update["node"] == "tools"] == [
        {"py": ["tools"], "js": ["messages"]}[language]
    ]

    child = {"namespace": began["namespace"], "status": "completed", "graph_name": "helper"}
    tree = {"namespace": [], "status": "completed", "graph_name": f"{language}_agent", "children": [child]}
    assert thread.result("agent.getTree") == thread.result("agent.getTree", run_id=run["run_id"]) == {"tree": tree}


def test_a_library_without_block_events_gives_the_same_events(server):
    def outline(graph):
        events = Thread(server).run(graph, "call shout a b")
        blocks = [
            (data["event"], data.get("delta"), data.get("content", {}).get("args"))
            for data in data_of(events, "messages")
        ]
        return [event["method"] for event in events], blocks

    assert outline("py_plain") == outline("py_agent")


@both_languages
def test_values_follow_the_checkpoint_that_holds_them(thread, language):
    events = [e for e in thread.run(f"{language}_nested") if e["params"]["namespace"] == []]
    pairs = [(events[i - 1], event) for i, event in enumerate(events) if event["method"] == "values"]
    assert [before["method"] for before, _ in pairs] == ["checkpoints"] * 3
    for before, event in pairs:
        checkpoint = before["params"]["data"]
        state = thread.server.client.threads.get_state(thread.id, checkpoint_id=checkpoint["id"])
        assert texts(state["values"]) == texts(event["params"]["data"])
        assert checkpoint["parent_id"] == state["parent_checkpoint"]["checkpoint_id"]
        assert (checkpoint["step"], checkpoint["source"]) == (state["metadata"]["step"], "loop")


@both_languages
@pytest.mark.parametrize("graph", ["custom", "custom_reduced"], ids=["with v3", "without v3"])
def test_custom_events_and_stream_transformers(thread, language, graph):
    named = {"name": "steps", "payload": {"after": "report"}}
    events = thread.run(f"{language}_{graph}")
    assert data_of(events, "custom") == [{"payload": {"done": 1}}, {"name": "progress", "payload": 50}, named]
    assert streamed(events) == {"py": "", "js": "reported"}[language]
    with thread.events(["custom:steps", "lifecycle"]) as narrowed:
        assert data_of(until_end(narrowed), "custom") == [named]


@both_languages
def test_an_interrupt_in_a_subgraph(thread, language):
    events = thread.run(f"{language}_nested_ask")
    inner = subgraphs(events)[0]["namespace"]
    asked = events[-2]["params"]
    assert (asked["namespace"], asked["data"]["value"], asked["data"]["payload"]) == (inner, "sure", "sure")
    assert (statuses(events), statuses(events, inner)) == (["running", "interrupted"], ["started", "interrupted"])
    assert "__interrupt__" not in json.dumps(data_of(events, "values") + data_of(events, "updates"))
    assert texts(thread.result("state.get", namespace=inner)["values"]) == ["hi"]

    answer = {"interrupt_id": asked["data"]["interrupt_id"], "namespace": inner, "response": "yes"}
    events = thread.finish("input.respond", **answer, update=saying("noted"))
    assert data_of(events, "input.answered") == [{"interrupt_ids": [answer["interrupt_id"]]}]
    assert (statuses(events), statuses(events, inner)) == (["running", "completed"], ["started", "completed"])
    assert thread.texts() == ["hi", "noted", "sure=yes", "Echo: bye"]
    assert thread.command("input.respond", **answer)["error"] == "no_such_interrupt"


@both_languages
def test_a_tool_that_asks_has_not_failed(thread, language):
    events = thread.run(f"{language}_agent", "call refund lamp")
    assert [data["event"] for data in data_of(events, "tools")] == ["tool-started"]


@both_languages
def test_input_answers_what_is_pending(thread, language):
    graph = f"{language}_both"
    asked = questions(thread.run(graph))
    refused = thread.command("run.start", assistant_id=graph, input="yes")
    assert refused["error"] == "invalid_argument"
    assert asked["left"] in refused["message"]
    assert questions(thread.finish(assistant_id=graph, input={asked["left"]: "a"})) == {"right": asked["right"]}
    assert statuses(thread.finish(assistant_id=graph, input="b")) == ["running", "completed"]
    assert sorted(thread.texts()) == ["hi", "left=a", "right=b"]

    answers = [{"interrupt_id": id_, "response": name} for name, id_ in questions(thread.run(graph)).items()]
    thread.finish("input.respond", responses=answers)
    assert sorted(thread.texts()[-2:]) == ["left=left", "right=right"]


@both_languages
def test_a_double_click_answers_one_question(thread, language):
    first = questions(thread.run(f"{language}_twice"))["first"]
    with thread.socket() as socket:
        for _ in range(2):
            socket.command("input.respond", interrupt_id=first, response="yes")
    eventually(lambda: thread.server.client.threads.get(thread.id)["status"] == "interrupted")
    assert [asked["value"] for asked in thread.server.client.threads.get_state(thread.id)["interrupts"]] == ["second"]


@both_languages
def test_a_failure_ends_what_was_open(thread, language):
    events = thread.run(f"{language}_nested", "a boom")
    assert events[-1]["params"]["data"] == {
        "event": "failed",
        "error": "the model broke",
        "graph_name": f"{language}_nested",
    }
    assert [(inner["data"]["event"], inner["data"].get("error")) for inner in subgraphs(events)] == [
        ("started", None),
        ("failed", "the model broke"),
    ]
    assert (streamed(events), data_of(events, "messages")[-1]["event"]) == ("Echo: a ", "error")


@both_languages
@pytest.mark.parametrize(
    ("graph", "text", "message"),
    [("agent", "call task boom", "the model broke"), ("spinning", "hi", "Recursion limit")],
)
def test_a_subgraph_that_raised_has_failed_though_its_caller_goes_on(thread, language, graph, text, message):
    events = thread.run(f"{language}_{graph}", text)
    assert statuses(events) == ["running", "completed"]
    assert [inner["data"]["event"] for inner in subgraphs(events)] == ["started", "failed"]
    assert message in subgraphs(events)[1]["data"]["error"]

    modes = ["lifecycle", "messages-tuple"]
    parts = thread.server.client.runs.stream(None, f"{language}_{graph}", input=saying(text), stream_mode=modes)
    started, failed = [part.data for part in parts if part.event.startswith("lifecycle|")]
    assert set(started) == {"event", "namespace"} | ({"tool_call_id"} if graph == "agent" else set())
    assert failed == started | {"event": "failed", "error": failed["error"]}
    assert failed["error"]["error"].endswith("Error")
    assert message in failed["error"]["message"]


@both_languages
def test_a_cancel_ends_what_was_open_and_keeps_what_was_saved(thread, language):
    text = f"call delegate half {Gate(thread.server).word}"
    run = thread.start(f"{language}_agent", text)
    with thread.events() as stream:
        events = until_text(stream, "half")
        thread.server.client.runs.cancel(thread.id, run)
        events += until_end(stream)
    assert statuses(events) == ["running", "interrupted"]
    assert data_of(events, "messages")[-1]["event"] == "error"
    assert data_of(events, "tools")[-1]["event"] == "tool-error"
    assert len(subgraphs(events)) == 2
    assert thread.texts() == [text, ""]
    with thread.events() as replay:
        assert until_end(replay) == events


@both_languages
def test_a_breakpoint_is_passed_with_no_input(thread, language):
    assert statuses(thread.run(f"{language}_stepwise")) == ["running", "completed"]
    assert streamed(thread.finish(assistant_id=f"{language}_stepwise")) == "Echo: bye"


@both_transports
def test_filters(thread, transport):
    everything = thread.run("py_nested")
    inner = subgraphs(everything)[0]["namespace"]

    def check(channels, wanted, **narrowing):
        expected = [e for e in everything if e["method"] in channels and wanted(e["params"]["namespace"])]
        assert expected
        with thread.events(channels, transport=transport, **narrowing) as events:
            assert until(events, lambda event: event == expected[-1]) == expected

    check(["messages", "lifecycle"], lambda namespace: True, depth=0)
    check(["values", "tasks"], lambda namespace: namespace == [], namespaces=[[]], depth=0)
    check(["messages"], lambda namespace: namespace == inner, namespaces=[["inner"]])
    check(["values"], lambda namespace: namespace == inner, namespaces=[["inner:other"], ["inn"], inner])


@both_transports
def test_any_replica_follows_a_thread_from_before_it_exists_and_replays_it(thread, other, transport):
    there = Thread(other, thread.id)
    gate = Gate(thread.server)
    with there.events(transport=transport) as stream:
        there.start("py_agent", f"one {gate.word} " + "word " * 500)
        events = until_text(stream, "one")
        gate.open()
        events += until_end(stream)
        thread.start("py_agent", "two")
        events += until_end(stream)
    assert statuses(events) == ["running", "completed"] * 2
    assert streamed(events) == f"Echo: one {gate.word} " + "word " * 500 + "Echo: two"
    for place in (thread, there):
        for skipped in (0, 400):
            with place.events(transport=transport, since=events[skipped - 1]["seq"] if skipped else None) as replay:
                assert until(replay, lambda event: event == events[-1]) == events[skipped:]


def test_resuming_between_the_events_of_a_pause(thread):
    *_, left, right, end = thread.run("py_both")
    with thread.events(headers={"Last-Event-ID": left["event_id"]}) as events:
        assert until_end(events) == [right, end]


def test_a_retry_after_a_worker_died(thread):
    gate = Gate(thread.server)
    thread.start("py_agent", f"one {gate.word}")
    with thread.events() as stream:
        events = until_text(stream, "one")
        for pid in thread.server.worker_pids():
            os.kill(pid, signal.SIGKILL)
        events += until_text(stream, "one")
        gate.open()
        events += until_end(stream)
    assert statuses(events) == ["running", "running", "completed"]
    ends = [data["event"] for data in data_of(events, "messages") if data["event"] in ("error", "message-finish")]
    assert ends == ["error", "message-finish"]
    assert thread.texts() == [f"one {gate.word}", f"Echo: one {gate.word}"]


def test_a_client_moves_to_another_replica_when_the_run_s_is_killed(thread):
    gate = Gate(thread.server)
    with protocol_server(thread.server.gates, {"CAIRN_LEASE_SECONDS": 3}, beside=thread.server) as doomed:
        Thread(doomed, thread.id).start("py_agent", f"one {gate.word}")
        with Thread(doomed, thread.id).events(transport="websocket") as stream:
            before = until_text(stream, "one")
            doomed.kill()
    gate.open()
    with thread.events(since=before[-1]["seq"]) as stream:
        after = until_end(stream)
    assert all(event["seq"] > before[-1]["seq"] for event in after if event["method"] != "gap")
    assert statuses(after)[-1] == "completed"
    assert texts(data_of(after, "values")[-1]) == [f"one {gate.word}", f"Echo: one {gate.word}"]


@both_transports
def test_a_pause_outlives_its_events(thread, other, transport):
    *_, asked, end = Thread(other, thread.id).run("py_twice")
    forget_events(thread)
    with Thread(other, thread.id).events(transport=transport) as stream:
        events = until_end(stream)
    assert [event["event_id"] for event in events] == [asked["event_id"], end["event_id"]]
    assert (questions(events), statuses(events)) == (questions([asked]), ["interrupted"])


def test_a_client_that_returns_too_late_is_told_of_the_gap_and_the_outcome(thread, other):
    there = Thread(other, thread.id)
    events = there.run("py_agent")
    forget_events(thread)
    with there.events(since=events[3]["seq"]) as stream:
        late = until_end(stream)
    assert [event["method"] for event in late] == ["gap", "values", "lifecycle"]
    assert (texts(late[1]["params"]["data"]), late[2]["event_id"]) == (["hi", "Echo: hi"], events[-1]["event_id"])

    # A new client is owed nothing of a finished run, or the Python SDK would take its end for that of the next.
    with there.events() as stream:
        there.start("py_agent", "again")
        assert streamed(until_end(stream)) == "Echo: again"


def test_a_run_that_no_command_started_is_followed_but_not_stored(thread):
    client = thread.server.client
    client.threads.create(thread_id=thread.id)
    with thread.events() as stream:
        client.runs.create(
            thread.id, "py_agent", input=saying("call refund a"), stream_mode=["values", "tools", "messages-tuple"]
        )
        events = until_end(stream)
    assert statuses(events) == ["running", "interrupted"]
    assert [data["tool_name"] for data in data_of(events, "tools")] == ["refund"]
    assert len(data_of(events, "input.requested")) == 1
    assert not data_of(events, "messages")
    stored = "SELECT 1 FROM event_attempts JOIN threads USING (storage_key) WHERE thread_id = %s"
    assert not thread.server.sql(stored, thread.id)


@both_languages
def test_a_run_of_the_runs_routes_asks_for_the_protocol(thread, other, language):
    client, config = thread.server.client, {"configurable": {"__event_streaming_v2": True}}
    options = {"input": saying("call shout a"), "config": config, "if_not_exists": "create", "stream_mode": "values"}
    run = client.runs.create(thread.id, f"{language}_agent", **options)["run_id"]
    with Thread(other, thread.id).events() as stream:
        events = until_end(stream)
    assert streamed(events, []) == "Result: A"
    assert [data["event"] for data in data_of(events, "tools")] == ["tool-started", "tool-finished"]
    parts = client.runs.join_stream(thread.id, run, last_event_id="-1", stream_mode="updates")
    assert [list(part.data) for part in parts if part.event == "updates"][1] == ["tools"]


def test_a_run_that_is_queued_as_use_stream_does_streams_like_the_one_before(thread):
    gate = Gate(thread.server)
    thread.start("py_agent", gate.word)
    thread.server.client.runs.create(
        thread.id, "py_agent", input=saying("next"), stream_mode=None, multitask_strategy="enqueue"
    )
    assert "busy" in thread.command("run.start", assistant_id="py_agent", multitaskStrategy="reject")["message"]
    gate.open()
    with thread.events() as events:
        until_end(events)
        assert streamed(until_end(events)) == "Echo: next"


def test_a_rollback_gives_the_values_back(thread):
    thread.run("py_agent", "one")
    run = thread.start("py_agent", f"two {Gate(thread.server).word}")
    with thread.events() as stream:
        until_text(stream, "two")
        thread.server.client.runs.cancel(thread.id, run, action="rollback")
        assert texts(data_of(until_end(stream), "values")[-1]) == ["one", "Echo: one"]


def test_the_run_stream_can_join_a_command_s_run(thread):
    run = thread.start("py_agent")
    parts = list(thread.server.client.runs.join_stream(thread.id, run, last_event_id="-1", stream_mode="values"))
    assert [part.event for part in parts] == ["values", "values"]
    assert texts(thread.server.client.runs.join(thread.id, run)) == ["hi", "Echo: hi"]


@both_languages
def test_state_checkpoints_and_forks(thread, language):
    thread.run(f"{language}_agent", "one")
    state = thread.result("state.get", namespace=[])
    assert texts(state["values"]) == ["one", "Echo: one"]
    assert thread.result("state.get", keys=["absent"])["values"] == {}
    newest, before = thread.result("state.listCheckpoints", limit=2)["checkpoints"]
    assert (newest["id"], newest["step"]) == (state["checkpoint"]["id"], before["step"] + 1)
    assert thread.result("state.listCheckpoints", limit=1, before=newest["id"])["checkpoints"] == [before]

    # A pending interrupt does not take an edit for its answer.
    thread.run(f"{language}_agent", "call refund lamp")
    thread.run(f"{language}_agent", "two", config={"configurable": {"checkpoint_id": newest["id"]}})
    assert thread.texts() == ["one", "Echo: one", "two", "Echo: two"]

    forked = thread.result("state.fork", checkpoint_id=newest["id"], input=saying("three"))
    assert forked["thread_id"] == thread.id
    assert texts(thread.server.client.runs.join(thread.id, forked["run_id"]))[2:] == ["three", "Echo: three"]
    with thread.events() as replay:
        events = [event for _ in range(4) for event in until_end(replay)]
    assert streamed(events) == "Echo: three"


def test_a_socket_s_subscriptions_come_and_go(thread):
    with thread.socket() as socket:
        socket.command("subscription.subscribe", channels=["lifecycle"])
        overlapping = socket.command("subscription.subscribe", channels=["lifecycle", "values"])["result"]
        assert socket.command("run.start", assistant_id="py_agent", input=saying("one"))["type"] == "success"
        assert [event["method"] for event in until_end(socket)] == ["lifecycle", "values", "values", "lifecycle"]

        assert socket.command("subscription.unsubscribe", **overlapping)["result"] == {}
        assert socket.command("subscription.unsubscribe", **overlapping)["error"] == "no_such_subscription"
        assert socket.command("subscription.subscribe", channels=["messages"])["type"] == "success"
        replayed = until(socket, lambda event: event["params"]["data"]["event"] == "message-finish")
        assert (streamed(replayed), statuses(replayed)) == ("Echo: one", [])

        thread.start("py_agent", "two")
        events = until_end(socket)
        assert (streamed(events), data_of(events, "values")) == ("Echo: two", [])

        thread.server.client.threads.delete(thread.id)
        with pytest.raises(ConnectionClosedError) as closed:
            next(socket)
    assert closed.value.rcvd.code == 4404


def test_an_idle_subscription_is_kept_alive_through_a_proxy(thread):
    with Proxy(thread.server, idle_limit=3) as proxy:
        far = Thread(
            SimpleNamespace(url=proxy.url, http=httpx.Client(base_url=proxy.url, timeout=120, trust_env=False)),
            thread.id,
        )
        with far.events() as first, far.events(transport="websocket") as second:
            time.sleep(4)
            thread.start("py_agent")
            assert until_end(first) == until_end(second)
