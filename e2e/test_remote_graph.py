"""RemoteGraph, alone and as a node of a graph in process."""

import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command

from projects.flows.graphs import Log, chain, logs
from protocol_support import LANGUAGES, protocol_server, texts
from sdk_support import FIXTURES, say

server, *_ = FIXTURES


@pytest.fixture
def remote(server):
    return lambda graph: RemoteGraph(graph, client=server.async_client(), sync_client=server.client)


@pytest.fixture
def config():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


def test_invoke_and_stream(remote, config):
    steps = remote("steps")
    assert steps.invoke({"log": ["x"]}) == {"log": ["x", "a", "b", "c"]}
    assert list(steps.stream({}, config, stream_mode="updates")) == [{node: {"log": [node]}} for node in "abc"]
    assert steps.invoke({}, config) == {"log": list("abcabc")}
    assert remote("settings").invoke({}, context={"model": "big"})["note"]["model"] == "big"
    chunks = remote("nested").stream({}, stream_mode="custom", subgraphs=True)
    assert [(len(namespace), data["at"]) for namespace, data in chunks][:3] == [(0, "first"), (1, "enter"), (2, "a")]


async def test_the_async_methods(remote, config):
    chat = remote("chat")
    tokens = [message["content"] async for message, _ in chat.astream(say("hi"), config, stream_mode="messages")]
    assert "".join(tokens) == "one two three"
    written = await chat.aupdate_state(config, say("edit"))
    assert (await chat.aget_state(written)).values["messages"][-1]["content"] == "edit"
    assert len((await chat.ainvoke(say("again"), config))["messages"]) == 5
    assert len([state async for state in chat.aget_state_history(config)]) == 7
    assert set((await chat.aget_graph()).nodes) == {"__start__", "speak", "__end__"}


def test_state_history_and_forks(remote, config):
    steps = remote("steps")
    steps.invoke({}, config)
    states = list(steps.get_state_history(config))
    assert [state.next for state in states] == [(), ("c",), ("b",), ("a",), ("__start__",)]
    assert steps.get_state(config) == states[0]
    assert list(steps.get_state_history(config, before=states[1].config, limit=1)) == [states[2]]
    fork = steps.update_state(states[2].config, {"log": ["fork"]})
    assert steps.invoke(None, fork) == {"log": ["a", "fork", "b", "c"]}
    assert "middle:inner:a" in remote("nested").get_graph(xray=True).nodes


def test_a_pause(remote, config):
    graph = remote("nested_ask")
    assert graph.invoke({}, config)["__interrupt__"][0]["value"] == "ok?"
    assert graph.get_state(config, subgraphs=True).tasks[0].state.next == ("inner",)
    assert graph.invoke(Command(resume="yes"), config)["log"][-3:] == ["yes", "b", "last"]


def test_an_error(remote):
    with pytest.raises(RemoteException, match="it broke"):
        remote("fail").invoke({})


def test_as_a_node(remote, config):
    parent = chain(Log, InMemorySaver(), before=logs("before"), remote=remote("steps"))
    assert parent.invoke({}, config) == {"log": ["before", "before", "a", "b", "c"]}


async def test_as_a_node_it_streams_through_its_parent(remote):
    parent = chain(MessagesState, remote=remote("chat"))
    chunks = [chunk async for chunk in parent.astream(say("hi"), stream_mode="messages", subgraphs=True)]
    assert "".join(message["content"] for namespace, (message, _) in chunks if namespace) == "one two three"


def test_as_a_node_it_pauses_its_parent(server, remote, config):
    parent = chain(Log, InMemorySaver(), remote=remote("ask"))
    assert parent.invoke({}, config)["__interrupt__"][0].value == "ok?"
    assert server.client.threads.get(config["configurable"]["thread_id"])["status"] == "interrupted"
    assert remote("ask").invoke(Command(resume="yes"), config) == {"log": ["a", "yes", "b"]}


@pytest.fixture(scope="module")
def bilingual(tmp_path_factory):
    with protocol_server(tmp_path_factory.mktemp("gates")) as started:
        yield started


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("prefix", LANGUAGES)
def test_a_command_for_the_parent_reaches_the_caller(bilingual, config, prefix, durability):
    client, thread = bilingual.client, config["configurable"]["thread_id"]
    remote = RemoteGraph(f"{prefix}_hands_over", sync_client=client)
    builder = StateGraph(MessagesState).add_node("billing", lambda _: say("billed"))
    # The library acts as if the node that calls the RemoteGraph had returned the command.
    calling = chain(MessagesState, call=lambda state, config: remote.invoke(state, config, durability=durability))
    builder.add_node("remote", calling).add_edge(START, "remote")
    for turn in (1, 2):
        result = builder.compile().invoke(say("hi"), config)
        assert [message.text for message in result["messages"]] == ["hi", "to billing", "billed"]
        assert [run["status"] for run in client.runs.list(thread)] == ["success"] * turn
        assert client.threads.get(thread)["status"] == "idle"
        assert texts(client.threads.get_state(thread)["values"]) == ["hi", "to out"] * turn


def test_a_send_for_the_parent_fails_instead_of_being_lost(bilingual):
    with pytest.raises(Exception, match="cannot follow a Send"):
        RemoteGraph("py_sends_over", sync_client=bilingual.client).invoke(say("hi"))


def test_a_command_for_the_parent_fails_a_python_run_that_has_none(bilingual):
    with pytest.raises(Exception, match="ParentCommand"):
        bilingual.client.runs.wait(None, "py_hands_over", input=say("hi"))
