"""Whatever a graphs entry may be, it runs on the server's checkpointer."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, eventually
from sdk_support import checkpoint_id, history, new_thread, say, texts
from small_project import write_project


@pytest.fixture(scope="module")
def server():
    with Server("forms") as server:
        yield server


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def thread(client):
    return new_thread(client)


def test_the_checkpointer_passes_the_conformance_suite(client):
    report = client.runs.wait(None, "conformance", input={})["result"]
    print({name: result["tests_passed"] for name, result in report.items()})
    for capability in (
        "put",
        "put_writes",
        "get_tuple",
        "list",
        "delete_thread",
        "prune",
        "copy_thread",
        "delete_for_runs",
    ):
        result = report.pop(capability)
        assert result["failures"] == [], capability
        assert result["passed"] and result["tests_passed"] > 0, capability
    assert report == {}


def test_graph_code_may_use_the_checkpointer_on_another_thread(client):
    other = str(uuid.uuid4())
    client.runs.wait(None, "elsewhere", input={"thread": other})
    result = client.runs.wait(None, "elsewhere", input={"thread": other})["result"]
    assert result == [["A", "a", "A", "a"], ["A", "a", "A"]]
    client.threads.update(other, metadata={"graph_id": "delta"})
    assert client.threads.get_state(other)["values"] == {"log": ["A", "a", "A", "a"]}


@pytest.mark.parametrize(
    ("graph", "entry"),
    [
        ("builder", "built"),
        ("of_nothing", "nothing"),
        ("of_config", "plain"),
        ("of_both", ["of_both", 7]),
        ("of_both_reversed", ["of_both_reversed", "threads.create_run"]),
        ("awaited", "awaited"),
        # One connection is open while the node runs, and earlier uses have closed theirs.
        ("managed", 1),
        ("async_managed", 1),
    ],
)
def test_builders_and_factories(client, thread, graph, entry):
    client.runs.wait(thread, graph, input={"log": []}, context={"length": 7})
    assert len(history(client, thread)) == 3
    assert len(client.assistants.get_graph(graph)["nodes"]) == 3
    assert client.runs.wait(thread, graph, input={"log": []}, context={"length": 7}) == {"log": [entry, entry]}


def test_a_factory_is_told_what_it_is_used_for(client, thread):
    client.runs.wait(thread, "of_runtime", input={"log": []})
    client.assistants.get_schemas("of_runtime")
    history(client, thread)
    client.threads.update_state(thread, {"log": []})
    uses = client.runs.wait(thread, "of_runtime", input={"log": []})["log"][-1]
    assert uses == ["assistants.read", "threads.create_run", "threads.read", "threads.update"]


@pytest.mark.parametrize("source", ["assistant", "run"])
def test_state_is_read_with_the_settings_that_made_the_graph(client, thread, source):
    config = {"configurable": {"node": "special"}}
    assistant = client.assistants.create("of_config", config if source == "assistant" else None)["assistant_id"]
    client.runs.wait(thread, assistant, input={}, interrupt_before="*", config=config if source == "run" else None)
    assert history(client, thread)[0]["next"] == ["special"]
    client.threads.update_state(thread, {"log": ["by hand"]}, as_node="special")
    assert client.threads.get_state(thread)["values"] == {"log": ["by hand"]}


def test_a_graphs_own_checkpointer_is_replaced_and_that_is_logged_once(server, client, thread):
    for _ in range(2):
        client.runs.wait(thread, "own_checkpointer", input={"log": []})
    assert server.log.count("was compiled with a checkpointer") == 1
    client.threads.delete(thread)
    client.threads.create(thread_id=thread)
    assert client.runs.wait(thread, "own_checkpointer", input={"log": []}) == {"log": ["own"]}


def test_an_entrypoint_has_tasks_and_its_previous_value(client, thread):
    assert client.runs.wait(thread, "total", input=[1, 2]) == {"added": 5, "before": 0}
    parts = list(client.runs.stream(thread, "total", input=[3], stream_mode="updates"))
    assert [part.data for part in parts[1:]] == [{"square": 9}, {"total": {"added": 9, "before": 5}}]
    assert client.threads.get_state(thread)["values"] == {"added": 9, "before": 5}
    assert client.assistants.get_schemas("total")["input_schema"]["items"] == {"type": "integer"}


def test_a_paused_entrypoint_does_not_repeat_its_tasks(client, thread):
    paused = client.runs.wait(thread, "reviewed", input=thread)
    assert [interrupt["value"] for interrupt in paused["__interrupt__"]] == ["draft 1"]
    assert client.runs.wait(thread, "reviewed", command={"resume": "fine"}) == ["draft 1", "fine"]
    assert client.threads.get(thread)["values"] == ["draft 1", "fine"]


def test_pydantic_state_and_context(client, thread):
    client.runs.wait(thread, "pydantic_state", input={"items": [{"name": "tea"}]}, context={"stock": {"name": "jam"}})
    values = client.runs.wait(thread, "pydantic_state", input={}, context={"stock": {"name": "oil", "price": 3}})
    assert values["seen"] == "tea,jam"
    assert values["items"][1:] == [{"name": "jam", "price": 1.5}, {"name": "oil", "price": 3}]
    schemas = client.assistants.get_schemas("pydantic_state")
    assert schemas["context_schema"]["required"] == ["stock"]
    assert set(schemas["state_schema"]["properties"]) == {"items", "seen"}
    assert client.assistants.get("pydantic_state")["name"] == "Shop"


def test_typed_dicts_for_input_output_and_context(client):
    values = client.runs.wait(None, "narrowed", input={"question": "why"}, context={"tone": "!"})
    assert values == {"answer": "why!"}
    schemas = client.assistants.get_schemas("narrowed")

    def fields(kind):
        return {name: field.get("type") for name, field in schemas[f"{kind}_schema"]["properties"].items()}

    assert (fields("input"), fields("output")) == ({"question": "string"}, {"answer": "string"})
    assert fields("state") == {
        "question": "string",
        "answer": "string",
        "schema": "integer",
        "handle": None,
        "scratch": "string",
    }
    assert fields("context") == {"tone": "string"}


def test_a_run_gives_its_output_schema_and_the_thread_keeps_the_rest(client, thread):
    asked = {"input": {"question": "why"}, "context": {"tone": "!"}}
    whole = {"question": "why", "answer": "why!", "schema": 1}
    parts = list(client.runs.stream(thread, "narrowed", stream_mode=["values", "updates"], **asked))
    assert [part.data for part in parts[1:]] == [{"reply": {"answer": "why!"}}, {"answer": "why!"}]
    assert client.runs.join(thread, parts[0].data["run_id"]) == {"answer": "why!"}
    state = client.threads.get_state(thread)
    assert state["values"] == client.threads.get(thread)["values"] == whole
    assert state.keys() == client.threads.get_history(thread)[0].keys()
    with_events = client.runs.stream(None, "narrowed", stream_mode=["values", "events"], **asked)
    assert [part.data for part in with_events if part.event == "values"][-1].items() >= whole.items()


def test_dataclass_state_and_context(client, thread):
    client.runs.wait(thread, "dataclass_state", input={})
    values = client.runs.wait(thread, "dataclass_state", input={}, context={"length": 10})
    assert values == {"path": [{"x": 1}, {"x": 11}]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_delta_channel_reads_back_across_snapshots_pauses_and_updates(client, thread, durability):
    log, heads = [], []

    def gains(*entries):
        log.extend(entries)
        state = client.threads.get_state(thread)
        assert state["values"] == {"log": log}
        heads.append((state["checkpoint"], [*log]))

    for letter in "ABCD":
        client.runs.wait(thread, "delta", input={"log": [letter]}, durability=durability)
        gains(letter, letter.lower())
    client.runs.wait(thread, "delta", input={"log": ["?"]}, durability=durability)
    gains("?")
    client.runs.wait(thread, "delta", command={"resume": "yes"}, durability=durability)
    gains("yes")
    client.threads.update_state(thread, {"log": ["edit"]})
    gains("edit")
    client.runs.wait(thread, "delta", input={"log": ["E"]}, durability=durability)
    gains("E", "e")
    for checkpoint, expected in heads:
        assert client.threads.get_state(thread, checkpoint)["values"] == {"log": expected}


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("by", ["run", "update"])
def test_forks_of_a_delta_channel_do_not_leak_into_each_other(client, thread, by, durability):
    def turn(letter, **options):
        client.runs.wait(thread, "delta", input={"log": [letter]}, durability=durability, **options)
        return client.threads.get_state(thread)["checkpoint"]

    after_a, after_b = turn("A"), turn("B")
    if by == "run":
        after_c = turn("C", checkpoint=after_a)
    else:
        after_c = client.threads.update_state(thread, {"log": ["C", "c"]}, checkpoint=after_a)["checkpoint"]
    after_d = turn("D")
    for checkpoint, expected in ((after_a, "Aa"), (after_b, "AaBb"), (after_c, "AaCc"), (after_d, "AaCcDd")):
        assert client.threads.get_state(thread, checkpoint)["values"]["log"] == list(expected)


def test_a_delta_channel_replays_from_the_middle_of_a_run(client, thread):
    client.runs.wait(thread, "delta", input={"log": ["A"]})
    end, middle, _ = history(client, thread)
    assert client.runs.wait(thread, "delta", checkpoint=middle["checkpoint"]) == {"log": ["A", "a"]}
    assert client.runs.wait(thread, "delta", input={"log": ["B"]}) == {"log": ["A", "a", "B", "b"]}
    assert client.threads.get_state(thread, end["checkpoint"])["values"] == {"log": ["A", "a"]}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_transcript_channel(client, thread, durability):
    first = client.runs.wait(thread, "transcript", input=say("A"), durability=durability)
    after_a = checkpoint_id(client.threads.get_state(thread))
    assert texts(first) == ["A", "1", "2"]
    second = client.runs.wait(thread, "transcript", input=say("B"), durability=durability)
    assert texts(second) == ["A", "1", "2", "B", "4", "5"]
    fork = client.runs.wait(thread, "transcript", input=say("C"), checkpoint_id=after_a, durability=durability)
    assert texts(fork) == ["A", "1", "2", "C", "4", "5"]
    client.threads.update_state(thread, {"messages": [{**first["messages"][0], "content": "Z"}]})
    assert texts(history(client, thread)[0]["values"]) == ["Z", "1", "2", "C", "4", "5"]
    assert client.threads.get_state(thread, checkpoint_id=after_a)["values"] == first


def test_supersteps_seed_a_transcript_channel(client):
    steps = [{"updates": [{"values": say(text), "as_node": "two"}]} for text in "AB"]
    thread = client.threads.create(graph_id="transcript", supersteps=steps)
    assert texts(thread["values"]) == ["A", "B"]


BREAKS_MIDWAY = """
import asyncio
from pathlib import Path
from langgraph.graph import START, MessagesState, StateGraph

BROKEN = Path(__file__).with_name("broken")

async def linger(state):
    BROKEN.touch()
    await asyncio.sleep(600)

def graph():
    assert not BROKEN.exists()
    return StateGraph(MessagesState).add_node(linger).add_edge(START, "linger")
"""


def test_a_cancelled_runs_unreadable_state_does_not_pass_for_an_empty_one(serve, tmp_path):
    (write_project(tmp_path) / "agent.py").write_text(BREAKS_MIDWAY)
    server = serve(tmp_path)
    thread = new_thread(server.client)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.client.runs.wait, thread, "agent", input=say("A"), raise_error=False)
        eventually((tmp_path / "broken").exists)
        server.client.runs.cancel(thread, server.client.runs.list(thread)[0]["run_id"])
        assert waiting.result()["__error__"]["error"] == "RunCancelled"
