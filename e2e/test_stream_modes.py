"""Each stream mode, compared with the library in process where that has the same mode."""

import asyncio
import json
import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from projects.flows import graphs
from sdk_support import FIXTURES, history, say

pytestmark = pytest.mark.sdk

server, client, thread = FIXTURES


def without_ids(value):
    return json.loads(re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", json.dumps(value)))


def stream(client, thread, graph, mode, input=None, **options):
    """Returns the events after the first, as pairs."""
    first, *parts = client.runs.stream(thread, graph, input=input or {}, stream_mode=mode, **options)
    assert (first.event, first.data["attempt"]) == ("metadata", 1)
    return [(part.event, part.data) for part in parts]


async def in_process(graph, modes, subgraphs):
    local = getattr(graphs, graph).copy({"checkpointer": InMemorySaver()})
    chunks = local.astream({}, {"configurable": {"thread_id": "1"}}, stream_mode=modes, subgraphs=subgraphs)
    found = [chunk if subgraphs else ((), *chunk) async for chunk in chunks]
    return [("|".join((mode, *namespace)), data) for namespace, mode, data in found]


def essence(name, data):
    mode = name.partition("|")[0]
    if mode == "debug":
        return data["step"], essence("checkpoints" if data["type"] == "checkpoint" else "tasks", data["payload"])
    if mode == "checkpoints":
        return name, data["values"], data["next"], data["metadata"]["step"], [task["name"] for task in data["tasks"]]
    if mode == "tasks":
        # The JavaScript library lists interrupts when a task starts, too.
        return name, {"interrupts": []} | {key: value for key, value in data.items() if key != "metadata"}
    return name, data


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", ["values", "updates", "custom", "tasks", "checkpoints", "debug", "values updates"])
def test_a_mode_gives_what_the_library_does(client, thread, mode, subgraphs, language):
    served = stream(client, thread, "nested", mode.split(), stream_subgraphs=subgraphs)
    local = asyncio.run(in_process("nested", mode.split(), subgraphs))
    if (language, mode, subgraphs) == ("js", "custom", False):
        # That library passes on what subgraphs write, as the root's.
        local = [("custom", data) for _, data in asyncio.run(in_process("nested", [mode], True))]
    assert [name for name, _ in without_ids(served)] == [name for name, _ in without_ids(local)] != []
    assert without_ids([essence(*event) for event in served]) == without_ids([essence(*event) for event in local])


def test_checkpoint_events_name_stored_checkpoints(client, thread):
    events = [data for _, data in stream(client, thread, "nested", "checkpoints")]
    states = history(client, thread)[::-1]
    for field in ("checkpoint", "parent_checkpoint"):
        assert [event[field] for event in events] == [state[field] for state in states]
    assert events[2]["tasks"][0]["checkpoint"] == states[2]["tasks"][0]["checkpoint"]
    assert "__pregel_" not in json.dumps([event["config"] for event in events])


@pytest.mark.parametrize("graph", ["chat", "nested_chat"])
def test_messages_tuple_gives_deltas(client, thread, graph, language):
    events = stream(client, thread, graph, "messages-tuple", say("hi"), stream_subgraphs=True)
    kind = {"python": "AIMessageChunk", "js": "ai"}[language]
    chunks = [(name, *data) for name, data in events if data[0]["type"] == kind]
    assert [message["content"] for _, message, _ in chunks] == ["one", " ", "two", " ", "three"]
    assert {metadata["langgraph_node"] for *_, metadata in chunks} == {"speak"}
    assert {without_ids(name) for name, *_ in chunks} == {"messages" if graph == "chat" else "messages|inner:ID"}


@pytest.mark.parametrize("graph", ["chat", "nested_chat"])
def test_messages_gives_the_text_so_far(client, thread, graph, language):
    events = stream(client, thread, graph, "messages", say("hi"), stream_subgraphs=language == "python")
    asked, *whole = client.threads.get(thread)["values"]["messages"]
    if language == "js":
        assert [events.pop(0), events.pop()] == [("messages/complete", [asked]), ("messages/complete", whole)]
        whole = [whole[0] | {"tool_call_chunks": []}]
    (name, announced), *partials = events
    assert (name, announced["ai-1"]["metadata"]["langgraph_node"]) == ("messages/metadata", "speak")
    assert [(name, data[0]["type"], data[0]["content"]) for name, data in partials] == [
        ("messages/partial", "ai", text) for text in ("one", "one ", "one two", "one two ", "one two three")
    ]
    assert partials[-1][1] == whole


def test_messages_that_no_model_streamed_are_complete(client, thread, language):
    events = stream(client, thread, "tools", "messages", say("hi"))
    expected = {
        "python": ["messages/metadata", "ai", "messages/metadata", "tool"],
        "js": ["human", "ai", "tool"],
    }
    assert [data[0]["type"] if name == "messages/complete" else name for name, data in events] == expected[language]


def test_only_a_javascript_graph_completes_the_earlier_messages_again(client, thread, language):
    earlier = client.runs.wait(thread, "tools", input=say("hi"))["messages"]
    events = stream(client, thread, "tools", "messages", say("again"))
    completed = [message["id"] for name, data in events if name == "messages/complete" for message in data]
    ids = [message["id"] for message in client.threads.get(thread)["values"]["messages"]]
    assert completed == (ids if language == "js" else ids[len(earlier) + 1 :]) != []


def test_events_come_beside_other_modes(client, thread):
    events = stream(client, thread, "chat", ["events", "updates"], say("hi"))
    callbacks = [data for name, data in events if name == "events"]
    tokens = [event["data"]["chunk"]["content"] for event in callbacks if event["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == "one two three"
    assert (callbacks[0]["event"], callbacks[-1]["event"]) == ("on_chain_start", "on_chain_end")
    assert callbacks[0]["run_id"] == client.runs.list(thread)[0]["run_id"]
    assert [(name, list(data)) for name, data in events if name != "events"] == [("updates", ["speak"])]


def test_events_of_subgraphs(client, thread):
    events = stream(client, thread, "nested_chat", "events", say("hi"), stream_subgraphs=True)
    assert {name for name, _ in events} == {"events"}
    assert sum(data["event"] == "on_chat_model_stream" for _, data in events) == 5


def test_tools(client, thread, language):
    (_, start), (_, end) = stream(client, thread, "tools", "tools", say("hi"))
    given = {"python": {"number": 21}, "js": '{"number":21}'}[language]
    assert start == {"event": "on_tool_start", "toolCallId": "call-1", "name": "double", "input": given}
    assert (end["event"], end["name"], end["output"]["content"]) == ("on_tool_end", "double", "42")


@pytest.mark.parametrize(("graph", "end"), [("nested", "completed"), ("nested_ask", "interrupted")])
def test_lifecycle(client, thread, graph, end):
    events = without_ids(stream(client, thread, graph, "lifecycle"))
    outer, inner = "lifecycle|middle:ID", "lifecycle|middle:ID|inner:ID"
    expected = [(outer, "started"), (inner, "started"), (inner, end), (outer, end)]
    assert [(name, data["event"]) for name, data in events] == expected


@pytest.mark.parametrize("mode", ["values", "updates"])
@pytest.mark.parametrize(("graph", "questions"), [("nested_ask", ["ok?"]), ("ask_both", ["left?", "right?"])])
def test_a_pause_is_announced_once(client, thread, mode, graph, questions):
    *earlier, (name, last) = stream(client, thread, graph, mode)
    assert (name, [interrupt["value"] for interrupt in last["__interrupt__"]]) == (mode, questions)
    assert "__interrupt__" not in json.dumps(earlier)


def test_a_pause_in_a_subgraph_is_announced_at_each_level(client, thread):
    events = without_ids(stream(client, thread, "nested_ask", "updates", stream_subgraphs=True))
    paused = [name for name, data in events if "__interrupt__" in data]
    assert paused == ["updates|middle:ID|inner:ID", "updates|middle:ID", "updates"]


def test_a_breakpoint_is_an_empty_pause(client, thread):
    assert stream(client, thread, "steps", "updates", interrupt_before=["b"])[-1] == ("updates", {"__interrupt__": []})


def test_an_error_is_an_event(client, thread):
    assert stream(client, thread, "fail", "updates") == [
        ("updates", {"a": {"log": ["a"]}}),
        ("error", {"error": "ValueError", "message": "it broke"}),
    ]


def test_the_namespace_filter(client, thread):
    def names(namespace, graph="remembering"):
        events = stream(client, thread, graph, "updates", stream_subgraphs=True, params={"namespace": namespace})
        return [name for name, _ in events]

    assert names("") == ["updates|child", "updates"]
    assert names("child") == ["updates|child"]
    assert names("chi") == []
