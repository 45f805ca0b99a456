"""Encryption at rest: what a dump of the database shows, and the life of a key."""

import base64
import re
import socket
import uuid

import pytest

from harness import PYTHON, Server, eventually
from infrastructure import Valkey
from portable_support import NEW_KEY, OLD_KEY, cairn, diary, everything_of, restart, tell
from retention_support import tables_with

# It has commas, which would split a list.
OLD_READ_KEY = "base64:" + base64.b64encode(OLD_KEY.encode()).decode()
# A short lease, because a key counts as in use for that long.
SETTINGS = {"CAIRN_LEASE_SECONDS": 3, "RESUMABLE_STREAM_TTL_SECONDS": 3600}
HOLDERS = {"assistants", "assistant_versions", "crons", "runs", "threads"}
HOLDERS |= {"stateless_endings", "idempotency_keys", "webhook_deliveries"}


@pytest.fixture(scope="module")
def server():
    with Server("portable", env=SETTINGS | {"LANGGRAPH_AES_KEY": OLD_KEY}) as started:
        yield started


@pytest.fixture(scope="module")
def nobody():
    """A URL that refuses connections, so that a webhook stays stored."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}/hook"


class Secret:
    """Puts a marker wherever Cairn keeps state, and reads it back from there."""

    def __init__(self, server, nobody):
        self.server, client = server, server.client
        self.marker = marker = uuid.uuid4().hex
        self.threads = [diary(server, marker, marker, then=then) for then in ("", "ask", "fail")]
        self.run = client.runs.create(
            self.threads[0], "diary", input={"say": marker}, webhook=nobody, stream_resumable=True
        )["run_id"]
        client.runs.join(self.threads[0], self.run)
        self.stateless = {"assistant_id": "diary", "input": {"say": marker}, "stream_resumable": True}
        self.assistant = client.assistants.create("diary", context={"token": marker})["assistant_id"]
        self.cron = client.crons.create("diary", schedule="0 0 1 1 *", input={"say": marker})["cron_id"]
        self.seen = self.read()

    def read(self):
        client = self.server.client
        repeat = self.server.http.post("/runs/wait", json=self.stateless, headers={"Idempotency-Key": self.run})
        replay = client.runs.join_stream(self.threads[0], self.run, last_event_id="-1")
        seen = {
            "threads": [everything_of(self.server, thread) for thread in self.threads],
            "stateless": repeat.raise_for_status().json(),
            "events": [(part.event, part.data) for part in replay],
            "assistant": client.assistants.get_versions(self.assistant),
            "cron": [cron["payload"] for cron in client.crons.search(limit=100) if cron["cron_id"] == self.cron],
            "found": [thread["thread_id"] for thread in client.threads.search(values={"say": self.marker})],
        }
        assert all(self.marker in str(part) for name, part in seen.items() if name != "found")
        assert sorted(seen["found"]) == sorted(self.threads)
        return seen

    def exposed_in(self):
        return tables_with(self.server, [self.marker, self.marker.encode().hex()])


def stored_keys(server):
    """The ids of the keys that records and events are under, "" for none. Compression hides these from a search."""
    records = [data for (data,) in server.sql("SELECT data FROM checkpoint_records")]
    records += [state for (state,) in server.sql("SELECT state FROM threads WHERE state IS NOT NULL")]
    batches = [events for (events,) in server.sql("SELECT events FROM event_batches")]
    assert records
    assert batches
    ids = {data[2:10].hex() if data[1] & 2 else "" for data in records}
    return ids | {events[1:9].hex() if events[0] == 2 else "" for events in batches}


def keys_in_use(server):
    return {key for (key,) in server.sql("SELECT key_id FROM encryption_keys")}


def test_a_dump_shows_no_state(server, nobody):
    secret = Secret(server, nobody)
    assert secret.exposed_in() == set()
    assert stored_keys(server) == keys_in_use(server)
    assert not tables_with(server, [OLD_KEY, OLD_KEY.encode().hex()])
    assert server.client.runs.wait(secret.threads[1], "diary", command={"resume": "yes"})["answer"] == "yes"

    server.client.threads.prune(secret.threads, strategy="keep_latest")
    copy = server.client.threads.copy(secret.threads[0])["thread_id"]
    assert tell(server, copy, "more")["trail"] == [secret.marker] * 3 + ["more"]
    assert server.client.runs.list(secret.threads[0])[-1]["kwargs"]["input"] is None
    assert secret.exposed_in() == set()
    assert stored_keys(server) == keys_in_use(server)


def test_values_filters_give_the_same_answers(server):
    word = uuid.uuid4().hex
    thread, _ = diary(server, word), diary(server, "another")
    for values, matches in [
        ({"say": word}, True),
        ({"say": word, "trail": [word], "pages": [f"{word} " * 100]}, True),
        ({"pages": [f"{word} " * 100]}, True),
        ({"say": word, "pages": ["other"]}, False),
        ({"say": "other", "pages": [f"{word} " * 100]}, False),
        ({"say": word, "absent": None}, False),
    ]:
        assert [found["thread_id"] for found in server.client.threads.search(values=values)] == [thread] * matches
        assert server.client.threads.count(values=values) == matches


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (None, "neither LANGGRAPH_AES_KEY nor CAIRN_AES_READ_KEYS is set"),
        (NEW_KEY, "an encryption key is missing or wrong: data is encrypted with key"),
        ("hunter2", "LANGGRAPH_AES_KEY: a key must have 16, 24 or 32 bytes, not 7"),
    ],
)
def test_a_server_without_the_key_does_not_start(server, tmp_path, key, message):
    before = keys_in_use(server)
    refused = cairn(server, "serve", "--port", "0", "--python", PYTHON, "--data-dir", tmp_path, LANGGRAPH_AES_KEY=key)
    assert refused.returncode == 1
    assert message in refused.said
    assert not re.search(f"damaged|hunter2|{NEW_KEY}", refused.said)
    assert keys_in_use(server) == before


def test_a_command_that_writes_nothing_puts_no_key_on_record(server):
    before, keys = keys_in_use(server), {"LANGGRAPH_AES_KEY": NEW_KEY, "CAIRN_AES_READ_KEYS": OLD_READ_KEY}
    assert cairn(server, "prune", "--strategy=delete", "--all", "--dry-run", **keys).returncode == 0
    assert keys_in_use(server) == before


def test_events_in_valkey_are_encrypted(serve):
    with Valkey() as valkey:
        server = serve("portable", env=SETTINGS | {"LANGGRAPH_AES_KEY": OLD_KEY, "REDIS_URI": valkey.uri})
        thread, marker = diary(server), uuid.uuid4().hex
        run = server.client.runs.create(thread, "diary", input={"say": marker}, stream_resumable=True)["run_id"]
        server.client.runs.join(thread, run)
        [key] = keys_in_use(server)
        eventually(lambda: bytes.fromhex(key) in valkey.dump())
        assert marker.encode() not in valkey.dump()
        # Only the log has the events now, and they are under a key that no longer encrypts.
        restart(server, LANGGRAPH_AES_KEY=NEW_KEY, CAIRN_AES_READ_KEYS=OLD_READ_KEY)
        assert marker in str([part.data for part in server.client.runs.join_stream(thread, run, last_event_id="-1")])
        assert not server.sql("SELECT FROM event_batches")


def test_a_run_whose_input_was_altered_fails_alone(server):
    threads = [diary(server), diary(server)]
    runs = [server.client.runs.create(t, "diary", input={"say": "late"}, after_seconds=3600)["run_id"] for t in threads]
    server.sql(
        "UPDATE runs SET kwargs = overlay(kwargs::text PLACING 'AAAAAAAA' FROM 90)::json WHERE run_id = %s", runs[0]
    )
    server.sql("UPDATE runs SET due_at = now() WHERE run_id = ANY(%s::uuid[])", runs)
    assert server.client.runs.join(threads[1], runs[1])["trail"] == ["late"]
    eventually(lambda: server.client.threads.get(threads[0])["status"] == "error")
    assert "its encrypted content was altered" in server.client.threads.get(threads[0])["error"]["message"]
    server.client.threads.delete(threads[0])


@pytest.mark.long
def test_the_life_of_a_key(serve, nobody):
    server = serve("portable", env=SETTINGS)
    secret = Secret(server, nobody)
    assert secret.exposed_in() >= HOLDERS
    assert "LANGGRAPH_AES_KEY is not set" in cairn(server, "reencrypt").said

    # Data from before there was a key.
    with Server(
        "portable", beside=server, env=SETTINGS | {"LANGGRAPH_AES_KEY": OLD_KEY}, args=["--role", "api"]
    ) as first:
        queued = diary(first)
        run = first.client.runs.create(queued, "diary", input={"say": "waits"})["run_id"]
    # The replica without the key leaves that run alone.
    assert server.http.get(f"/threads/{queued}/runs/{run}").status_code == 503
    restart(server, LANGGRAPH_AES_KEY=OLD_KEY)
    assert server.client.runs.join(queued, run)["trail"] == ["waits"]
    assert server.client.runs.get(queued, run)["attempt"] == 1
    assert secret.read() == secret.seen
    [old] = keys_in_use(server)
    assert f"Everything is encrypted with key {old}" in cairn(server, "reencrypt").said
    assert (secret.exposed_in(), stored_keys(server)) == (set(), {old})
    assert secret.read() == secret.seen

    rotating = {
        "LANGGRAPH_AES_KEY": NEW_KEY,
        "CAIRN_AES_READ_KEYS": OLD_READ_KEY,
    }
    early = cairn(server, "reencrypt", **rotating)
    assert (early.returncode, f"a replica still encrypts with key {old}" in early.said) == (1, True)
    assert keys_in_use(server) == {old}
    restart(server, **rotating)
    [new] = keys_in_use(server) - {old}
    assert secret.read() == secret.seen
    mixed = server.client.threads.copy(secret.threads[0])["thread_id"]
    tell(server, mixed, "under both")
    waiting = server.client.runs.create(mixed, "diary", input={"say": "never"}, after_seconds=3600)
    busy = cairn(server, "reencrypt")
    assert (busy.returncode, mixed in busy.said, keys_in_use(server)) == (1, True, {old, new})
    server.client.runs.cancel(mixed, waiting["run_id"], wait=True)
    # The mark of a copy that has its records, and no row yet.
    server.sql("INSERT INTO deletions (storage_key, thread_id, due_at) VALUES (0, %s, now() + '15 min')", mixed)
    assert (cairn(server, "reencrypt").returncode, keys_in_use(server)) == (1, {old, new})
    server.sql("DELETE FROM deletions WHERE storage_key = 0")
    assert f"Key {old} is retired" in cairn(server, "reencrypt").said
    assert stored_keys(server) == keys_in_use(server) == {new}
    assert not tables_with(server, [old, old.encode().hex()])

    restart(server, CAIRN_AES_READ_KEYS=None)
    assert secret.read() == secret.seen
    assert tell(server, mixed, "last")["trail"][-2:] == ["under both", "last"]

    # A key that is lost costs only its own data, is no damage, and may yet turn up.
    assert cairn(server, "reencrypt", "--abandon-key", new).returncode == 1
    server.stop()
    assert cairn(server, "reencrypt", "--abandon-key", new, LANGGRAPH_AES_KEY=None).returncode == 0
    restart(server, LANGGRAPH_AES_KEY=None, CAIRN_AUTO_RESTORE="damage,failure")
    for method, path in [("GET", ""), ("GET", "/runs"), ("GET", "/export"), ("POST", "/verify"), ("POST", "/restore")]:
        reply = server.http.request(method, f"/threads/{mixed}{path}")
        assert (reply.status_code, f"data is encrypted with key {new}" in reply.text) == (503, True)
    with pytest.raises(Exception, match="an encryption key is missing or wrong"):
        tell(server, mixed, "blind")
    assert tell(server, diary(server), "fresh")["trail"] == ["fresh"]
    checked = cairn(server, "verify")
    assert (checked.returncode, "Threads checked: 1." in checked.said, mixed in checked.said) == (1, True, True)

    restart(server, CAIRN_AES_READ_KEYS=NEW_KEY)
    assert cairn(server, "reencrypt", "--decrypt").returncode == 0
    assert stored_keys(server) == {""}
    assert secret.exposed_in() >= HOLDERS
    assert secret.read() == secret.seen
    assert tell(server, mixed, "seeing")["trail"][-2:] == ["last", "seeing"]
    assert "cairn_restore" not in str(server.client.threads.get_history(mixed, limit=1000))
