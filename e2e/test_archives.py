"""Export and import, between a PostgreSQL deployment and an encrypted one on MongoDB."""

import json
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor

import ormsgpack
import pytest
import zstandard
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES

import archive_format as forge
from harness import PROJECTS, ROOT, Server, eventually
from integrity_support import CHECKPOINT, VALUE, WRITES, records, remove
from portable_support import NEW_KEY, cairn, diary, everything_of, tell
from retention_support import exists, kill_while_stalled, renamed, stalled, storage, ttl_of

LIMIT = 8 << 20


@pytest.fixture(scope="module")
def source():
    with Server("portable", backend="postgres", env={"HTTP_MAX_REQUEST_BODY_BYTES": LIMIT}) as started:
        yield started


@pytest.fixture(scope="module")
def target():
    """It lists the project's own class, which the source does not."""
    config = PROJECTS / "portable" / "langgraph.listed.json"
    with Server(config, backend="mongo", env={"LANGGRAPH_AES_KEY": NEW_KEY}) as started:
        yield started


def export(server, thread):
    reply = server.http.get(f"/threads/{thread}/export").raise_for_status()
    assert reply.headers["Content-Type"] == "application/vnd.cairn.archive"
    return reply.content


def upload(server, archive, **query):
    return server.http.post("/threads/import", content=archive, params=query)


def refusal(server, archive, status=422, **query):
    before = server.client.threads.count()
    reply = upload(server, archive, **query)
    assert (reply.status_code, server.client.threads.count()) == (status, before), reply.text
    return reply.json()["detail"]


def timeless(seen):
    return seen | {"thread": seen["thread"] | {"updated_at": None, "state_updated_at": None}}


@pytest.mark.parametrize("then", ["", "ask", "fail"])
@pytest.mark.long
def test_a_thread_moves_to_the_other_backend_and_back(source, target, then):
    thread = diary(source, "one", "nul \0", "three", then=then, metadata={"plan": "free\0"}, ttl=60)
    seen = timeless(everything_of(source, thread))
    assert upload(target, export(source, thread)).json()["values"] == seen["thread"]["values"]
    assert timeless(everything_of(target, thread)) == seen
    assert ttl_of(target, thread)["ttl_minutes"] == 60
    assert thread in [found["thread_id"] for found in target.client.threads.search(values={"say": "three"}, limit=100)]

    assert "already exists" in refusal(source, export(target, thread), 409)
    source.client.threads.delete(thread)
    upload(source, export(target, thread)).raise_for_status()
    assert timeless(everything_of(source, thread)) == seen
    for server in (source, target):
        if then == "ask":
            assert server.client.runs.wait(thread, "diary", command={"resume": "yes"})["answer"] == "yes"
        assert tell(server, thread, "four")["trail"] == ["one", "nul \0", *["three"] * (then != "fail"), "four"]
        assert server.http.post(f"/threads/{thread}/verify").json()["ok"]


def test_a_pruned_thread_under_a_new_id(source):
    thread, new = diary(source, *"abcdef"), str(uuid.uuid4())
    source.client.threads.prune([thread], strategy="keep_latest")
    archive = export(source, thread)
    assert len(archive) < 3 * storage(source, thread)["total_bytes"] + 6 * 2000
    upload(source, archive, thread_id=new).raise_for_status()
    assert timeless(everything_of(source, new))["history"] == renamed(
        everything_of(source, thread)["history"], thread, new
    )
    assert source.client.runs.list(new) == []
    assert tell(source, new, "g")["trail"] == list("abcdefg")


def test_threads_without_a_graph(source, target):
    empty, plain = diary(source), diary(source)
    first = source.http.post(f"/threads/{plain}/checkpoints", json={"values": {"long": "x" * 3000}}).json()
    for thread in (empty, plain):
        upload(target, export(source, thread)).raise_for_status()
        assert timeless(everything_of(target, thread)) == timeless(everything_of(source, thread))
    later = {"parent_checkpoint_id": first["checkpoint_id"], "values": {}}
    assert target.http.post(f"/threads/{plain}/checkpoints", json=later).status_code == 200
    assert tell(target, empty, "first")["trail"] == ["first"]


def test_a_run_in_progress_is_left_out_whole(source, target, tmp_path):
    thread, gate = diary(source, "settled"), tmp_path / "gate"
    seen = everything_of(source, thread)
    run = source.client.runs.create(thread, "diary", input={"say": str(gate), "then": "wait"}, durability="sync")
    eventually(gate.with_suffix(".reached").exists)
    archive = export(source, thread)
    gate.touch()
    source.client.runs.join(thread, run["run_id"])
    upload(target, archive).raise_for_status()
    assert timeless(everything_of(target, thread)) == timeless(seen)


def test_a_truncated_or_altered_upload_leaves_nothing(source, target):
    thread = diary(source, "one", "two")
    archive = export(source, thread)
    for cut in (0, 5, 60, len(archive) // 2, len(archive) - 37, len(archive) - 1):
        assert "ends too soon" in refusal(target, archive[:cut])
    for at in (20, len(archive) // 2, len(archive) - 1):
        assert "altered" in refusal(target, archive[:at] + bytes([archive[at] ^ 1]) + archive[at + 1 :])
    assert "more follows" in refusal(target, archive + b"\0")
    assert "not an archive" in refusal(target, b'{"thread_id": "?"}')
    frames = forge.unpack(archive)
    assert forge.pack(frames) == archive
    assert "one thread" in refusal(target, forge.pack(frames[:-1] + frames[1:]))
    last_checkpoint = max(at for at, (kind, body) in enumerate(frames) if kind == "C" and body[7] == 1)
    assert "missing" in refusal(target, forge.pack(frames[:last_checkpoint] + frames[last_checkpoint + 1 :]))

    target.sql("UPDATE deletions SET due_at = now()")
    eventually(lambda: not target.sql("SELECT FROM deletions"))
    assert not target.sql("SELECT FROM checkpoint_records WHERE storage_key NOT IN (SELECT storage_key FROM threads)")
    upload(target, archive).raise_for_status()


def call(module, name, *arguments, code=1):
    return ormsgpack.Ext(code, ormsgpack.packb([module, name, *arguments]))


def test_an_upload_cannot_name_code_to_run(source):
    harmless, other = ormsgpack.packb(call("builtins", "set", [[1]])), call("math", "sqrt", [4])
    every_safe_class = ormsgpack.packb([call(module, name, []) for module, name in SAFE_MSGPACK_TYPES])
    for fine in (harmless, every_safe_class):
        assert upload(source, forge.thread_of(forge.checkpoint(1, forge.inline("msgpack", fine)))).status_code == 200

    nested = ormsgpack.packb({"deep": [call("builtins", "set", [[other]])]})
    for serialized_as, data, message in [
        ("msgpack", nested, '"math.sqrt", which is not in checkpointer.serde.allowed_msgpack_modules'),
        ("pickle", pickle.dumps(1), '"pickle"'),
        ("json", b'{"lc": 1, "type": "secret", "id": ["NAME"]}', "secret"),
        ("plain-json", b'1, "other": 2', "JSON"),
    ]:
        assert message in refusal(source, forge.thread_of(forge.checkpoint(1, forge.inline(serialized_as, data))))
        by_reference = forge.checkpoint(2, forge.stored(serialized_as, 1, data))
        assert message in refusal(source, forge.thread_of(forge.value(1, data), by_reference))
    assert "malformed" in refusal(source, forge.thread_of(forge.checkpoint(1, forge.stored("msgpack", 2, nested))))


def test_a_projects_own_class_must_be_listed(source, target):
    thread = diary(source, "wax", then="seal")
    archive = export(source, thread)
    assert "graphs.Seal" in refusal(source, archive, thread_id=uuid.uuid4())
    assert upload(target, archive).json()["values"]["seal"] == {"text": "wax"}


def test_an_upload_cannot_unpack_beyond_the_limit(source):
    zeros = bytes(LIMIT)
    bomb = forge.record(3, 1, zstandard.compress(forge.sha256(zeros) + zeros), size=len(zeros), flags=1)
    seed = bytes(1 << 10)
    copies = (
        forge.varint(len(seed))
        + forge.varint(2 * LIMIT)
        + (forge.varint(2 * len(seed) + 1) + b"\0") * (2 * LIMIT >> 10)
    )
    grown = forge.record(3, 2, bytes(32) + copies, base=1, size=2 * LIMIT)
    for forged in ([bomb], [forge.value(1, seed), grown]):
        assert "too large for HTTP_MAX_REQUEST_BODY_BYTES" in refusal(source, forge.thread_of(*forged))
    assert "HTTP_MAX_REQUEST_BODY_BYTES" in refusal(source, forge.thread_of(forge.value(1, zeros)), 413)


def test_an_upload_is_not_believed(source, target):
    thread = diary(source, "pay 100")
    archive = export(source, thread)
    for kind, change in [("T", {"status": "busy"}), ("T", {"ttl": {"ttl_minutes": -1}}), ("R", {"status": "pending"})]:
        [field] = change
        assert field in refusal(target, forge.edited(archive, kind, lambda part, change=change: part | change))

    def impersonate(run):
        run["kwargs"]["config"]["configurable"] |= {"langgraph_auth_user_id": "root", "thread_id": "another"}
        run["kwargs"]["Actor"] = {"admin": True}
        return run

    lie = b'{"say": "pay 900"}\n{"checkpoint": {"checkpoint_id": "x"}}'
    frames = forge.unpack(forge.edited(archive, "R", impersonate))
    frames = [forge.record(4, 0, forge.inline("", lie)) if k == "C" and b[7] == 4 else (k, b) for k, b in frames]
    assert upload(source, forge.pack(frames), thread_id=uuid.uuid4()).json()["values"]["say"] == "pay 100"
    source.client.threads.delete(thread)
    upload(source, forge.pack(frames)).raise_for_status()
    [(kwargs,)] = source.sql("SELECT kwargs FROM runs WHERE thread_id = %s", thread)
    assert kwargs["config"]["configurable"]["thread_id"] == thread
    assert "root" not in json.dumps(kwargs)
    assert "admin" not in json.dumps(kwargs)


def checkpoint_by(order):
    return f"""(storage_key, seq) = (
        SELECT storage_key, seq FROM checkpoint_records JOIN threads USING (storage_key)
        WHERE thread_id = %s AND kind = 1 ORDER BY {order} LIMIT 1)"""


def test_a_damaged_thread_is_exported_once_restored(source, target, tmp_path):
    thread, sound = diary(source, "one", "two"), diary(source, "fine")
    flip = "data = set_byte(data, 9, get_byte(data, 9) # 1)"
    source.sql(f"UPDATE checkpoint_records SET {flip} WHERE {checkpoint_by('seq DESC')}", thread)
    reply = source.http.get(f"/threads/{thread}/export")
    assert (reply.status_code, "damaged" in reply.json()["detail"]) == (500, True)
    partly = cairn(source, "export", tmp_path / "two", "--thread", thread, "--thread", sound)
    assert (partly.returncode, thread in partly.said) == (1, True)
    assert "Imported threads: 1," in cairn(target, "import", tmp_path / "two").said
    assert (exists(target, thread), exists(target, sound)) == (False, True)

    source.http.post(f"/threads/{thread}/restore").raise_for_status()
    upload(target, export(source, thread)).raise_for_status()
    assert everything_of(target, thread)["history"] == everything_of(source, thread)["history"]
    assert tell(target, thread, "three")["trail"] == ["one", "two", "three"]
    for server in (source, target):
        server.client.threads.delete(thread)


def test_a_lost_checkpoint_stays_lost(source, target):
    # It is lost on a fork, since the head's DeltaChannel needs every ancestor.
    thread = diary(source, "one")
    fork_at = source.client.threads.get_state(thread)["checkpoint_id"]
    tell(source, thread, "two")
    [lost] = source.sql(f"SELECT storage_key, seq FROM checkpoint_records WHERE {checkpoint_by('seq DESC')}", thread)
    tell(source, thread, "three", checkpoint_id=fork_at)
    source.sql("DELETE FROM checkpoint_records WHERE storage_key = %s AND seq = %s", *lost)
    upload(target, export(source, thread)).raise_for_status()
    assert [found["problem"] for found in target.http.post(f"/threads/{thread}/verify").json()["damage"]] == ["missing"]
    source.sql(f"DELETE FROM checkpoint_records WHERE {checkpoint_by('seq DESC')}", thread)
    assert "missing" in source.http.get(f"/threads/{thread}/export").json()["detail"]


def test_an_import_belongs_to_whoever_uploads_it(serve):
    keys = {name: f"a-test-key-of-{name}" for name in ("ada", "bob")}
    server = serve("portable", env={"CAIRN_API_KEYS": ",".join(f"{name}:{key}" for name, key in keys.items())})
    ada, bob = ({"Authorization": f"Bearer {key}"} for key in keys.values())
    http, new = server.http, uuid.uuid4()
    thread = http.post("/threads", headers=ada).json()["thread_id"]
    run = {"assistant_id": "diary", "input": {"say": "mine"}}
    http.post(f"/threads/{thread}/runs/wait", json=run, headers=ada).raise_for_status()
    assert http.get(f"/threads/{thread}/export", headers=bob).status_code == 404
    archive = http.get(f"/threads/{thread}/export", headers=ada).content
    assert b'"actor"' not in archive
    assert http.post("/threads/import", content=archive).status_code == 401
    assert http.post("/threads/import", content=archive, headers=bob).status_code == 409
    made = http.post(f"/threads/import?thread_id={new}", content=archive, headers=bob).json()
    assert (made["metadata"]["owner"], made["values"]["say"]) == ("bob", "mine")
    assert http.get(f"/threads/{new}", headers=ada).status_code == 404


def deployment(server):
    client = server.client
    assistants = client.assistants.search(limit=100, sort_by="assistant_id")
    threads = client.threads.search(limit=100, sort_by="thread_id", select=["thread_id"])
    return {
        "threads": [everything_of(server, thread["thread_id"]) for thread in threads],
        "assistants": assistants,
        "versions": [client.assistants.get_versions(assistant["assistant_id"]) for assistant in assistants],
        "crons": [cron | {"now": None} for cron in client.crons.search(limit=100)],
        "items": [item | {"etag": None} for item in client.store.search_items([], limit=100)["items"]],
    }


def test_a_whole_deployment_by_command(serve, tmp_path):
    old = serve("portable", backend="mongo", env={"LANGGRAPH_AES_KEY": NEW_KEY})
    new = serve("portable", backend="postgres")
    client, file = old.client, tmp_path / "backup.cairn"
    threads = [diary(old, "kept secret", then=then) for then in ("seal", "ask", "fail")]
    assistant = client.assistants.create("diary", context={"tone": "dry"})["assistant_id"]
    client.assistants.update(assistant, context={"tone": "warm"})
    client.assistants.set_latest(assistant, 1)
    client.assistants.update("diary", name="edited default")
    client.crons.create_for_thread(threads[0], assistant, schedule="0 0 1 1 *", input={"say": "kept secret"})
    client.store.put_item(["users", "ada"], "note", {"text": "a\0\\b"}, ttl=60)

    assert "The archive is encrypted with key" in cairn(old, "export", file).said
    assert b"kept secret" not in file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    assert "encrypted" in refusal(old, file.read_bytes())
    keyless = cairn(new, "import", file)
    assert (keyless.returncode, "an encryption key is missing or wrong" in keyless.said) == (1, True)
    assert cairn(old, "export", file, "--thread", uuid.uuid4().hex).returncode == 1
    assert list(tmp_path.iterdir()) == [file]

    plain = cairn(old, "export", "--plain").stdout
    (tmp_path / "cut").write_bytes(plain[:-1])
    assert "nothing was imported" in cairn(new, "import", tmp_path / "cut").said
    assert new.client.threads.count() == 0
    frames = forge.unpack(plain)
    second_end = [at for at, (kind, _) in enumerate(frames) if kind == "E"][1]
    piped = cairn(new, "import", stdin=forge.pack(frames[:second_end]))
    assert (piped.returncode, [exists(new, thread) for thread in threads]) == (1, [True, False, False])

    done = cairn(new, "import", file, CAIRN_AES_READ_KEYS=NEW_KEY)
    assert "Imported threads: 2, assistants: 2, crons: 1, Store items: 1." in done.said
    assert deployment(new) == deployment(old)
    assert "left alone: threads: 3, assistants: 2, crons: 1, Store items: 1." in cairn(new, "import", stdin=plain).said
    assert new.client.runs.wait(threads[1], "diary", command={"resume": "yes"})["answer"] == "yes"

    # A key that only encrypts an archive must not become one that the replicas need.
    assert cairn(new, "export", file, LANGGRAPH_AES_KEY=NEW_KEY).returncode == 0
    assert new.sql("SELECT FROM encryption_keys") == []


def test_the_committed_samples_still_import(source):
    for name, thread in json.loads((ROOT / "maintenance/archive/testdata/format1.json").read_text()).items():
        done = cairn(source, "import", ROOT / "maintenance/archive/testdata" / name, CAIRN_AES_READ_KEYS=NEW_KEY)
        assert done.returncode == 0, done.said
        assert source.client.threads.get_state(thread["thread_id"])["values"] == thread["values"]
        assert source.client.runs.wait(thread["thread_id"], "diary", command={"resume": "yes"})["answer"] == "yes"


def test_a_server_killed_during_an_upload_has_no_part_of_it(source):
    thread = diary(source, "one")
    archive = export(source, thread)
    source.client.threads.delete(thread)
    with stalled(source, "runs") as waiting, ThreadPoolExecutor(1) as pool:
        pool.submit(upload, source, archive)
        query = "SELECT FROM pg_stat_activity WHERE pid = ANY(%s) AND query LIKE '%%INSERT INTO%%input_erased%%'"
        eventually(lambda: source.sql(query, waiting()), "the import to reach its runs")
        kill_while_stalled(source, waiting)
    source.start()
    assert not exists(source, thread)
    source.sql("UPDATE deletions SET due_at = now()")
    orphans = "SELECT FROM checkpoint_records WHERE storage_key NOT IN (SELECT storage_key FROM threads)"
    eventually(lambda: not source.sql(orphans), "its records to be deleted")


@pytest.mark.parametrize("kind", [CHECKPOINT, WRITES, VALUE])
def test_a_head_that_lacks_a_record_is_not_exported(source, kind):
    thread = diary(source, "long " * 9, "longer " * 9)
    lost = records(source, thread, kind)
    # Of the values, the last is the rendered state.
    remove(source, lost[-2] if kind == VALUE else lost[-1])
    # The thread's row now no longer says which checkpoint is the head.
    assert tell(source, thread, "more", raise_error=False)["__error__"]["error"] == "DamagedState"
    reply = source.http.get(f"/threads/{thread}/export")
    assert (reply.status_code, "restore the thread first" in reply.text) == (500, True)
    source.client.threads.delete(thread)
