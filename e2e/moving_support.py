"""What the tests of `cairn import --from` share."""

import contextlib
import re
import runpy
import uuid

import psycopg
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
