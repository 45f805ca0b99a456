"""Assistants, their versions, and the settings that they give to runs."""

import json
import uuid

import pytest
from langgraph_sdk.errors import BadRequestError, ConflictError, NotFoundError

from harness import PROJECTS
from projects.flows import graphs
from sdk_support import FIXTURES, history, new_thread

pytestmark = pytest.mark.sdk

server, client, thread = FIXTURES


def create(client, graph="settings", **fields):
    return client.assistants.create(graph, **fields)["assistant_id"]


def seen_by_graph(client, assistant, thread=None, **options):
    return client.runs.wait(thread, assistant, input={}, **options)["note"]


def test_default_assistants_have_the_well_known_ids(client):
    agent = client.assistants.get("fe096781-5601-53d2-b2f6-0d3403f7e9ca")
    assert agent == client.assistants.get("agent")
    assert agent == agent | {"graph_id": "agent", "name": "agent", "description": "Takes three steps", "version": 1}
    assert (agent["config"], agent["context"], agent["metadata"]) == ({}, {}, {"created_by": "system"})
    assert client.assistants.get("eb6db400-e3c8-5d06-a834-015cb89efe69")["graph_id"] == "chat"


def test_create_get_and_delete(client):
    made = client.assistants.create("steps")
    assert made == made | {"name": "Untitled", "description": None, "version": 1, "config": {}, "metadata": {}}
    same = made["assistant_id"]
    assert client.assistants.get(same) == made
    assert client.assistants.create("ask", assistant_id=same, if_exists="do_nothing") == made
    with pytest.raises(ConflictError):
        client.assistants.create("steps", assistant_id=same)
    with pytest.raises(NotFoundError, match="absent"):
        client.assistants.create("absent")
    client.assistants.delete(same)
    for call in (client.assistants.get, client.assistants.get_versions, client.assistants.delete):
        with pytest.raises(NotFoundError):
            call(same)
    client.assistants.create("steps", assistant_id=same)
    assert len(client.assistants.get_versions(same)) == 1


@pytest.mark.parametrize("threads_too", [False, True])
def test_deleting_an_assistant_deletes_its_threads_if_asked(client, threads_too):
    assistant, its, other = create(client, "steps"), new_thread(client), new_thread(client)
    client.runs.wait(its, assistant, input={})
    client.runs.wait(other, "steps", input={})
    client.assistants.delete(assistant, delete_threads=threads_too)
    left = {found["thread_id"] for found in client.threads.search(ids=[its, other])}
    assert left == ({other} if threads_too else {its, other})
    if not threads_too:
        assert len(history(client, its)) == 5


def test_versions(client):
    assistant = create(client, name="one", description="first", context={"model": "m1", "x": 1}, metadata={"a": 1})
    second = client.assistants.update(assistant, name="two", context={"model": "m2"}, metadata={"b": 2})
    assert second == second | {"version": 2, "description": "first", "context": {"model": "m2"}}
    assert second["metadata"] == {"a": 1, "b": 2}
    assert seen_by_graph(client, assistant)["model"] == "m2"

    back = client.assistants.set_latest(assistant, 1)
    assert back == back | {"version": 1, "name": "one", "context": {"model": "m1", "x": 1}, "metadata": {"a": 1}}
    assert seen_by_graph(client, assistant)["model"] == "m1"
    third = client.assistants.update(assistant, graph_id="steps")
    assert (third["version"], third["name"], third["graph_id"]) == (3, "one", "steps")

    def versions(**options):
        return [version["version"] for version in client.assistants.get_versions(assistant, **options)]

    assert (versions(), versions(limit=1, offset=1), versions(metadata={"b": 2})) == ([3, 2, 1], [2], [2])
    assert versions(offset=3) == []
    with pytest.raises(NotFoundError, match="version 9"):
        client.assistants.set_latest(assistant, 9)


def test_search_and_count(client):
    mine = {"batch": str(uuid.uuid4())}
    for name, graph, size in (("Beta 100%", "steps", 1), ("Alpha", "ask", 2), ("Gamma beta", "steps", 2)):
        create(client, graph, name=name, metadata=mine | {"spec": {"size": size, "kind": "k"}})

    def names(metadata=mine, **options):
        return [found["name"][0] for found in client.assistants.search(metadata=metadata, **options)]

    assert names() == list("GAB")
    assert names(sort_by="name", sort_order="asc") == list("ABG")
    assert names(sort_by="graph_id", sort_order="asc")[0] == "A"
    assert (names(name="BETA"), names(name="%"), names(graph_id="ask")) == (list("GB"), ["B"], ["A"])
    assert names(graph_id="absent") == []
    assert names(mine | {"spec": {"size": 2}}) == list("GA")
    assert client.assistants.count(metadata=mine, graph_id="steps", name="gam") == 1
    assert client.assistants.search(metadata=mine, select=["name"], limit=1) == [{"name": "Gamma beta"}]
    pages = [client.assistants.search(metadata=mine, limit=2, offset=n, response_format="object") for n in (0, 2)]
    assert [(len(page["assistants"]), page["next"]) for page in pages] == [(2, "2"), (1, None)]


@pytest.mark.parametrize("xray", [False, True, 1])
def test_the_drawing_is_the_librarys(client, xray):
    assert client.assistants.get_graph("nested", xray=xray) == graphs.nested.get_graph(xray=xray).to_json()


def test_schemas_and_subgraphs(client):
    schemas = client.assistants.get_schemas("settings")
    assert schemas["graph_id"] == "settings"
    assert schemas["context_schema"] == schemas["config_schema"] == graphs.settings.get_context_jsonschema()
    for name in ("input_schema", "output_schema", "state_schema"):
        assert set(schemas[name]["properties"]) == {"log", "note"}, name
        assert set(client.assistants.get_schemas("chat")[name]["properties"]) == {"messages"}, name

    assert list(client.assistants.get_subgraphs("nested")) == ["middle"]
    assert list(client.assistants.get_subgraphs("nested", recurse=True)) == ["middle", "middle|inner"]
    assert list(client.assistants.get_subgraphs("nested", "middle")) == ["middle"]
    inner = client.assistants.get_subgraphs("nested", "middle|inner", recurse=True)
    assert inner["middle|inner"]["state_schema"]["properties"]["log"]["type"] == "array"
    assert client.assistants.get_subgraphs("steps") == {}


@pytest.mark.parametrize("given", [{"context": {"model": "big"}}, {"config": {"configurable": {"model": "big"}}}])
def test_context_and_configurable_mirror_each_other(client, given):
    made = client.assistants.create("settings", **given)
    assert made["context"] == made["config"]["configurable"] == {"model": "big"}
    for seen in (seen_by_graph(client, made["assistant_id"]), seen_by_graph(client, "settings", **given)):
        assert seen["model"] == seen["configurable"]["model"] == "big"
    for change, model in (({"context": {"model": "c"}}, "c"), ({"config": {"configurable": {"model": "d"}}}, "d")):
        changed = client.assistants.update(made["assistant_id"], **change)
        assert changed["context"] == changed["config"]["configurable"] == {"model": model}


def test_an_assistant_that_is_read_edited_and_sent_back_still_mirrors(client):
    made = client.assistants.create("settings", context={"model": "old"})
    client.assistants.update(made["assistant_id"], config=made["config"], context=made["context"], name="renamed")
    client.assistants.update(made["assistant_id"], context={"model": "new"})
    seen = seen_by_graph(client, made["assistant_id"])
    assert seen["model"] == seen["configurable"]["model"] == "new"


def test_a_run_lays_its_settings_over_the_assistants(client):
    config = {"tags": ["old"], "configurable": {"model": "big", "depth": 1}}
    assistant = create(client, config=config, metadata={"team": "a", "origin": "a", "topic": "a"})
    thread = new_thread(client, metadata={"origin": "t", "topic": "t"})
    config = {"tags": ["new"], "configurable": {"depth": 2, "thread_id": "forged"}}
    seen = seen_by_graph(client, assistant, thread, config=config, metadata={"topic": "r"})
    (run,) = client.runs.list(thread)
    expected = {"model": "big", "depth": 2, "user_id": "", "graph_id": "settings", "assistant_id": assistant}
    assert seen["configurable"] == seen["configurable"] | expected | {"thread_id": thread, "run_id": run["run_id"]}
    assert (seen["model"], seen["tags"]) == ("big", ["new"])
    assert seen["metadata"] == {"team": "a", "origin": "t", "topic": "r", "run_attempt": 1}
    assert seen["server_info"] == ["settings", assistant]
    assert seen_by_graph(client, "settings", thread)["model"] == "small"


@pytest.mark.parametrize("graph", ["settings", "nested_settings"])
@pytest.mark.parametrize("holder", ["run", "assistant", "assistant sent back"])
def test_a_token_in_the_context_reaches_the_graph_but_no_checkpoint(client, thread, graph, holder):
    context = {"credential": "s3cret"}
    config = {"configurable": context} if holder == "assistant sent back" else None
    assistant = graph if holder == "run" else create(client, graph, context=context, config=config)
    options = {"stream_mode": ["checkpoints", "debug", "tasks", "events"], "stream_subgraphs": True}
    parts = list(
        client.runs.stream(thread, assistant, input={}, context=context if holder == "run" else None, **options)
    )
    assert client.threads.get(thread)["values"]["note"]["credential_length"] == 6
    client.threads.update_state(thread, {"log": []})
    states = history(client, thread)
    for pointer in [task["checkpoint"] for state in states for task in state["tasks"] if task["checkpoint"]]:
        states += history(client, thread, checkpoint=pointer)
    assert len(states) == (4 if graph == "settings" else 7)
    assert "s3cret" not in json.dumps([states, client.threads.get(thread)])
    assert "s3cret" not in json.dumps(parts)


def test_a_restart_follows_the_changed_graphs(serve, tmp_path):
    def configure(**entries):
        file = PROJECTS / "flows" / "graphs.py"
        listed = {name: {"path": f"{file}:steps", "description": text} for name, text in entries.items()}
        (tmp_path / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": listed}))

    configure(kept="before", gone="soon")
    server = serve(tmp_path)
    mine, thread = create(server.client, "gone"), new_thread(server.client)
    values = server.client.runs.wait(thread, "gone", input={})
    server.stop()
    configure(kept="after", added="new")
    client = server.start().client

    found = {(assistant["graph_id"], assistant["description"]) for assistant in client.assistants.search()}
    assert found == {("kept", "after"), ("added", "new"), ("gone", None)}
    assert [version["description"] for version in client.assistants.get_versions("kept")] == ["after"]
    with pytest.raises(NotFoundError, match="gone"):
        client.runs.create(thread, mine)
    assert client.threads.get_state(thread)["values"] == values
    with pytest.raises(BadRequestError, match="gone"):
        history(client, thread)


def test_an_echoed_mirror_keeps_secrets_out_of_checkpoints(client, thread):
    made = client.assistants.create("steps", context={"token": "hush"})
    config = made["config"] | {"recursion_limit": 50}
    changed = client.assistants.update(made["assistant_id"], config=config, context={"model": "new"})
    assert changed["config"] == {"recursion_limit": 50, "configurable": {"model": "new"}}
    client.runs.wait(thread, made["assistant_id"], input={})
    assert "hush" not in json.dumps(client.threads.get_history(thread))
