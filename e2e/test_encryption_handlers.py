"""The project's encryption handlers, and LANGGRAPH_AES_JSON_KEYS."""

import base64
import json
import uuid

import pytest

from harness import PROJECTS, Server, eventually
from portable_support import NEW_KEY, OLD_KEY, cairn, diary, everything_of, restart, tell
from retention_support import tables_with
from test_webhooks import Receiver

WITHOUT_HANDLERS = PROJECTS / "encrypted" / "without_handlers.json"
OLD_READ_KEY = "base64:" + base64.b64encode(OLD_KEY.encode()).decode()
SETTINGS = {"CAIRN_LEASE_SECONDS": 3, "CAIRN_DATA_KEY_CACHE_SECONDS": 0.2, "RESUMABLE_STREAM_TTL_SECONDS": 3600}


@pytest.fixture(scope="module")
def kms_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("kms") / "kms.json"
    path.write_text("{}")
    return path


@pytest.fixture
def kms(kms_file):
    """Changes what the handlers' key service does, until the test ends."""

    def change(**state):
        draft = kms_file.with_suffix(".draft")
        draft.write_text(json.dumps(state))
        draft.replace(kms_file)

    yield change
    change()


@pytest.fixture(scope="module")
def server(kms_file):
    with Server("encrypted", env=SETTINGS | {"KMS": kms_file}) as started:
        yield started


def of(tenant):
    return {"X-Encryption-Context": base64.b64encode(json.dumps({"tenant": tenant}).encode()).decode()}


def unique():
    return uuid.uuid4().hex


def exposed(server, marker):
    return tables_with(server, [marker, marker.encode().hex()])


class Planted:
    """Sends a marker through every route that stores something, with the given headers. It reads with none."""

    def __init__(self, server, headers):
        self.server, self.marker, self.topic = server, unique(), unique()
        client, marker = server.client, self.marker
        meta = {"metadata": {"topic": self.topic, "said": marker, "profile": {"said": marker, "topic": "inner"}}}
        sent = meta | {"headers": headers}
        self.threads = [client.threads.create(**sent)["thread_id"] for _ in range(3)]
        for thread, then in zip(self.threads, ("", "ask", "fail"), strict=True):
            tell(server, thread, marker, then, raise_error=False, context={"said": marker}, **sent)
        self.assistant = client.assistants.create("diary", context={"said": marker}, **sent)["assistant_id"]
        self.cron = client.crons.create("diary", schedule="0 0 1 1 *", input={"say": marker}, **sent)["cron_id"]
        # A delayed run is claimed from the queue, and has only what was stored.
        late = {"input": {"say": marker}, "after_seconds": 0.01, "stream_resumable": True}
        self.run = client.runs.create(self.threads[0], "diary", **late, **sent)["run_id"]
        client.runs.join(self.threads[0], self.run)
        recalled = client.runs.wait(None, "memo", input={"say": marker, "place": self.topic}, **sent)["recalled"]
        assert recalled == [marker, {"said": marker}]
        client.store.put_item(["memos", self.topic], "http", meta["metadata"], headers=headers)

        # These writes have no context of their own.
        client.threads.update(self.threads[0], metadata={"more": 1})
        client.threads.update_state(self.threads[0], {"say": marker})
        client.assistants.update(self.assistant, metadata={"more": 1})
        client.crons.update(self.cron, input={"say": marker, "then": ""})
        self.threads.append(client.threads.copy(self.threads[0])["thread_id"])
        self.seen = self.read()

    def read(self):
        client, clear = self.server.client, {"topic": self.topic, "profile": {"topic": "inner"}}
        replay = client.runs.join_stream(self.threads[0], self.run, last_event_id="-1")
        seen = {
            "threads": [everything_of(self.server, thread) for thread in self.threads],
            "found": client.threads.search(metadata=clear, sort_by="created_at"),
            "events": [(part.event, part.data) for part in replay],
            "assistant": client.assistants.get_versions(self.assistant, metadata=clear),
            "cron": [cron | {"now": None} for cron in client.crons.search(limit=100) if cron["cron_id"] == self.cron],
            "items": client.store.search_items(["memos", self.topic])["items"],
            "filtered": client.store.search_items(["memos"], filter=clear)["items"],
        }
        assert all(self.marker in str(part) and "enc:" not in str(part) for part in seen.values()), seen
        assert [len(seen[name]) for name in ("found", "assistant", "items", "filtered")] == [4, 2, 3, 1]
        return seen


def contexts_in_use(server):
    """The context of each thing that is stored encrypted, by its table."""
    keys = dict(server.sql("SELECT key_id, context FROM data_keys"))
    found = set()
    for table, column, start in [("checkpoint_records", "data", 2), ("event_batches", "events", 1)]:
        found |= {
            (table, keys[data[start : start + 8].hex()]) for (data,) in server.sql(f"SELECT {column} FROM {table}")
        }
    for table, column in [("runs", "kwargs"), ("crons", "payload"), ("assistant_versions", "context")]:
        rows = server.sql(f"SELECT {column} FROM {table} WHERE {column}::text <> '{{}}'")
        found |= {(table, keys[text.split(":")[2]]) for (text,) in rows}
    for table in ("threads", "runs", "crons", "assistant_versions", "store_items"):
        rows = server.sql(f"SELECT {'value' if table == 'store_items' else 'metadata'} FROM {table}")
        found |= {(table, json.dumps(row[1]["context"], separators=",:")) for (row,) in rows if isinstance(row, list)}
    return found


@pytest.mark.parametrize("backend", ["postgres", pytest.param("mongo", marks=pytest.mark.long)])
def test_a_dump_shows_nothing_and_all_is_under_the_writers_context(backend, kms_file, tmp_path):
    with Server("encrypted", env=SETTINGS | {"KMS": kms_file}, backend=backend) as server:
        planted, client = Planted(server, of("acme")), server.client
        assert tables_with(server, [planted.topic]) >= {"threads", "runs", "crons", "assistants", "store_items"}
        assert client.threads.search(metadata={"said": planted.marker}) == []
        assert len(client.threads.search(values={"say": planted.marker})) == 4

        server.sql("UPDATE crons SET next_run_date = now(), on_run_completed = 'keep'")
        eventually(lambda: server.sql("SELECT count(*) FROM runs WHERE status = 'success'") == [(4,)], "the cron's run")
        assert client.runs.wait(planted.threads[1], "diary", command={"resume": "yes"})["answer"] == "yes"
        client.threads.prune(planted.threads, strategy="keep_latest")
        assert exposed(server, planted.marker) == set()
        assert {context for _, context in contexts_in_use(server)} == {'{"tenant":"acme"}'}

        assert cairn(server, "verify").returncode == 0
        refused = cairn(server, "export", tmp_path / "archive")
        assert "set LANGGRAPH_AES_KEY for this command, or pass --plain" in refused.said
        archive = cairn(server, "export", "--plain", "--thread", planted.threads[0]).stdout
        before = client.threads.get_state(planted.threads[0])["values"]
        client.threads.delete(planted.threads[0])
        assert cairn(server, "import", stdin=archive).returncode == 0
        assert client.threads.get_state(planted.threads[0])["values"] == before
        assert exposed(server, planted.marker) == set()


def test_the_context_handler_has_the_last_word(server):
    made = server.http.post("/threads", json={"metadata": {"a": 1}}, headers=of("acme") | {"Authorization": "bo@beta"})
    ((stored,),) = server.sql("SELECT metadata FROM threads WHERE thread_id = %s", made.json()["thread_id"])
    assert (stored[1]["context"], stored[1]["value"]["owner"]) == ({"tenant": "beta"}, "bo@beta")


def test_what_a_handler_leaves_alone_keeps_its_bytes(server):
    sent = '{"topic":1.10,"said":"é\\u0000","thread_id":"t","langgraph_plan":"p","profile":{}}'
    body = f'{{"namespace":["bytes"],"key":"k","value":{sent}}}'
    server.http.put("/store/items", content=body, headers={"Content-Type": "application/json"}).raise_for_status()
    read = server.http.get("/store/items", params={"namespace": "bytes", "key": "k"})
    assert '{"topic":1.10,"said":' in read.text
    assert read.json()["value"] == json.loads(sent)
    ((index,),) = server.sql("SELECT value_index FROM store_items WHERE namespace = '{bytes}'")
    assert index.keys() == {"topic", "thread_id", "langgraph_plan", "profile"}


def test_the_objects_inside_the_servers_own_keys_are_encrypted(server):
    marker = unique()
    value = {"source": {"said": marker}, "step": [{"said": marker}, 1]}
    server.client.store.put_item(["inside"], "k", value)
    thread = server.client.threads.create(metadata=value)["thread_id"]
    assert exposed(server, marker) == set()
    assert server.client.store.get_item(["inside"], "k")["value"] == value
    assert server.client.threads.get(thread)["metadata"] == value | {"owner": "ada"}


@pytest.mark.parametrize(
    ("headers", "metadata", "status", "detail"),
    [
        ({"X-Encryption-Context": "{}"}, {}, 422, "X-Encryption-Context: must be the base64 of a JSON object"),
        ({"X-Encryption-Context": "WzFd"}, {}, 422, "it is not a JSON object"),
        (of("x" * 5000), {}, 422, "the limit is 4096"),
        ({"Authorization": "teamed"}, {}, 422, "metadata.team: an auth filter uses this key"),
        ({}, {"collapse": 1}, 503, "encrypt.json handler must keep the keys that it is given"),
        (of("gone"), {}, 503, "encrypt.json handler raised PermissionError"),
    ],
)
def test_a_write_that_cannot_be_encrypted_stores_nothing(server, kms, headers, metadata, status, detail):
    kms(revoked=["gone"])
    thread = str(uuid.uuid4())
    body = {"thread_id": thread, "metadata": {"said": "it", **metadata}}
    answer = server.http.post("/threads", json=body, headers=headers)
    assert answer.status_code == status
    assert detail in answer.json()["detail"]
    assert "is revoked" not in answer.text
    assert server.sql("SELECT 1 FROM threads WHERE thread_id = %s", thread) == []


def test_a_revoked_key_closes_one_tenants_data_and_loses_none(server, kms):
    tenant, marker, client = unique(), unique(), server.client
    other, thread, doomed = diary(server, "other"), *(client.threads.create()["thread_id"] for _ in range(2))
    tell(server, thread, marker, headers=of(tenant))
    tell(server, doomed, marker, headers=of(tenant))
    assistant = client.assistants.create("diary", context={"said": marker}, headers=of(tenant))["assistant_id"]
    before = everything_of(server, thread)

    kms(revoked=[tenant])
    eventually(lambda: server.http.get(f"/threads/{thread}/state").status_code == 503)
    body = {"assistant_id": "diary", "input": {"say": marker}}
    eventually(lambda: server.http.post("/runs/wait", json=body, headers=of(tenant)).status_code == 503)
    for path in (f"/threads/{thread}", f"/threads/{thread}/history", f"/threads/{thread}/runs"):
        assert "handler raised PermissionError" in server.http.get(path).json()["detail"]
    verified = cairn(server, "verify", thread)
    assert (verified.returncode, "PermissionError" in verified.said) == (1, True)
    assert tell(server, other, "on")["trail"] == ["other", "on"]
    client.threads.delete(doomed)
    client.assistants.delete(assistant)
    assert server.http.get(f"/assistants/{assistant}").status_code == 404
    assert exposed(server, marker) == set()

    kms()
    eventually(lambda: server.http.get(f"/threads/{thread}/state").status_code == 200)
    assert everything_of(server, thread) == before


def queued(server, tenant, say):
    """A thread and a run that starts once it is made due."""
    thread = server.client.threads.create()["thread_id"]
    run = server.client.runs.create(thread, "diary", input={"say": say}, after_seconds=3600, headers=of(tenant))
    return thread, run["run_id"]


def start_when_revoked(server, kms, tenant, thread, run):
    kms(revoked=[tenant])
    eventually(lambda: server.http.get(f"/threads/{thread}/runs/{run}").status_code == 503)
    server.sql("UPDATE runs SET due_at = now() WHERE run_id = %s", run)


def status_of(server, run):
    return server.sql("SELECT status FROM runs WHERE run_id = %s", run)[0][0]


def test_a_queued_run_waits_for_the_handlers(server, kms):
    tenant = unique()
    thread, run = queued(server, tenant, "late")
    start_when_revoked(server, kms, tenant, thread, run)
    eventually(lambda: status_of(server, run) == "running")
    kms()
    eventually(lambda: status_of(server, run) == "success")
    assert server.client.threads.get_state(thread)["values"]["trail"] == ["late"]


@pytest.mark.long
def test_a_queued_run_fails_if_the_handlers_stay_down(server, kms):
    tenant, marker = unique(), unique()
    thread, run = queued(server, tenant, marker)
    start_when_revoked(server, kms, tenant, thread, run)
    eventually(lambda: status_of(server, run) == "error")
    assert exposed(server, marker) == set()
    kms()
    eventually(lambda: server.http.get(f"/threads/{thread}/runs/{run}").status_code == 200)
    failed = server.client.runs.get(thread, run)
    assert (failed["error"]["error"], failed["kwargs"]["input"]) == ("UnreadableRun", {"say": marker})
    assert tell(server, thread, "again")["trail"] == ["again"]


def test_a_run_under_way_ends_well_and_sends_its_webhook_while_the_handlers_are_down(server, kms, tmp_path):
    tenant, gate, client = unique(), tmp_path / "gate", server.client
    thread = client.threads.create(metadata={"said": "it"}, headers=of(tenant))["thread_id"]
    with Receiver() as receiver:
        receiver.listen()
        options = {"input": {"say": str(gate), "then": "wait"}, "webhook": receiver.url, "headers": of(tenant)}
        run = client.runs.create(thread, "diary", **options)["run_id"]
        eventually(gate.with_suffix(".reached").exists)
        kms(revoked=[tenant])
        gate.touch()
        eventually(lambda: status_of(server, run) not in ("pending", "running"))
        assert status_of(server, run) == "success"
        kms()
        assert receiver.payload()["values"]["trail"] == [str(gate)]


def test_a_revoked_tenant_holds_up_no_cron(server, kms):
    tenant = unique()
    closed, other = (
        server.client.crons.create("diary", schedule="0 0 1 1 *", input={"say": "it"}, headers=headers)["cron_id"]
        for headers in (of(tenant), {})
    )
    kms(revoked=[tenant])
    eventually(lambda: server.http.post("/runs/crons/search", json={"limit": 100}).status_code == 503)
    server.sql("UPDATE crons SET next_run_date = now() WHERE cron_id IN (%s, %s)", closed, other)
    due = "SELECT last_run_date IS NOT NULL, next_run_date > now() FROM crons WHERE cron_id = %s"
    eventually(lambda: server.sql(due, other) + server.sql(due, closed) == [(True, True), (False, True)])
    for cron in (closed, other):
        server.client.crons.delete(cron)


def test_replacements_are_stored(server, kms):
    tenant = unique()
    planted = Planted(server, of(tenant))

    kms(version=1)
    key_versions = """
        SELECT get_byte(wrapped, 0) FROM data_keys WHERE context LIKE %s
        UNION SELECT get_byte(decode(substr(stored->1->'value'->>'said', 5), 'base64'), 0) FROM (
            SELECT metadata FROM threads WHERE metadata_index ? 'topic'
            UNION ALL SELECT metadata FROM assistant_versions
            UNION ALL SELECT metadata FROM crons UNION ALL SELECT value FROM store_items
        ) documents (stored) WHERE stored::text LIKE %s AND stored::text LIKE '%%"said"%%'"""
    pattern = f"%{tenant}%"
    eventually(lambda: planted.read() and server.sql(key_versions, pattern, pattern) == [(1,)])
    kms(version=1, oldest=1)
    assert planted.read() == planted.seen


def test_json_handlers_alone_wrap_the_data_key(kms, kms_file):
    with Server("encrypted", env=SETTINGS | {"KMS": kms_file, "WITHOUT": "blob"}) as server:
        assert exposed(server, Planted(server, of("acme")).marker) == set()
        kms(skipped=["data_key"])
        answer = server.http.post("/runs/wait", json={"assistant_id": "diary", "input": {"say": "it"}}, headers=of("b"))
        assert 'leaves "data_key" unencrypted' in answer.json()["detail"]


@pytest.mark.long
def test_from_plain_to_listed_keys_to_handlers_and_back(kms_file):
    def switch(config, **env):
        server._command[server._command.index("--config") + 1] = server.config = config
        restart(server, **env)

    with_handlers = PROJECTS / "encrypted" / "langgraph.json"
    with Server(WITHOUT_HANDLERS, env=SETTINGS | {"KMS": kms_file}) as server:
        plain = Planted(server, {})
        switch(WITHOUT_HANDLERS, LANGGRAPH_AES_KEY=OLD_KEY, LANGGRAPH_AES_JSON_KEYS="said")
        listed = Planted(server, {})
        assert cairn(server, "reencrypt").returncode == 0
        # A Store value that is a string has no key to list.
        assert exposed(server, plain.marker) == exposed(server, listed.marker) == {"store_items"}

        switch(with_handlers, LANGGRAPH_AES_JSON_KEYS=None)
        handled = Planted(server, of("acme"))
        assert exposed(server, handled.marker) == set()
        assert all(planted.read() == planted.seen for planted in (plain, listed))
        assert "this command does not encrypt with handlers" in cairn(server, "reencrypt").said
        without = Server(WITHOUT_HANDLERS, env={"LANGGRAPH_AES_KEY": OLD_KEY}, beside=server)
        with pytest.raises(AssertionError, match=r"langgraph\.json has no encryption\.path"), without:
            pass

        both = Server("encrypted", env={"LANGGRAPH_AES_KEY": OLD_KEY, "LANGGRAPH_AES_JSON_KEYS": "said"})
        with pytest.raises(AssertionError, match="cannot be combined with the encrypt handlers"), both:
            pass

        keys = {"LANGGRAPH_AES_KEY": NEW_KEY, "CAIRN_AES_READ_KEYS": OLD_READ_KEY, "LANGGRAPH_AES_JSON_KEYS": "said"}
        switch(with_handlers, WITHOUT="encrypt", **keys)
        assert "The handlers are retired" in cairn(server, "reencrypt").said
        assert exposed(server, handled.marker) == {"store_items"}  # the value that is a string
        switch(WITHOUT_HANDLERS, CAIRN_AES_READ_KEYS=None)
        assert all(planted.read() == planted.seen for planted in (plain, listed, handled))


def test_listed_keys_are_encrypted_wherever_they_occur():
    with Server(
        WITHOUT_HANDLERS, env={"LANGGRAPH_AES_KEY": OLD_KEY, "LANGGRAPH_AES_JSON_KEYS": "said, team"}
    ) as server:
        planted = Planted(server, {})
        # A Store value that is a string has no key to list.
        server.client.store.delete_item(["memos", planted.topic], "text")
        assert exposed(server, planted.marker) == set()
        answer = server.http.post("/threads", json={}, headers={"Authorization": "teamed"})
        assert (answer.status_code, "leave it out of LANGGRAPH_AES_JSON_KEYS" in answer.text) == (422, True)
