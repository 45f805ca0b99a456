"""Subgraphs' pauses, state, history and memory."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from projects.flows import graphs
from sdk_support import FIXTURES, history, say, texts

server, client, thread = FIXTURES


def innermost(client, thread):
    state = client.threads.get_state(thread, subgraphs=True)
    while state["tasks"][0]["state"]:
        state = state["tasks"][0]["state"]
    return state


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_pause_two_levels_down(client, thread, durability):
    paused = client.runs.wait(thread, "nested_ask", input={}, durability=durability)
    assert (paused["log"], paused["__interrupt__"][0]["value"]) == (["first"], "ok?")
    (task,) = client.threads.get_state(thread)["tasks"]
    assert (task["state"], task["checkpoint"]["checkpoint_ns"]) == (None, f"middle:{task['id']}")
    assert client.threads.get_state(thread, task["checkpoint"])["next"] == ["inner"]
    inner = innermost(client, thread)
    assert (inner["values"], inner["next"]) == ({"log": ["first", "a"]}, ["ask"])
    assert inner["interrupts"] == paused["__interrupt__"]
    done = client.runs.wait(thread, "nested_ask", command={"resume": "yes"}, durability=durability)
    assert done["log"][-4:] == ["a", "yes", "b", "last"]


def test_a_subgraphs_history(client, thread):
    client.runs.wait(thread, "nested_ask", input={})
    inner = innermost(client, thread)
    states = history(client, thread, checkpoint={"checkpoint_ns": inner["checkpoint"]["checkpoint_ns"]})
    assert [state["next"] for state in states] == [["ask"], ["a"], ["__start__"]]
    assert states[0] == inner
    assert client.threads.get_state(thread, states[1]["checkpoint"]) == states[1]
    assert {state["checkpoint"]["checkpoint_ns"] for state in history(client, thread)} == {""}


def test_updating_a_paused_subgraph(client, thread):
    client.runs.wait(thread, "nested_ask", input={})
    at = innermost(client, thread)["checkpoint"]
    written = client.threads.update_state(thread, {"log": ["by hand"]}, as_node="ask", checkpoint=at)["checkpoint"]
    assert written["checkpoint_ns"] == at["checkpoint_ns"]
    assert innermost(client, thread)["next"] == ["b"]
    assert client.threads.get(thread)["values"] == {"log": ["first"]}
    assert client.runs.wait(thread, "nested_ask")["log"][-4:] == ["a", "by hand", "b", "last"]


def test_running_from_a_subgraphs_checkpoint_repeats_what_the_library_does(client, thread):
    local, config = graphs.shallow_ask.copy({"checkpointer": InMemorySaver()}), {"configurable": {"thread_id": "1"}}

    async def replay():
        await local.ainvoke({}, config)
        at = local.get_state(config, subgraphs=True).tasks[0].state.config
        await local.ainvoke(Command(resume="yes"), config)
        return [data async for _, data in local.astream(None, at, stream_mode="custom", subgraphs=True)]

    client.runs.wait(thread, "shallow_ask", input={})
    at = innermost(client, thread)["checkpoint"]
    client.runs.wait(thread, "shallow_ask", command={"resume": "yes"})
    parts = client.runs.stream(thread, "shallow_ask", checkpoint=at, stream_mode="custom", stream_subgraphs=True)
    assert [part.data for part in parts][1:] == asyncio.run(replay())
    assert client.runs.wait(thread, "shallow_ask", command={"resume": "no"})["log"][-3:] == ["a", "no", "b"]


@pytest.mark.parametrize("graph", ["unsaved", "unsaved_sync"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_subgraph_that_opts_out_of_checkpoints(client, thread, graph, durability):
    assert client.runs.wait(thread, graph, input={}, durability=durability) == {"log": [["in", "a"]]}


@pytest.mark.parametrize(
    ("graph", "second_call"), [("remembering", ["in", "a", "in", "a"]), ("forgetting", ["in", "a"])]
)
def test_only_a_subgraph_with_its_own_memory_remembers(client, thread, graph, second_call):
    client.runs.wait(thread, graph, input={})
    assert client.runs.wait(thread, graph, input={}) == {"log": [["in", "a"], second_call]}


def test_a_subgraph_with_its_own_memory_pauses_on_each_call(client, thread):
    for answer in ("one", "two"):
        assert "__interrupt__" in client.runs.wait(thread, "remembering_ask", input={})
        assert innermost(client, thread)["next"] == ["ask"]
        values = client.runs.wait(thread, "remembering_ask", command={"resume": answer})
    assert values["log"][-1] == ["in", "one", "in", "two"]


def test_a_paused_subagents_messages_stay_out_of_the_thread(client, thread):
    assert texts(client.runs.wait(thread, "delegating", input=say("task"))) == ["task"]
    assert texts(client.threads.get(thread)["values"]) == ["task"]
    assert texts(innermost(client, thread)["values"]) == ["private brief", "one two three"]
    assert texts(client.runs.wait(thread, "delegating", command={"resume": "done"})) == ["task", "done"]


def test_an_error_in_a_subgraph(client, thread):
    result = client.runs.wait(thread, "nested_fail", input={}, raise_error=False)
    assert result == {"__error__": {"error": "ValueError", "message": "it broke"}}
    assert "it broke" in innermost(client, thread)["tasks"][0]["error"]
