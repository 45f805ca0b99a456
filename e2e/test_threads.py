"""Threads, their search, and their state and history."""

import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_sdk.errors import BadRequestError, ConflictError, NotFoundError, UnprocessableEntityError

from harness import eventually
from projects.flows import graphs
from sdk_support import FIXTURES, checkpoint_id, history, new_thread, say, stored_records

pytestmark = pytest.mark.sdk

server, client, thread = FIXTURES


def seeded(client, values, **metadata):
    steps = [{"updates": [{"values": values, "as_node": "c"}]}]
    return new_thread(client, graph_id="steps", supersteps=steps, metadata=metadata)


def test_create_get_and_patch(client):
    made = client.threads.create(metadata={"a": 1, "deep": {"x": 1}})
    thread = made["thread_id"]
    assert made == made | {"status": "idle", "values": None, "interrupts": {}, "config": {}}
    assert client.threads.get(thread) == client.threads.create(thread_id=thread, if_exists="do_nothing") == made
    with pytest.raises(ConflictError):
        client.threads.create(thread_id=thread)
    patched = client.threads.update(thread, metadata={"deep": {"y": 2}})
    assert patched["metadata"] == {"a": 1, "deep": {"y": 2}}
    assert patched["updated_at"] > made["updated_at"]
    assert client.threads.update(thread, metadata={"a": 2}, return_minimal=True) is None
    assert client.threads.get(thread)["metadata"]["a"] == 2


def test_a_thread_without_a_graph_is_empty(client, thread):
    state = client.threads.get_state(thread)
    assert (state["values"], state["next"], state["tasks"], history(client, thread)) == ({}, [], [], [])
    with pytest.raises(BadRequestError, match="graph_id"):
        client.threads.update_state(thread, {"log": []})


def test_supersteps(client):
    steps = [
        {"updates": [{"values": {"log": ["in"]}, "as_node": "__start__"}]},
        {"updates": [{"values": None, "command": {"update": {"log": ["A"]}}, "as_node": "a"}]},
    ]
    made = client.threads.create(graph_id="steps", supersteps=steps)
    assert made["values"] == {"log": ["in", "A"]}
    assert [state["next"] for state in history(client, made["thread_id"])] == [["b"], ["a"]]
    assert client.runs.wait(made["thread_id"], "steps") == {"log": ["in", "A", "b", "c"]}

    together = [{"updates": [{"values": {"log": [node]}, "as_node": node} for node in ("left", "right")]}]
    made = client.threads.create(graph_id="ask_both", supersteps=together)
    assert (sorted(made["values"]["log"]), len(history(client, made["thread_id"]))) == (["left", "right"], 1)


def test_refused_supersteps_make_no_thread(server, client):
    thread, before = str(uuid.uuid4()), stored_records(server)
    steps = [{"updates": [{"values": {"log": ["x"]}, "as_node": node}]} for node in ("a", "absent")]
    with pytest.raises(UnprocessableEntityError, match="absent"):
        client.threads.create(thread_id=thread, graph_id="steps", supersteps=steps)
    assert client.threads.search(ids=[thread]) == []
    eventually(lambda: stored_records(server) == before)


def test_delete_leaves_nothing(server, client, thread):
    before = stored_records(server)
    client.runs.wait(thread, "nested_ask", input={})
    assert stored_records(server) > before
    client.threads.delete(thread)
    for call in (client.threads.get, client.threads.get_state, client.threads.get_history, client.runs.list):
        with pytest.raises(NotFoundError):
            call(thread)
    eventually(lambda: stored_records(server) == before)
    assert server.sql("SELECT count(*) FROM runs WHERE thread_id = %s", thread) == [(0,)]


def test_search_and_count(client):
    mine = {"batch": str(uuid.uuid4())}
    small = seeded(client, {"note": {"kind": "x", "n": 1}, "log": ["s"]}, **mine, owner={"id": 1, "team": "red"})
    large = seeded(client, {"note": {"kind": "x", "pad": "p" * 5000}, "log": ["l"]}, **mine)
    other = seeded(client, {"note": {"kind": "y", "pad": "p" * 5000}}, **mine)
    paused, failed, empty = (new_thread(client, metadata=mine) for _ in range(3))
    client.runs.wait(failed, "fail", input={}, raise_error=False)
    client.runs.wait(paused, "ask", input={})

    def found(metadata=mine, **options):
        return [thread["thread_id"] for thread in client.threads.search(metadata=metadata, **options)]

    for filters, expected in [
        ({}, [paused, failed, empty, other, large, small]),
        ({"status": "interrupted"}, [paused]),
        ({"status": "error"}, [failed]),
        ({"status": "busy"}, []),
        ({"metadata": mine | {"owner": {"team": "red"}}}, [small]),
        ({"metadata": mine | {"graph_id": "ask"}}, [paused]),
        ({"values": {"note": {"kind": "x"}}}, [large, small]),
        ({"values": {"note": {"pad": "p" * 5000}}}, [other, large]),
        ({"values": {"note": {"kind": "x"}, "log": ["l"]}}, [large]),
        ({"values": {"note": {"kind": "z"}}}, []),
        ({"values": {"log": ["a"]}, "status": "error"}, [failed]),
    ]:
        assert found(**filters) == expected, filters
        assert client.threads.count(**{"metadata": mine} | filters) == len(expected), filters

    created = [small, large, other, paused, failed, empty]
    assert found(ids=[small, empty, str(uuid.uuid4())]) == [empty, small]
    assert found(values={"note": {"kind": "x"}}, limit=1, offset=1) == [small]
    assert found(sort_by="created_at", sort_order="asc") == created
    assert found(sort_by="thread_id", sort_order="asc") == sorted(created)
    assert found(sort_by="status", sort_order="asc")[::5] == [failed, paused]
    client.threads.update(small, metadata={"touched": True})
    assert (found(limit=1), found(sort_by="state_updated_at", limit=1)) == ([small], [paused])


def test_select_and_extract(client):
    thread = new_thread(client, metadata={"title": "T"})
    client.runs.wait(thread, "chat", input=say("hi"))
    paths = {"last": "values.messages[-1].content", "first": "values.messages[0].type", "title": "metadata.title"}
    found = client.threads.search(ids=[thread], select=["status"], extract=paths | {"none": "values.messages[9]"})
    assert found == [
        {"status": "idle", "extracted": {"last": "one two three", "first": "human", "title": "T", "none": None}}
    ]
    assert client.threads.search(ids=[thread]) == [client.threads.get(thread)]


@pytest.mark.parametrize("graph", ["steps", "ask", "ask_both", "fan_out", "nested"])
async def test_history_is_what_the_library_gives_in_process(server, graph):
    local, config = getattr(graphs, graph).copy({"checkpointer": InMemorySaver()}), {"configurable": {"thread_id": "1"}}
    thread = new_thread(server.client)
    for turn in ("one", "two"):
        await local.ainvoke({"log": [turn]}, config)
        server.client.runs.wait(thread, graph, input={"log": [turn]})

    def outline(values, upcoming, metadata, tasks):
        tasks = [(task["name"], list(task["path"]), task["result"], len(task["interrupts"])) for task in tasks]
        return values, list(upcoming), metadata["step"], metadata["source"], tasks

    states = history(server.client, thread)
    assert [outline(state["values"], state["next"], state["metadata"], state["tasks"]) for state in states] == [
        outline(state.values, state.next, state.metadata, [task._asdict() for task in state.tasks])
        async for state in local.aget_state_history(config)
    ]
    assert [state["parent_checkpoint"] for state in states] == [state["checkpoint"] for state in states[1:]] + [None]
    assert server.client.threads.get_state(thread) == states[0]


def test_history_pages_and_filters(server, client, thread):
    client.runs.wait(thread, "steps", input={}, metadata={"turn": 1})
    client.runs.wait(thread, "steps", input={}, metadata={"turn": 2})
    states = history(client, thread)
    checkpoint = states[2]["checkpoint"]
    for before in (checkpoint["checkpoint_id"], checkpoint, {"configurable": checkpoint}):
        assert client.threads.get_history(thread, before=before, limit=4) == states[3:7]
    assert history(client, thread, metadata={"turn": 1}) == states[5:]
    assert history(client, thread, metadata={"run_id": client.runs.list(thread)[0]["run_id"]}) == states[:5]
    assert history(client, thread, metadata={"source": "input", "turn": 2}) == [states[4]]
    assert history(client, thread, select=["next"]) == [{"next": state["next"]} for state in states]
    query = {"limit": 2, "before": checkpoint["checkpoint_id"]}
    assert server.http.get(f"/threads/{thread}/history", params=query).json() == states[3:5]
    assert server.http.post(f"/threads/{thread}/history", json={}).json() == states[:1]


def test_state_at_a_checkpoint_and_select(client, thread):
    client.runs.wait(thread, "steps", input={"note": "n"})
    old = history(client, thread)[2]
    assert (old["values"], old["next"]) == ({"log": ["a"], "note": "n"}, ["b"])
    assert client.threads.get_state(thread, old["checkpoint"]) == old
    assert client.threads.get_state(thread, checkpoint_id=checkpoint_id(old)) == old
    assert client.threads.get_state(thread, select=["values.note", "next"]) == {"values": {"note": "n"}, "next": []}
    assert client.threads.get_state(thread, old["checkpoint"], select=["values.log"]) == {"values": {"log": ["a"]}}
    for call in (client.threads.get_state, lambda thread, **at: client.threads.update_state(thread, {}, **at)):
        with pytest.raises(NotFoundError, match="checkpoint"):
            call(thread, checkpoint_id=str(uuid.uuid4()))


def test_an_update_goes_through_the_reducers_and_runs_no_node(client, thread):
    client.runs.wait(thread, "steps", input={})
    written = client.threads.update_state(thread, {"log": ["edit"]}, as_node="b")["checkpoint"]
    state = client.threads.get_state(thread)
    assert (checkpoint_id(state), state["metadata"]["source"]) == (written["checkpoint_id"], "update")
    assert (state["values"], state["next"]) == ({"log": ["a", "b", "c", "edit"]}, ["c"])
    assert client.threads.search(ids=[thread], values={"log": ["edit"]})[0]["status"] == "interrupted"
    client.threads.update_state(thread, None, as_node="__end__")
    assert (client.threads.get_state(thread)["next"], client.threads.get(thread)["status"]) == ([], "idle")


def test_an_updates_edges_read_the_last_runs_settings(client, thread):
    client.runs.wait(thread, "routed", input={}, context={"model": "big"})
    client.threads.update_state(thread, {"log": ["edit"]}, as_node="a")
    state = client.threads.get_state(thread)
    assert state["next"] == ["big"]
    assert {"model", "run_id"}.isdisjoint(state["metadata"])


@pytest.mark.parametrize("update", [{"values": {"log": "no list"}}, {"values": {}, "as_node": "absent"}])
def test_a_refused_update_changes_nothing(client, thread, update):
    client.runs.wait(thread, "steps", input={})
    before = history(client, thread)
    with pytest.raises(UnprocessableEntityError, match="refused"):
        client.threads.update_state(thread, **update)
    assert history(client, thread) == before
    assert client.threads.get_state(thread) == before[0]


def test_an_update_of_an_old_checkpoint_forks(client, thread):
    client.runs.wait(thread, "steps", input={})
    end, _, after_a, *_ = history(client, thread)
    fork = client.threads.update_state(thread, {"log": ["fork"]}, checkpoint_id=checkpoint_id(after_a))["checkpoint"]
    assert client.threads.get_state(thread)["parent_checkpoint"] == after_a["checkpoint"]
    assert client.runs.wait(thread, "steps", checkpoint=fork) == {"log": ["a", "fork", "b", "c"]}
    assert client.threads.get_state(thread, end["checkpoint"]) == end


def test_a_busy_thread_can_be_read_but_not_updated(client, thread, tmp_path):
    gate = tmp_path / "gate"
    run = client.runs.create(thread, "gated", input={"note": str(gate)}, durability="sync")
    eventually(gate.with_suffix(".reached").exists)
    assert client.threads.get_state(thread)["next"] == ["gate"]
    assert client.threads.get(thread)["status"] == "busy"
    with pytest.raises(ConflictError):
        client.threads.update_state(thread, {"log": ["late"]})
    gate.touch()
    assert client.runs.join(thread, run["run_id"])["log"] == ["a", "passed"]


def test_an_update_gives_conditional_edges_a_runtime(client, thread):
    client.runs.wait(thread, "routed", input={}, context={"model": "big", "token": "hush"})
    client.threads.update_state(thread, {"log": ["edit"]}, as_node="a")
    state = client.threads.get_state(thread)
    assert state["next"] == ["big"]
    assert "hush" not in str(state["metadata"])
