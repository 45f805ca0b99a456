"""What the tests of TTLs, prunes and copies share."""

import contextlib
import json
import subprocess
import uuid

import psycopg

from harness import BINARY, PROJECTS, eventually

SOON = 0.001
HOUR = 60


def project_with(folder, **ttl):
    """Writes the retention project's config with other TTL settings."""
    source = PROJECTS / "retention"
    config = json.loads((source / "langgraph.json").read_text())
    config["checkpointer"]["ttl"] |= ttl
    (folder / "graphs.py").write_text((source / "graphs.py").read_text())
    (folder / "langgraph.json").write_text(json.dumps(config))
    return folder


def thread_after(server, *sayings, graph="journal", **options):
    thread = server.client.threads.create(**options)["thread_id"]
    for saying in sayings:
        server.client.runs.wait(thread, graph, input={"say": saying})
    return thread


def exists(server, thread):
    status = server.http.get(f"/threads/{thread}").status_code
    assert status in (200, 404)
    return status == 200


def ttl_of(server, thread):
    return server.client.threads.get(thread, include=["ttl"])["ttl"]


def history(server, thread):
    return server.client.threads.get_history(thread, limit=1000)


def storage(server, thread):
    return server.http.get(f"/threads/{thread}/storage").raise_for_status().json()


def renamed(document, old, new):
    """The document with its checkpoints' coordinates and metadata in another thread."""
    if isinstance(document, list):
        return [renamed(item, old, new) for item in document]
    if not isinstance(document, dict):
        return document
    if document.keys() & {"checkpoint_ns", "step"} and document.get("thread_id") == old:
        return document | {"thread_id": new}
    return {key: renamed(value, old, new) for key, value in document.items()}


def await_sweep(server):
    """Returns once a sweep has passed over all that is due now."""
    canary = thread_after(server, ttl=SOON)
    eventually(lambda: not exists(server, canary), "a sweep")


def make_due(server, thread):
    server.sql("UPDATE threads SET expires_at = now() WHERE thread_id = %s AND expires_at IS NOT NULL", thread)


@contextlib.contextmanager
def held_run(server, thread, folder):
    """A run that has written checkpoints, and ends only after the block."""
    gate = folder / uuid.uuid4().hex
    run = server.client.runs.create(thread, "journal", input={"say": "held", "gate": str(gate)}, durability="sync")
    eventually(gate.with_suffix(".reached").exists, "the run to reach its gate")
    try:
        yield run
    finally:
        gate.touch()


@contextlib.contextmanager
def stalled(server, table):
    """Blocks writes to a table. Gives a function that lists the server's connections that wait."""
    with psycopg.connect(server.database) as connection:
        connection.execute(f"LOCK {server.schema}.{table} IN SHARE MODE")
        query = "SELECT pid FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid)) AND application_name = 'cairn'"
        yield lambda: [pid for (pid,) in server.sql(query, connection.info.backend_pid)]


def kill_while_stalled(server, waiting):
    """Kills the server, and its waiting statements, which PostgreSQL would otherwise carry out."""
    eventually(waiting, "the server to reach the table")
    server.kill()
    for pid in waiting():
        server.sql("SELECT pg_terminate_backend(%s, 60000)", pid)


def signs_of(server, thread, marker):
    [(key,)] = server.sql("SELECT storage_key FROM threads WHERE thread_id = %s", thread)
    return [thread, str(key), marker, marker.encode().hex()]


def tables_with(server, signs):
    """The tables in whose dump any of the signs appears."""
    command = ["pg_dump", "--data-only", "--schema", server.schema, server.database]
    found, table = set(), None
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n"):
        if line.startswith("COPY "):
            table = line.split()[1].partition(".")[2]
        elif not line.startswith("SELECT pg_catalog.setval") and any(sign in line for sign in signs):
            found.add(table)
    if server.mongo is not None:
        # Every document, whether it counts or not, with its bytes in hex as in the dump.
        fields = [value for document in server.mongo.cairn_records.find() for value in document.values()]
        dump = " ".join(value.hex() if isinstance(value, bytes) else str(value) for value in fields)
        found |= {"checkpoint_records" for sign in signs if sign in dump}
    return found


def cairn_prune(server, *args):
    command = [BINARY, "prune", "--config", server.config, *args]
    return subprocess.run(command, env=server.env, capture_output=True, text=True, timeout=200, check=False)
