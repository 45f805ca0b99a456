"""Damage is found and never served, and a restore lets the thread run on."""

import json
import shutil
import subprocess
import uuid
from importlib.metadata import version

import pytest

from harness import BINARY, PROJECTS, Server, eventually
from integrity_support import (
    CHECKPOINT,
    LEDGER,
    VALUE,
    WRITES,
    answer,
    flip,
    flipped,
    head_of,
    misnumber,
    overwrite,
    paid_thread,
    pay,
    questions,
    records,
    remove,
    restore,
    swap,
    truncate,
    verify,
)
from portable_support import cairn
from replicas import Job, new_thread
from retention_support import history


@pytest.fixture(scope="module")
def server():
    with Server("integrity", backend="postgres") as started:
        yield started


@pytest.fixture(scope="module", params=["postgres", "mongo"])
def either(request):
    if request.param == "postgres":
        yield request.getfixturevalue("server")
        return
    with Server("integrity", backend="mongo") as started:
        yield started


def test_an_intact_thread_verifies(server):
    thread = paid_thread(server, 1, 2)
    head = head_of(server, thread)
    assert verify(server, thread, load=True) == {
        "ok": True,
        "thread_id": thread,
        "hashes_checked": True,
        "records": len(records(server, thread)),
        "checkpoints": len(history(server, thread)),
        "head_checkpoint_id": head,
        "head_intact": True,
        "newest_intact_checkpoint_id": head,
        "damage": [],
        "damaged_checkpoint_ids": [],
        "load": {"ok": True, "error": None},
    }
    before = server.client.threads.get(thread)
    assert restore(server, thread) == {"restored": False, "checkpoint_id": head, "previous_checkpoint_id": head}
    assert server.client.threads.get(thread) == before

    empty = verify(server, paid_thread(server), load=True)
    assert (empty["ok"], empty["head_checkpoint_id"], empty["load"]) == (True, None, None)


def victims(server, thread, target):
    """The record to damage, which the last of three turns needs, and another of its kind."""
    if target == "checkpoint":
        return records(server, thread, CHECKPOINT)[:-3:-1]
    if target == "writes":
        return records(server, thread, WRITES)[:-3:-1]
    if target == "ledger":
        return records(server, thread, LEDGER)[:-3:-1]
    # The last turn stores the receipts, then the rendered state.
    *_, delta, rendered = values = records(server, thread, VALUE)
    assert delta.base is not None
    return [delta if target == "value" else next(value for value in values if value.seq == delta.base), rendered]


@pytest.mark.parametrize(
    ("either", "harm"),
    [
        *(("postgres", harm) for harm in (flip, truncate, remove, swap)),
        ("mongo", flip),
        # The Go conformance suite does these to MongoDB too.
        *(pytest.param("mongo", harm, marks=pytest.mark.long) for harm in (truncate, remove, swap)),
    ],
    indirect=["either"],
    scope="module",
)
@pytest.mark.parametrize("target", ["checkpoint", "writes", "value", "base", "ledger"])
def test_damage_is_found_never_served_and_restored(either, target, harm):
    server, thread = either, paid_thread(either, 1, 2, 3)
    truth = {state["checkpoint"]["checkpoint_id"]: state["values"] for state in history(server, thread)}
    head = head_of(server, thread)
    victim, other = victims(server, thread, target)
    harm(server, victim, other)
    stored = records(server, thread)

    found = verify(server, thread, load=True)
    assert (found["ok"], found["head_intact"], found["load"]["ok"]) == (False, False, False)
    problems = {int(damage["record"]): (damage["kind"], damage["problem"]) for damage in found["damage"]}
    problem = (target.replace("base", "value"), "missing" if harm is remove else "altered")
    assert problems == {record.seq: problem for record in ([victim, other] if harm is swap else [victim])}

    # The rendered state is a record of its own: it is the true one, or refused.
    shown = server.http.get(f"/threads/{thread}/state")
    assert "is damaged" in shown.json()["detail"] if shown.is_error else shown.json()["values"] == truth[head]
    assert "is damaged" in server.http.post(f"/threads/{thread}/history", json={"limit": 100}).json()["detail"]
    failure = pay(server, thread, 4)["__error__"]
    assert failure["error"] == "DamagedState"
    assert str(victim.seq) in failure["message"] or str(other.seq) in failure["message"]
    assert server.http.get(f"/threads/{thread}/state").status_code == 500
    assert server.http.post(f"/threads/{thread}/state", json={"values": {"pay": 9}}).status_code == 500

    intact = found["newest_intact_checkpoint_id"]
    assert restore(server, thread) == {"restored": True, "checkpoint_id": intact, "previous_checkpoint_id": head}
    assert records(server, thread)[: len(stored)] == stored
    assert server.client.threads.get_state(thread)["values"] == truth[intact]
    values = pay(server, thread, 4)
    assert values["paid"] == [*truth[intact]["paid"], 4]
    assert values["trail"] == [f"pay {amount}" for amount in values["paid"]]
    for state in history(server, thread):
        assert state["values"] == truth.get(state["checkpoint"]["checkpoint_id"], state["values"])

    after = verify(server, thread, load=True)
    assert (after["ok"], after["head_intact"], after["load"]["ok"]) == (True, True, True)
    assert after["set_aside"] == found["damage"]
    server.client.threads.prune([thread], strategy="keep_latest")
    assert verify(server, thread)["ok"]
    assert pay(server, thread, 5)["trail"] == [*values["trail"], "pay 5"]


@pytest.mark.parametrize("harm", [flip, remove])
@pytest.mark.parametrize("kind", [CHECKPOINT, WRITES, LEDGER], ids=["checkpoint", "writes", "ledger"])
def test_a_restore_sets_old_damage_aside_and_keeps_every_intact_checkpoint(either, kind, harm):
    server, thread = either, either.client.threads.create()["thread_id"]
    for topic in "abc":
        server.client.runs.wait(thread, "remodelled", input={"topic": topic})
        answer(server, thread, "yes", "remodelled")

    def values_by_id(of=thread):
        return [(state["checkpoint"]["checkpoint_id"], state["values"]) for state in history(server, of)]

    truth, before = values_by_id(), server.client.threads.get(thread)
    harm(server, victim := records(server, thread, kind)[1])
    stored, found = records(server, thread), verify(server, thread)
    assert (found["ok"], found["head_intact"]) == (False, True)
    if kind != LEDGER:
        refusal = server.http.get(f"/threads/{thread}/history", params={"limit": 100})
        assert refusal.status_code == 500 and f"POST /threads/{thread}/restore" in refusal.json()["detail"]

    assert not restore(server, thread)["restored"]
    assert records(server, thread)[: len(stored)] == stored
    assert server.client.threads.get(thread) == before
    lost = [victim.checkpoint] if kind == CHECKPOINT else []
    kept = [state for state in truth if state[0] not in lost]
    copy = server.client.threads.copy(thread)["thread_id"]
    for each in (thread, copy):
        after = verify(server, each)
        assert (after["ok"], after["damage"], after["damaged_checkpoint_ids"]) == (True, [], [])
        assert (after["set_aside"], after.get("set_aside_checkpoint_ids", [])) == (found["damage"], lost)
        assert values_by_id(each) == kept

    archive = server.http.get(f"/threads/{thread}/export").raise_for_status().content
    server.client.threads.delete(thread)
    server.http.post("/threads/import", content=archive).raise_for_status()
    assert verify(server, thread)["ok"] and values_by_id() == kept
    assert server.client.runs.wait(thread, "remodelled", input={"topic": "d"})["topic"] == "d"


@pytest.mark.parametrize("bit", [33, 60], ids=["into the restore's claim", "beyond all claims"])
@pytest.mark.parametrize("target", ["writes", "ledger"])
@pytest.mark.long
def test_a_record_whose_sequence_has_jumped_ahead_does_not_outlast_a_restore(either, target, bit):
    server, thread = either, paid_thread(either, 1, 2, 3, 4)
    victim, _ = victims(server, thread, target)
    misnumber(server, victim, victim.seq ^ 1 << bit)
    assert not verify(server, thread)["head_intact"]
    assert pay(server, thread, 5)["__error__"]["error"] == "DamagedState"
    assert restore(server, thread)["restored"]
    paid = server.client.threads.get_state(thread)["values"]["paid"]
    assert paid[:3] == [1, 2, 3]
    assert pay(server, thread, 6)["paid"] == [*paid, 6]
    server.client.threads.prune([thread], strategy="keep_latest")
    assert verify(server, thread)["ok"]


def test_no_run_stores_a_record_in_the_place_of_one_whose_sequence_has_jumped_ahead(either):
    server, thread = either, paid_thread(either, 1, 2)
    stray = [value for value in records(server, thread, VALUE) if value.seq >> 32 == 1][-1]
    misnumber(server, stray, 3 << 32 | 5)
    assert verify(server, thread)["head_intact"]
    for amount in range(3, 7):
        assert pay(server, thread, amount)["paid"] == list(range(1, amount + 1))
    seqs = [record.seq for record in records(server, thread)]
    assert len(seqs) == len(set(seqs))
    server.client.threads.prune([thread], strategy="keep_latest")
    assert verify(server, thread)["ok"]


def test_a_last_run_that_is_gone_altogether_is_noticed(either):
    """As after putting back an older backup of the checkpoints alone."""
    server, thread = either, paid_thread(either, 1)
    first, last = head_of(server, thread), records(server, thread)[-1]
    pay(server, thread, 2)
    server.sql("DELETE FROM checkpoint_records WHERE storage_key = %s AND seq > %s", last.key, last.seq)
    assert "it may not be the newest" in pay(server, thread, 3)["__error__"]["message"]
    assert server.http.post(f"/threads/{thread}/history", json={}).status_code == 500
    assert server.http.post(f"/threads/{thread}/copy").status_code == 500
    assert {damage["kind"] for damage in verify(server, thread)["damage"]} == {"ledger", "value"}
    assert restore(server, thread)["checkpoint_id"] == first
    assert pay(server, thread, 3)["paid"] == [1, 3]


@pytest.mark.parametrize("either", ["mongo"], indirect=True, scope="module")
@pytest.mark.parametrize("harm", ["remove", "flip", "garble"])
def test_a_damaged_head_document_is_reported_and_costs_nothing(either, harm):
    server, thread = either, paid_thread(either, 1, 2)
    truth = history(server, thread)

    def damage():
        head = {"_id": records(server, thread)[0].key}
        if harm == "remove":
            server.mongo.cairn_heads.delete_one(head)
        else:
            change = {"$bit": {"epoch": {"xor": 64}}} if harm == "flip" else {"$set": {"epoch": "two"}}
            server.mongo.cairn_heads.update_one(head, change)

    damage()
    found = verify(server, thread, load=True)
    assert (found["ok"], found["head_intact"], found["load"]["ok"]) == (False, True, True)
    problems = [(damage["kind"], damage["problem"]) for damage in found["damage"]]
    assert problems == [("head_document", "missing" if harm == "remove" else "altered")]
    assert history(server, thread) == truth
    assert server.client.threads.search(ids=[thread])[0]["values"] == truth[0]["values"]
    assert server.http.get(f"/threads/{thread}/export").is_success
    assert not restore(server, thread)["restored"]
    assert verify(server, thread)["ok"]

    damage()
    assert pay(server, thread, 3)["paid"] == [1, 2, 3]
    assert verify(server, thread)["ok"]


@pytest.mark.parametrize("either", ["mongo"], indirect=True, scope="module")
@pytest.mark.parametrize("target", ["checkpoint", "writes"])
def test_a_document_whose_sequence_is_no_number_is_missing(either, target):
    server, thread = either, paid_thread(either, 1, 2)
    victim, _ = victims(server, thread, target)
    server.mongo.cairn_records.update_one({"thread": victim.key, "seq": victim.seq}, {"$set": {"seq": "last"}})
    found = [(damage["record"], damage["problem"]) for damage in verify(server, thread)["damage"]]
    assert found == [(str(victim.seq), "missing")]
    assert pay(server, thread, 3)["__error__"]["error"] == "DamagedState"
    assert restore(server, thread)["restored"]
    assert pay(server, thread, 3)["paid"] == [1, 2, 3]
    server.client.threads.delete(thread)
    eventually(lambda: not server.mongo.cairn_records.find_one({"thread": victim.key}), "its documents to go")


@pytest.mark.parametrize("part", ["reference", "value"])
def test_a_damaged_rendered_state_is_made_again(server, part):
    thread = paid_thread(server, 1)
    state = server.client.threads.get_state(thread)
    if part == "value":
        flip(server, records(server, thread, VALUE)[-1])
    else:
        [(reference,)] = server.sql("SELECT state FROM threads WHERE thread_id = %s", thread)
        server.sql("UPDATE threads SET state = %s WHERE thread_id = %s", flipped(reference), thread)
    assert "the rendered state" in server.http.get(f"/threads/{thread}/state").json()["detail"]
    [listed] = server.client.threads.search(ids=[thread])
    assert (listed["values"], listed["error"]["error"]) == (None, "DamagedState")
    found = verify(server, thread)
    assert ([damage["kind"] for damage in found["damage"]], found["head_intact"]) == (
        ["value" if part == "value" else "state"],
        True,
    )
    assert not restore(server, thread)["restored"]
    assert server.client.threads.get_state(thread) == state


def test_the_status_of_a_write_is_true_even_if_the_state_cannot_be_read(server):
    thread = paid_thread(server, 1)
    flip(server, records(server, thread, VALUE)[-1])
    assert server.http.patch(f"/threads/{thread}", json={"metadata": {"owner": "bob"}}).status_code == 500
    assert server.client.threads.count(metadata={"owner": "bob"}) == 0

    # This stands for a backend that fails just after a commit: the new thread's state cannot be read back.
    server.sql("""
        CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.state = ''x''; RETURN NEW; END';
        CREATE TRIGGER spoil BEFORE UPDATE ON threads FOR EACH ROW
        WHEN (NEW.metadata_index->>'spoil' = 'yes') EXECUTE FUNCTION spoil()""")
    supersteps = [{"updates": [{"values": {"pay": 1}, "as_node": "book"}]}]
    made = server.client.threads.create(graph_id="bank", metadata={"spoil": "yes"}, supersteps=supersteps)
    assert (made["values"], made["error"]["error"]) == (None, "StateUnavailable")
    assert history(server, made["thread_id"])[0]["values"]["pay"] == 1


def test_any_checkpoint_can_be_restored_and_so_undone(server):
    thread = paid_thread(server, 1, 2)
    states = history(server, thread)
    for state in [*states[1:], states[0]]:
        wanted, previous = state["checkpoint"]["checkpoint_id"], head_of(server, thread)
        assert restore(server, thread, checkpoint_id=wanted)["previous_checkpoint_id"] == previous
        now = server.client.threads.get_state(thread)
        assert (now["checkpoint"], now["values"], now["next"]) == (state["checkpoint"], state["values"], state["next"])
        note = now["metadata"].pop("cairn_restore")
        assert (note["reason"], note["previous_checkpoint_id"]) == ("request", previous)
        assert now["metadata"] == state["metadata"]
        assert server.client.threads.get(thread)["status"] == ("interrupted" if state["next"] else "idle")
    assert len(history(server, thread)) == len(states)

    before_booking = next(state for state in states if state["next"] == ["book"])
    restore(server, thread, checkpoint_id=before_booking["checkpoint"]["checkpoint_id"])
    assert server.client.runs.wait(thread, "bank", input=None) == states[0]["values"]
    assert verify(server, thread)["ok"]


def test_a_restored_pause_asks_again_and_subgraphs_forget_what_came_later(server):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "desk", input={"topic": "a"})
    answer(server, thread, "one")
    paused = head_of(server, thread)
    answer(server, thread, "two")
    assert server.client.runs.wait(thread, "desk", input={"topic": "b"})["seen"] == ["a", "b"]

    restore(server, thread, checkpoint_id=paused)
    assert (server.client.threads.get(thread)["status"], questions(server, thread)) == ("interrupted", ["second?"])
    server.client.threads.prune([thread], strategy="keep_latest")
    assert answer(server, thread, "other")["answers"] == ["one", "other"]
    assert server.client.runs.wait(thread, "desk", input={"topic": "c"})["seen"] == ["a", "c"]
    assert verify(server, thread)["ok"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_restored_head_can_be_named_and_left_like_any_other(server, durability):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "desk", input={"topic": "a"}, durability=durability)
    answer(server, thread, "one", durability=durability)
    paused = head_of(server, thread)
    for text in ("two", "again", "once more"):
        done = answer(server, thread, text, checkpoint_id=paused, durability=durability)
        assert (done["answers"], done["seen"]) == (["one", text], ["a"])
        restore(server, thread, checkpoint_id=paused)

    thread = paid_thread(server, 1)
    first = head_of(server, thread)
    for amount in (2, 3):
        server.client.threads.update_state(thread, {"trail": [f"note {amount}"]})
        values = server.client.runs.wait(thread, "bank", input={"pay": amount}, durability=durability)
        assert values["trail"] == ["pay 1", f"note {amount}", f"pay {amount}"]
        assert history(server, thread)[0]["values"] == values
        restore(server, thread, checkpoint_id=first)
    server.client.runs.delete(thread, server.client.runs.list(thread)[0]["run_id"])
    assert pay(server, thread, 4)["trail"] == ["pay 1", "pay 4"]
    assert verify(server, thread)["ok"]


def test_a_thread_stored_over_rest_is_verified_and_restored(server):
    thread, ids = paid_thread(server), [None]
    for step in range(2):
        body = {"parent_checkpoint_id": ids[-1], "values": {"step": step}}
        ids.append(server.http.post(f"/threads/{thread}/checkpoints", json=body).json()["checkpoint_id"])
    remove(server, records(server, thread, CHECKPOINT)[-1])
    assert server.http.get(f"/threads/{thread}/checkpoints/latest").status_code == 500
    assert verify(server, thread, load=True)["damaged_checkpoint_ids"] == ids[2:]
    assert restore(server, thread)["checkpoint_id"] == ids[1]
    assert server.client.threads.get(thread)["values"] == {"step": 0}
    body = {"parent_checkpoint_id": ids[1], "values": {"step": 1}}
    assert server.http.post(f"/threads/{thread}/checkpoints", json=body).is_success


@pytest.mark.parametrize("kind", [CHECKPOINT, WRITES])
def test_a_paused_subgraph_that_has_lost_a_record_is_not_resumed(server, kind):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "desk", input={"topic": "a"})
    answer(server, thread, "one")
    inner = records(server, thread, CHECKPOINT)[-1].checkpoint
    remove(server, [record for record in records(server, thread, kind) if record.checkpoint == inner][-1])
    assert answer(server, thread, "two")["__error__"]["error"] == "DamagedState"
    [damage] = verify(server, thread)["damage"]
    assert (damage["checkpoint_id"], damage["checkpoint_ns"].partition(":")[0]) == (inner, "review")

    restore(server, thread)
    server.client.runs.wait(thread, "desk", input=None)
    assert questions(server, thread) == ["first?"]
    answer(server, thread, "1")
    assert answer(server, thread, "2")["answers"] == ["1", "2"]


def test_a_restore_that_cannot_be_made_says_why_and_changes_nothing(server):
    thread = paid_thread(server, 1)
    head = head_of(server, thread)
    flip(server, records(server, thread, CHECKPOINT)[-1])
    stored = records(server, thread)

    def refusal(body, target=thread):
        reply = server.http.post(f"/threads/{target}/restore", json=body)
        return f"{reply.status_code} {reply.json()['detail']}"

    assert refusal({"checkpoint_id": head}).startswith("409 checkpoint_id: it cannot be restored: ")
    assert refusal({"checkpoint_id": "nope"}) == '404 checkpoint_id: the thread has no root checkpoint "nope"'
    assert refusal({"checkpoint_id": ""}).startswith("422 checkpoint_id: it is empty")
    assert refusal({"checkpoint_id": {"$ne": None}}).startswith("422 checkpoint_id")
    assert refusal({"checkpoint": {"checkpoint_id": head}}) == "422 checkpoint: this route takes only checkpoint_id"
    assert refusal({}, uuid.uuid4()).startswith("404")
    assert records(server, thread) == stored

    for record in records(server, thread, CHECKPOINT):
        truncate(server, record)
    assert verify(server, thread)["newest_intact_checkpoint_id"] is None
    assert refusal({}) == "409 the thread has no intact checkpoint to restore"
    server.client.runs.create(thread, "bank", input={"pay": 1}, after_seconds=3600)
    assert refusal({}).startswith("409 thread")


def test_a_prune_or_a_copy_does_not_hide_a_missing_head(server):
    thread = paid_thread(server, 1, 2)
    remove(server, records(server, thread, CHECKPOINT)[-1])
    assert server.http.post("/threads/prune", json={"thread_ids": [thread], "strategy": "keep_latest"}).is_error
    assert server.http.post(f"/threads/{thread}/copy", json={"latest_only": True}).is_error
    copy = server.http.post(f"/threads/{thread}/copy").json()["thread_id"]
    assert verify(server, copy)["damage"] == verify(server, thread)["damage"] != []


def test_a_record_that_is_lost_during_its_run_is_missed_when_the_run_ends(serve, tmp_path):
    server, job = serve("replicas"), Job(tmp_path)
    thread = new_thread(server)
    run = job.create(server, thread, durability="sync")
    job.reach_gate()
    remove(server, victim := records(server, thread, CHECKPOINT)[0])
    job.release()
    assert server.http.get(f"{run}/join").json()["log"] == job.log
    [damage] = verify(server, thread)["damage"]
    assert (damage["problem"], damage["checkpoint_id"]) == ("missing", victim.checkpoint)


def test_the_command_checks_every_thread(serve):
    server = serve("integrity")
    sound, damaged = paid_thread(server, 1), paid_thread(server, 2)

    def run(*args):
        command = [BINARY, "verify", "--config", server.config, *args]
        return subprocess.run(command, env=server.env, capture_output=True, text=True, timeout=200, check=False)

    assert (done := run()).returncode == 0
    assert done.stderr.endswith("Threads checked: 2. Damaged: 0.\n")
    victim = records(server, damaged, CHECKPOINT)[-1]
    remove(server, victim)
    assert (done := run()).returncode == 2
    assert done.stdout.startswith(f"{damaged}: the head is damaged; the newest intact checkpoint is ")
    assert done.stdout.endswith(f'  checkpoint "{victim.checkpoint}": record {victim.seq} is missing\n')
    assert json.loads(run("--json").stdout) == verify(server, damaged)
    assert run(sound).returncode == 0
    assert (done := run(str(unknown := uuid.uuid4()))).returncode == 1
    assert f"thread {unknown} not found" in done.stderr
    restore(server, damaged)
    assert run().returncode == 0


@pytest.mark.parametrize("command", [["verify"], ["export", "-"], ["reencrypt"]], ids=lambda words: words[0])
def test_a_command_does_not_take_an_empty_schema_for_the_deployment(server, command):
    mistyped = f"{server.schema}_"
    done = cairn(server, *command, CAIRN_SCHEMA=mistyped)
    assert (done.returncode, f'no Cairn data in the schema "{mistyped}"' in done.said) == (1, True), done.said
    assert not server.sql("SELECT 1 FROM pg_namespace WHERE nspname = %s", mistyped)


def test_every_checkpoint_says_what_made_it(server):
    assistant = server.client.assistants.create("desk")["assistant_id"]
    server.client.assistants.update(assistant, name="second")
    thread = server.client.threads.create()["thread_id"]
    forged = {"cairn_version": "forged", "cairn_release": "forged", "assistant_version": 9}
    server.client.runs.wait(thread, assistant, input={"topic": "a"}, metadata=forged, config={"configurable": forged})
    [run] = server.client.runs.list(thread)
    head = server.client.threads.get_state(thread, subgraphs=True)
    code = {
        "cairn_version": subprocess.check_output([BINARY, "version"], text=True).split()[1],
        "langgraph_version": version("langgraph"),
        "graph_id": "desk",
        "graph_fingerprint": head["metadata"]["graph_fingerprint"],
        "cairn_release": server.http.get("/releases").json()["releases"][-1]["name"],
        "assistant_id": assistant,
    }
    assert run["release"] == code["cairn_release"]
    assert len(code["graph_fingerprint"]) == 16
    made = code | {"run_id": run["run_id"], "run_attempt": 1, "assistant_version": 2}
    for state in [head, head["tasks"][0]["state"], *history(server, thread)]:
        assert state["metadata"].items() >= made.items()

    server.client.threads.update_state(thread, {"topic": "b"}, as_node="review")
    updated = server.client.threads.get_state(thread)["metadata"]
    assert updated.items() >= code.items()
    assert "run_id" not in updated


def test_a_copy_is_read_by_the_graph_that_wrote_its_original(server):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "remodelled", input={"topic": "a"}, config={"configurable": {"node": "sign_off"}})
    copy = server.client.threads.copy(thread)["thread_id"]
    server.client.threads.delete(thread)
    for each in (copy, server.client.threads.copy(copy)["thread_id"]):
        assert history(server, each)[0]["next"] == ["sign_off"]
        assert verify(server, each, load=True)["ok"]
    assert not server.sql("SELECT 1 FROM threads WHERE copied_config::text LIKE %s", f"%{thread}%")


@pytest.mark.parametrize("route", ["edge", "send", "join", "subgraph", "persistent"])
def test_resuming_at_a_node_that_is_gone_is_an_error(server, route):
    old, new = ({"configurable": {"route": route, "node": node}} for node in ("approve", "sign_off"))
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "remodelled", input={"topic": "a"}, config=old)
    assert verify(server, thread, load=True)["ok"]
    stored = records(server, thread)

    failure = answer(server, thread, "yes", "remodelled", config=new)["__error__"]
    assert failure["error"] == "MissingNodeError"
    assert "waits at node 'approve'" in failure["message"]
    assert server.client.runs.wait(thread, "remodelled", config=new, raise_error=False)["__error__"] == failure
    assert failure["message"] in verify(server, thread, load=True)["load"]["error"]
    assert (server.client.threads.get(thread)["status"], records(server, thread)) == ("interrupted", stored)
    assert answer(server, thread, "yes", "remodelled", config=old)["answers"] == ["yes"]


@pytest.mark.parametrize("way_on", [{"input": {"topic": "b"}}, {"command": {"goto": "sign_off"}}])
def test_a_thread_can_leave_a_node_that_is_gone(server, way_on):
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "remodelled", input={"topic": "a"})
    new = {"configurable": {"node": "sign_off"}}
    for request in (way_on, {}):
        parts = list(server.client.runs.stream(thread, "remodelled", config=new, stream_mode="tasks", **request))
        assert {part.data["name"] for part in parts if part.event == "tasks"} == {"sign_off"}
        assert server.client.runs.list(thread)[0]["status"] == "success"


@pytest.mark.long
def test_the_projects_own_saver_gets_what_needs_no_hashes(serve, tmp_path):
    for project in ("own_saver", "integrity"):
        shutil.copytree(PROJECTS / project, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "langgraph.json").read_text()) | {"checkpointer": {"path": "./savers.py:sqlite"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    with pytest.raises(AssertionError, match="CAIRN_AUTO_RESTORE: not available with the project's own checkpointer"):
        serve(tmp_path, backend="postgres", env={"CAIRN_AUTO_RESTORE": "damage"})

    server = serve(tmp_path, backend="postgres")
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "remodelled", input={"topic": "a"})
    assert history(server, thread)[0]["metadata"]["assistant_version"] == 1
    renamed = {"configurable": {"node": "sign_off"}}
    assert answer(server, thread, "yes", "remodelled", config=renamed)["__error__"]["error"] == "MissingNodeError"
    found = verify(server, thread, load=True)
    assert (found["ok"], found["hashes_checked"], found["load"]["ok"]) == (False, False, False)


@pytest.mark.parametrize("subgraph", ["memory", "review"])
def test_a_prune_removes_the_damage_in_an_old_subgraph(server, subgraph):
    thread = server.client.threads.create()["thread_id"]
    for topic in "ab":
        server.client.runs.wait(thread, "desk", input={"topic": topic})
        answer(server, thread, "one")
        answer(server, thread, "two")
    roots = {state["checkpoint"]["checkpoint_id"] for state in history(server, thread)}
    nested = [record for record in records(server, thread, CHECKPOINT) if record.checkpoint not in roots]
    flip(server, nested[{"memory": 0, "review": 4}[subgraph]])
    found = verify(server, thread)
    assert (found["head_intact"], found["damage"][0]["checkpoint_ns"].partition(":")[0]) == (True, subgraph)
    server.client.threads.prune([thread], strategy="keep_latest")
    assert verify(server, thread)["ok"]
    assert server.client.runs.wait(thread, "desk", input={"topic": "c"})["seen"] == ["a", "b", "c"]


def test_a_field_of_another_type_is_damage_too(either):
    thread = paid_thread(either, 1, 2)
    head = records(either, thread, CHECKPOINT)[-1]
    if either.mongo is None:
        overwrite(either, head, b"")
    else:
        either.mongo.cairn_records.update_one({"thread": head.key, "seq": head.seq}, {"$set": {"data": 900}})
    found = verify(either, thread)
    assert (found["ok"], [damage["record"] for damage in found["damage"]]) == (False, [str(head.seq)])
    assert restore(either, thread)["restored"]
    assert pay(either, thread, 3)["paid"] == [1, 2, 3]
    if either.mongo is not None:
        document = {"_id": either.mongo.cairn_records.find_one({"thread": head.key, "seq": head.seq})["_id"]}
        for seq in (1.5, [5]):
            either.mongo.cairn_records.update_one(document, {"$set": {"seq": seq}})
            refusal = either.http.post(f"/threads/{thread}/verify")
            assert refusal.status_code == 500
            assert str(document["_id"]) in refusal.text
        either.mongo.cairn_records.delete_one(document)
        assert verify(either, thread)["head_intact"]
        either.client.threads.delete(thread)
