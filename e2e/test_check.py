"""What `cairn check` reports, and that it writes nothing. test_check_random.py holds its verdicts against real runs."""

import contextlib
import json
import os
import uuid
from types import SimpleNamespace

import psycopg
import pytest

from check_support import check, copy_project
from harness import ROOT, Server

OLDEST_SCHEMA = 25
TWINS = {"python": "./graphs.py", "js": "./graphs.ts"}
GRAPHS = {graph: f"{file}:approval" for graph, file in TWINS.items()} | {
    name: f"./graphs.py:{name}" for name in ("picky", "receipts", "choosing")
}
COLUMNS = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = %s ORDER BY 1, 2"


def write_config(folder, name, graphs=GRAPHS, upgrades=None):
    config = {"dependencies": ["."], "graphs": graphs, "cairn": {"upgrades": upgrades or {}}}
    (folder / name).write_text(json.dumps(config | {"store": {"ttl": {"default_ttl": 600, "refresh_on_read": True}}}))
    return folder / name


def leave_work(client):
    """Returns the ids of what it has stored."""
    ids = {}

    def thread(graph, **request):
        thread_id = client.threads.create()["thread_id"]
        client.runs.wait(thread_id, graph, **request)
        return thread_id

    client.store.put_item(["notes"], "kept", {})
    for graph in TWINS:
        assistant = client.assistants.create(graph, context={"limit": "many"})["assistant_id"]
        client.assistants.create(graph, context={})
        ids[graph] = SimpleNamespace(
            thread=thread(graph, input={"topic": "tea"}),
            assistant=assistant,
            cron=client.crons.create(graph, schedule="0 0 1 7 *", input={"topic": "tea"}, interrupt_before=["approve"])[
                "cron_id"
            ],
            run=client.runs.create(None, assistant, input={}, after_seconds=86400, interrupt_after=["approve"])[
                "run_id"
            ],
        )
    for graph in ("picky", "choosing", "retired"):
        ids[graph] = thread(graph, input={"value": 1})
    ids["receipts"] = sorted(thread("receipts", input={}) for _ in range(3))
    return ids


def turn_back(server):
    """Leaves only the tables and columns that the oldest readable schema had."""
    older = f"{server.schema}_older"
    with psycopg.connect(server.database) as connection, connection.transaction(force_rollback=True):
        connection.execute(f"CREATE SCHEMA {older}")
        for migration in sorted((ROOT / "migrations").glob("*.sql")):
            if int(migration.name.partition("_")[0]) <= OLDEST_SCHEMA:
                connection.execute(migration.read_text().replace("cairn.", f"{older}."))
        kept = connection.execute(COLUMNS, [older]).fetchall()
    for table, column in server.sql(COLUMNS, server.schema):
        if table != "migrations" and table not in dict(kept):
            server.sql(f"DROP TABLE IF EXISTS {table} CASCADE")
        elif table != "migrations" and (table, column) not in kept:
            server.sql(f"ALTER TABLE {table} DROP COLUMN {column} CASCADE")
    server.sql("DELETE FROM migrations WHERE version_id > %s", OLDEST_SCHEMA)


def everything_stored(server):
    """A row's xmin shows even an update that changes no value."""
    with psycopg.connect(server.database) as connection:
        columns = connection.execute(COLUMNS, [server.schema]).fetchall()
        rows = {
            table: connection.execute(
                f"SELECT xmin::text, t::text FROM {server.schema}.{table} t ORDER BY 2"
            ).fetchall()
            for table in dict(columns)
        }
        counters = "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = %s ORDER BY 1"
        stored = [columns, rows, connection.execute(counters, [server.schema]).fetchall()]
    if (mongo := server.mongo) is not None:
        names = mongo.list_collection_names()
        stored.append({name: ([*mongo[name].find()], mongo[name].index_information()) for name in names})
    return stored


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A stopped server of the old code, whose database is one release of Cairn behind."""
    folder = copy_project("checked", tmp_path_factory.mktemp("check") / "project")
    config = write_config(folder, "old.json", GRAPHS | {"retired": "./graphs.py:picky"})
    backend = "mongo" if os.environ.get("CAIRN_TEST_MONGODB_URI") else None
    with Server(config, env={"VERSION": "old"}, backend=backend) as server:
        server.folder, server.ids = folder, leave_work(server.client)
        server.stop()
        turn_back(server)
        server.stored = everything_stored(server)
        yield server


def check_new(old, *args, graphs=GRAPHS, upgrades=None, **env):
    return check(old, write_config(old.folder, "new.json", graphs, upgrades), *args, VERSION="new", **env)


@pytest.fixture(scope="module")
def checked(old):
    return check_new(old, "--json")


def problems(report, graph):
    found = [problem for problem in report["problems"] if problem["graph_id"] == graph]
    return {(problem["kind"], problem["cause"], problem["name"]): problem["ids"] for problem in found}


@pytest.mark.parametrize("graph", TWINS)
def test_it_lists_what_would_break_by_id_and_cause(old, checked, graph):
    ids = old.ids[graph]
    assert problems(checked.report, graph) == {
        ("thread", "missing_node", "approve"): [ids.thread],
        ("thread", "dropped_key", "topic"): [ids.thread],
        ("assistant", "refused_context", "limit"): [ids.assistant],
        ("cron", "ignored_input", "topic"): [ids.cron],
        ("cron", "lost_breakpoint", "approve"): [ids.cron],
        ("run", "lost_breakpoint", "approve"): [ids.run],
        ("run", "refused_context", "limit"): [ids.run],
    }
    assert checked.report["declaration"]["cairn"]["upgrades"][graph] == {
        "renamed_nodes": {"approve": "approve_order"},
        "state": ["upgrade.py:upgrade" if graph == "python" else "upgrade.ts:upgrade"],
    }


def test_it_finds_lost_graphs_factories_and_classes(old, checked):
    assert problems(checked.report, "retired") == {("thread", "missing_graph", ""): [old.ids["retired"]]}
    assert problems(checked.report, "picky") == {("thread", "failed_factory", "KeyError"): [old.ids["picky"]]}
    assert problems(checked.report, "receipts") == {("thread", "missing_class", "graphs.Receipt"): old.ids["receipts"]}


def test_it_says_what_it_has_checked_and_what_it_could_not(old, checked):
    assert checked.returncode == 2
    assert "10 of 10 threads" in checked.stderr
    threads = {"waiting_threads": 7, "resting_threads": 3, "skipped_threads": 0}
    assert checked.report["checked"] == threads | {"assistants": 9, "crons": 2, "runs": 2}
    assert checked.report["unchecked"] == [{"graph_id": "choosing", "node": "choose", "ids": [old.ids["choosing"]]}]


def test_it_writes_nothing(old, checked):
    assert "drops those writes" in checked.stderr
    assert everything_stored(old) == old.stored


@contextlib.contextmanager
def reader_of(server):
    """The URI of a role that may only read."""
    role = f"reader_{uuid.uuid4().hex}"
    server.sql(f"CREATE ROLE {role} IN ROLE pg_read_all_data")
    try:
        yield f"{server.database}{'&' if '?' in server.database else '?'}options=-c%20role%3D{role}"
    finally:
        server.sql(f"DROP ROLE {role}")


def test_a_sample_as_text_with_only_the_right_to_read(old):
    with reader_of(old) as uri:
        done = check_new(
            old, "--graph=receipts", "--sample=2", graphs={"receipts": GRAPHS["receipts"]}, DATABASE_URI=uri
        )
    assert done.returncode == 2, done.stderr
    assert sum(id in done.stdout for id in old.ids["receipts"]) == 2
    assert '2 threads of graph "receipts": a stored "graphs.Receipt" would not load as that class' in done.stdout
    assert "Left out 1 more thread at rest" in done.stdout


@pytest.mark.long
def test_the_old_code_passes(old):
    done = check(old, old.config, "--all", VERSION="old")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Found nothing that would break."), done.stdout


@pytest.mark.long
def test_declared_upgrades_are_tried_and_not_stored(old):
    for function, causes in [("upgrade", []), ("failing", ["failed_upgrade"])]:
        renamed = {"renamed_nodes": {"approve": "approve_order"}}
        upgrades = {graph: renamed | {"state": f"{file}:{function}"} for graph, file in TWINS.items()}
        report = check_new(old, "--json", upgrades=upgrades).report
        for graph in TWINS:
            assert [cause for kind, cause, _ in problems(report, graph) if kind == "thread"] == causes
        assert "lost_breakpoint" not in {problem["cause"] for problem in report["problems"]}
    assert everything_stored(old) == old.stored


@pytest.mark.parametrize(
    ("args", "env", "message"),
    [
        (["--sample=-1"], {}, "--sample cannot be negative"),
        ([], {"CAIRN_SCHEMA": "absent"}, "absent"),
        ([], {"DATABASE_URI": None}, "there is no database"),
    ],
)
def test_a_check_that_cannot_be_made_exits_with_1(old, args, env, message):
    done = check_new(old, *args, **env)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_an_older_schema_is_refused(old):
    with contextlib.closing(Server(old.config, backend="postgres")) as older:
        older.sql(f"CREATE SCHEMA {older.schema}")
        older.sql(
            f"CREATE TABLE migrations AS SELECT * FROM {old.schema}.migrations WHERE version_id < {OLDEST_SCHEMA}"
        )
        done = check(older, old.config)
    assert done.returncode == 1
    assert f"reads {OLDEST_SCHEMA} or later and migrates nothing" in done.stderr
