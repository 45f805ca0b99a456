"""`cairn import --from` a database that LangGraph's own saver and store have filled."""

import re
import subprocess
import uuid

import psycopg
import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command

from harness import BINARY, PYTHON, Server, eventually, free_port
from moving_support import at, counts, import_from, new_id, say, source_schema, stock
from portable_support import NEW_KEY, OLD_KEY

CHAT = str(uuid.uuid4())
ODD = 'user\'s "7"; --/ü'
# A thread's last mode, and the answers that end it.
PAUSED = {"ask": ["two"], "review": ["yes"], "fan": ["at last"]}
HOLD = "INSERT INTO {schema}.threads (thread_id, metadata, metadata_index) VALUES (%s, '{{}}', '{{}}')"


@pytest.fixture(scope="module")
def target():
    with Server("moving", env={"LANGGRAPH_AES_KEY": NEW_KEY}) as started:
        yield started


@pytest.fixture(scope="module")
def source():
    with stock() as source:
        graph = source.graph
        for turn in range(12):
            graph.invoke(say(f"turn {turn}"), at(CHAT))
        fork = list(graph.get_state_history(at(CHAT)))[9]
        graph.invoke(say("a fork"), graph.update_state(fork.config, {"ratio": 0.5}))
        graph.invoke(say("nul \0 and ☃"), at(ODD) | {"metadata": {"plan": "free"}})
        graph.invoke(say("an earlier review", "review"), at("review"))
        graph.invoke(Command(resume="no"), at("review"))
        for mode in PAUSED:
            graph.invoke(say("hello", mode), at(mode))
        graph.invoke(Command(resume="one"), at("ask"))
        with pytest.raises(ValueError, match="out of paper"):
            graph.invoke(say("hello", "fail"), at("fail"))
        for number in range(205):
            source.store.put(("memories", "ada"), f"m{number}", {"number": number, "text": "it's ☃"})
        source.store.put(("short",), "lived", {"big": 2**60}, ttl=90)
        yield source


def contents(source):
    tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "store")
    return [source.sql(f"SELECT xmin::text, t::text FROM {table} t ORDER BY 2").fetchall() for table in tables]


@pytest.fixture(scope="module")
def imported(source, target):
    before = contents(source)
    done = import_from(target, source.uri, "--graph", "desk")
    assert done.returncode == 0, done.said
    assert contents(source) == before
    return done


def plain(values):
    """Values as the API shows them."""
    shown = dict(values)
    if "messages" in values:
        shown["messages"] = [message.model_dump() for message in values["messages"]]
    if "seen" in values:
        shown["seen"] = values["seen"].isoformat()
    return shown


def stock_history(source, name, namespace=""):
    config = {"configurable": {"thread_id": name, "checkpoint_ns": namespace}}

    def address(metadata):
        """What the server adds to the stored metadata."""
        of_subgraph = {"checkpoint_ns": namespace, "checkpoint_map": metadata["parents"]} if namespace else {}
        return {"thread_id": new_id(name), **of_subgraph}

    return [
        {
            "id": state.config["configurable"]["checkpoint_id"],
            "parent": state.parent_config and state.parent_config["configurable"]["checkpoint_id"],
            "values": plain(state.values),
            "next": list(state.next),
            "metadata": state.metadata | address(state.metadata),
            "at": state.created_at,
            "tasks": [
                (task.id, task.name, bool(task.error), [(i.id, i.value) for i in task.interrupts])
                for task in state.tasks
            ],
        }
        for state in source.graph.get_state_history(config)
    ]


def cairn_history(target, name, namespace=""):
    return [
        {
            "id": state["checkpoint"]["checkpoint_id"],
            "parent": state["parent_checkpoint"] and state["parent_checkpoint"]["checkpoint_id"],
            "values": state["values"],
            "next": state["next"],
            "metadata": state["metadata"],
            "at": state["created_at"],
            "tasks": [
                (task["id"], task["name"], bool(task["error"]), [(i["id"], i["value"]) for i in task["interrupts"]])
                for task in state["tasks"]
            ],
        }
        for state in target.client.threads.get_history(
            new_id(name), limit=1000, checkpoint={"checkpoint_ns": namespace}
        )
    ]


def assert_histories_equal(source, target):
    """Returns how many checkpoints it compared."""
    compared = 0
    for row in source.sql("SELECT DISTINCT thread_id, checkpoint_ns FROM checkpoints").fetchall():
        expected = stock_history(source, *row.values())
        assert cairn_history(target, *row.values()) == expected
        compared += len(expected)
    assert compared == source.sql("SELECT count(*) FROM checkpoints").fetchone()["count"] > 0
    return compared


def test_every_checkpoint_is_equal(source, target, imported):
    compared = assert_histories_equal(source, target)
    assert source.sql("SELECT count(DISTINCT checkpoint_ns) FROM checkpoints").fetchone()["count"] == 3
    assert counts(imported) == (6, 0, 0, 206)
    before, after, stored = map(
        int, re.search(r"(\d+) bytes at the source, (\d+) .* (\d+) check", imported.said).groups()
    )
    assert before > after > 0
    assert stored == compared
    statuses = {name: target.client.threads.get(new_id(name))["status"] for name in (CHAT, "fail", *PAUSED)}
    assert statuses == {CHAT: "idle", "fail": "error"} | dict.fromkeys(PAUSED, "interrupted")


def test_a_thread_is_found_by_its_old_id(target, imported):
    [found] = target.client.threads.search(metadata={"imported_thread_id": ODD})
    assert (found["thread_id"], found["metadata"]["graph_id"]) == (new_id(ODD), "desk")
    assert found["values"]["messages"][0]["content"] == "nul \0 and ☃"
    assert "imported_thread_id" not in target.client.threads.get(CHAT)["metadata"]


def test_the_store_is_equal(source, target, imported):
    expected = {
        (item.namespace, item.key): item.value for item in source.store.search((), limit=1000, refresh_ttl=False)
    }
    found = target.client.store.search_items([], limit=1000)["items"]
    assert {(tuple(item["namespace"]), item["key"]): item["value"] for item in found} == expected
    assert target.sql("SELECT key, ttl::text FROM store_items WHERE ttl IS NOT NULL") == [("lived", "01:30:00")]


@pytest.mark.long
def test_an_item_past_its_ttl_is_imported_if_the_source_still_serves_it(serve):
    server = serve("moving")
    with stock() as source:
        source.store.put(("memories",), "overdue", {"kept": True}, ttl=90)
        source.sql("UPDATE store SET expires_at = now() - interval '1 day'")
        assert source.store.get(("memories",), "overdue", refresh_ttl=False).value == {"kept": True}
        assert counts(import_from(server, source.uri)) == (0, 0, 0, 1)
        assert server.client.store.get_item(["memories"], "overdue")["value"] == {"kept": True}
        assert server.sql("SELECT ttl::text FROM store_items") == [("01:30:00",)]

        # These are the columns of the JavaScript store, which does not serve such an item.
        source.sql("ALTER TABLE store RENAME prefix TO namespace_path; ALTER TABLE store DROP ttl_minutes")
        source.sql("UPDATE store SET key = 'hidden'")
        assert counts(import_from(server, source.uri)) == (0, 0, 0, 0)


@pytest.mark.parametrize("mode", PAUSED)
def test_a_paused_thread_resumes_as_it_would_have(source, target, imported, mode):
    for answer in PAUSED[mode]:
        expected = source.graph.invoke(Command(resume=answer), at(mode))
        assert target.client.runs.wait(new_id(mode), "desk", command={"resume": answer}) == plain(expected)
    assert target.client.threads.get(new_id(mode))["status"] == "idle"
    assert target.http.post(f"/threads/{new_id(mode)}/verify", json={}).json()["ok"]


def test_an_import_that_is_killed_is_finished_by_the_next(target):
    with stock() as source:
        names = [f"killed-{number}" for number in range(8)]
        for name in names:
            source.graph.invoke(say("hello", "review"), at(name))
        source.store.put(("killed",), "key", {"kept": True})
        ids = [new_id(name) for name in names]

        # A row that is not committed holds up the last thread, after its checkpoints are stored.
        with psycopg.connect(target.database) as holder:
            holder.execute(HOLD.format(schema=target.schema), [ids[-1]])
            command = [
                BINARY,
                "import",
                "--config",
                target.config,
                "--python",
                PYTHON,
                "--from",
                source.uri,
                "--graph",
                "desk",
            ]
            with subprocess.Popen(command, env=target.env) as first:
                try:
                    blocked = "SELECT FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
                    eventually(lambda: target.sql(blocked, holder.info.backend_pid), "the last thread")
                    eventually(lambda: len(target.client.threads.search(ids=ids)) == 7, "the other threads")
                finally:
                    first.kill()
            holder.rollback()
        assert len(target.client.threads.search(ids=ids)) == 7

        second = import_from(target, source.uri, "--graph", "desk")
        assert second.returncode == 0, second.said
        assert counts(second) == (1, 0, 0, 1)
        assert counts(second, "Up to date already") == (7, 0, 0, 0)
        assert_histories_equal(source, target)


def test_a_later_import_takes_what_changed_and_overwrites_no_work(target):
    with stock() as source:
        for name in ("grows", "stays", "used", "both"):
            source.graph.invoke(say("first"), at(name))
        source.store.put(("later",), "key", {"version": 1})
        assert counts(import_from(target, source.uri, "--graph", "desk")) == (4, 0, 0, 1)

        for name in ("grows", "both"):
            source.graph.invoke(say("at the source"), at(name))
        for name in ("used", "both"):
            target.client.runs.wait(new_id(name), "desk", input=say("in Cairn"))
        source.store.put(("later",), "key", {"version": 2})
        done = import_from(target, source.uri, "--graph", "desk")

        assert (done.returncode, counts(done), counts(done, "Up to date already")) == (1, (1, 0, 0, 1), (2, 0, 0, 0))
        assert 'thread "both": it has changed both at the source and in Cairn' in done.said
        assert cairn_history(target, "grows") == stock_history(source, "grows")
        for name in ("used", "both"):
            assert target.client.threads.get(new_id(name))["values"]["messages"][2]["content"] == "in Cairn"
        assert target.client.store.get_item(["later"], "key")["value"] == {"version": 2}


def test_graphs_that_share_a_database_are_imported_by_prefix(target):
    with stock() as source:
        for name in ("a_%:1", "a_%:2", "ab:1"):
            source.graph.invoke(say("first"), at(name))
        desk = import_from(target, source.uri, "--graph", "desk", "--thread-prefix", "a_%")
        assert (desk.returncode, counts(desk)) == (0, (2, 0, 0, 0)), desk.said
        assert target.http.get(f"/threads/{new_id('ab:1')}").status_code == 404
        other = import_from(target, source.uri, "--graph", "other", "--thread-prefix", "ab")
        assert (other.returncode, counts(other)) == (0, (1, 0, 0, 0)), other.said
    graphs = [target.client.threads.get(new_id(name))["metadata"]["graph_id"] for name in ("a_%:1", "a_%:2", "ab:1")]
    assert graphs == ["desk", "desk", "other"]


@pytest.mark.long
def test_an_encrypted_source_needs_its_key(target):
    with stock(serde=EncryptedSerializer.from_pycryptodome_aes(key=OLD_KEY.encode())) as source:
        source.graph.invoke(say("a secret", "review"), at("encrypted"))
        refused = import_from(target, source.uri, "--graph", "desk")
        assert (refused.returncode, counts(refused)) == (1, (0, 0, 0, 0))
        assert "set CAIRN_IMPORT_AES_KEY" in refused.said
        done = import_from(target, source.uri, "--graph", "desk", CAIRN_IMPORT_AES_KEY=OLD_KEY)
        assert done.returncode == 0, done.said
        assert_histories_equal(source, target)


@pytest.mark.parametrize(
    ("address", "args", "reason"),
    [
        ("postgres://ada:hunter2@127.0.0.1:{port}/db", [], "connection refused"),
        ("postgresql+asyncpg://ada@127.0.0.1:{port}/db?password=hunter2&sslmode=no", [], "not a valid"),
        ("postgres://ada:hunter2/x@127.0.0.1:{port}/db", [], "not a valid"),
        ("mysql://ada:hunter2@127.0.0.1:{port}/db", [], "begins with postgres://"),
        ("http://ada:hunter2@127.0.0.1:{port}", [], "connection refused"),
        ("http://127.0.0.1:{port}", ["--header", "Bearer hunter2"], "expected 'Name: value'"),
        ("{empty}", [], "found no tables"),
        ("{empty}", ["--graph", "nope"], 'no graph "nope", only desk, other'),
        ("{empty}", ["backup.cairn"], "not both"),
    ],
)
def test_a_bad_source_is_refused_without_its_password(target, address, args, reason):
    with source_schema() as (_, empty):
        done = import_from(target, address.format(port=free_port(), empty=empty), *args)
    assert done.returncode == 1
    assert reason in done.said
    assert "hunter2" not in done.said
