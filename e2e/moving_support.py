"""What the tests of `cairn import --from` share."""

import contextlib
import re
import runpy
import uuid
from types import SimpleNamespace

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore
from psycopg.rows import dict_row

from harness import PROJECTS, PYTHON, shared_database
from portable_support import cairn

GRAPHS = runpy.run_path(str(PROJECTS / "moving" / "graphs.py"))


def new_id(name):
    """The mapping that docs/migrating.md gives."""
    try:
        return str(uuid.UUID(name))
    except ValueError:
        return str(uuid.uuid5(uuid.UUID("5c1f4f0e-7a53-4b6e-9d0b-2f3a8c41e7d9"), name))


def at(name):
    return {"configurable": {"thread_id": name}}


def say(text, mode=""):
    return {"messages": [{"role": "user", "content": text}], "mode": mode}


def import_from(server, source, *args, **env):
    return cairn(server, "import", "--from", source, "--python", PYTHON, *args, **env)


def counts(done, label="Imported and verified"):
    """Threads, assistants, crons and Store items, in a line of the summary."""
    line = re.search(rf"^{label}:? (.*)", done.said, re.MULTILINE)
    assert line, done.said
    return tuple(map(int, re.findall(r"\d+", line[1])))


@contextlib.contextmanager
def source_schema():
    """Gives a connection as LangGraph's own classes want it, and a URI for the same tables."""
    schema = f"source_{uuid.uuid4().hex}"
    uri = f"{shared_database()}{'&' if '?' in shared_database() else '?'}options=-csearch_path%3D{schema}"
    with psycopg.connect(uri, autocommit=True, row_factory=dict_row) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            yield connection, uri
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


@contextlib.contextmanager
def stock(**options):
    with source_schema() as (connection, uri):
        saver, store = PostgresSaver(connection, **options), PostgresStore(connection)
        saver.setup()
        store.setup()
        graph = GRAPHS["desk"].compile(checkpointer=saver)
        yield SimpleNamespace(sql=connection.execute, uri=uri, saver=saver, store=store, graph=graph)


def fill(client):
    """Gives any Agent Server one of each thing. Returns the threads by their last mode, and the assistant."""
    assistant = client.assistants.create("desk", name="first", config={"configurable": {"tone": "dry"}})["assistant_id"]
    client.assistants.update(assistant, graph_id="desk", name="second", config={"configurable": {"tone": "warm"}})
    threads = {}
    for mode in ("", "ask", "jump", "review", "fan", "fail"):
        threads[mode] = thread = client.threads.create(metadata={"mode": mode})["thread_id"]
        client.runs.wait(thread, assistant, input=say("it's ☃"))
        client.runs.wait(thread, assistant, input=say("again", mode), raise_error=False)
    threads["empty"] = client.threads.create()["thread_id"]
    client.crons.create(assistant, schedule="0 9 29 2 *", timezone="Asia/Tokyo", input=say("leap"))
    client.crons.create_for_thread(threads[""], "desk", schedule="0 0 29 2 *", input=say("tick"), enabled=False)
    for number in range(103):
        client.store.put_item(["notes", "old"], f"n{number}", {"number": number})
    return threads, assistant
