"""The tests' MongoDB, and a way for their SQL to see and harm the records in it."""

import contextlib
import functools
import os
import re
import uuid
from urllib.parse import urlsplit

import psycopg
import pymongo
import pytest

TABLE = re.compile(r"(\w+\.)?\bcheckpoint_records\b")
PART_SIZE = 1 << 20
# The columns of checkpoint_records, with the documents' names for them.
FIELDS = {
    "storage_key": "thread",
    "seq": "seq",
    "base": "base",
    "size": "size",
    "kind": "kind",
    "run_id": "run",
    "namespace": "namespace",
    "checkpoint": "checkpoint",
    "retired": "retired",
    "data": "data",
}
KEYS = ("run", "namespace", "checkpoint")


def shared_mongo():
    uri = os.environ.get("CAIRN_TEST_MONGODB_URI")
    if not uri:
        assert os.environ.get("CI") != "true", "CI must run the MongoDB tests: set CAIRN_TEST_MONGODB_URI"
        pytest.skip("CAIRN_TEST_MONGODB_URI is not set")
    return uri


def database_uri(server, name):
    return urlsplit(server)._replace(path=f"/{name}").geturl()


@functools.cache
def client(server):
    return pymongo.MongoClient(server, serverSelectionTimeoutMS=60_000)


def stored_records(database, thread=None):
    """Maps (thread, seq) to a record's row. It has those that count, and whatever is left of deleted threads."""
    heads = {head["_id"]: head for head in database.cairn_heads.find({"deleted": None})}
    rows = {}
    documents = database.cairn_records.find({} if thread is None else {"thread": thread})
    for document in sorted(documents, key=lambda document: document.get("part", 0)):
        head, key = heads.get(document["thread"]), (document["thread"], document["seq"])
        if head and (
            document["version"] > head["version"]
            or document.get("change") not in [None, *(head.get("changes") or ())]
            or head.get("sweep") in document.get("swept", ())
        ):
            continue
        if "part" not in document:
            row = {name: document.get(name) for name in FIELDS.values()} | {"data": document.get("data", b"")}
            rows[key] = row | {name: uuid.UUID(bytes=row[name]) for name in KEYS if row[name]}
        elif key in rows:
            rows[key]["data"] += document["data"]
    return rows


def count_in_postgres(server):
    """Server.sql would show MongoDB's records."""
    with psycopg.connect(server.database) as connection:
        return connection.execute(f"SELECT count(*) FROM {server.schema}.checkpoint_records").fetchone()[0]


def documents_of(row):
    data = row["data"]
    first = {name: value.bytes if name in KEYS else value for name, value in row.items() if value is not None}
    yield first | {"data": data[:PART_SIZE], "length": len(data), "version": 0}
    for start in range(PART_SIZE, len(data), PART_SIZE):
        part = {"kind": 0, "part": start // PART_SIZE, "data": data[start : start + PART_SIZE], "version": 0}
        yield {"thread": row["thread"], "seq": row["seq"]} | part


@contextlib.contextmanager
def records_as_table(connection, database):
    """Shows MongoDB's records as the temporary table checkpoint_records. What changes in it is written back."""
    columns, before = ", ".join(FIELDS), stored_records(database)
    connection.execute("CREATE TEMPORARY TABLE checkpoint_records (LIKE checkpoint_records)")
    with connection.cursor().copy(f"COPY checkpoint_records ({columns}) FROM STDIN") as copy:
        for row in before.values():
            copy.write_row(tuple(row.values()))
    yield
    rows = connection.execute(f"SELECT {columns} FROM checkpoint_records")
    after = {row[:2]: dict(zip(FIELDS.values(), row, strict=True)) for row in rows}
    for key in before.keys() | after.keys():
        if before.get(key) != after.get(key):
            database.cairn_records.delete_many({"thread": key[0], "seq": key[1]})
            if key in after:
                database.cairn_records.insert_many(documents_of(after[key]))
