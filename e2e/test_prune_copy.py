"""Prunes and copies, through the API and the command."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import Server, eventually
from retention_support import (
    HOUR,
    cairn_prune,
    exists,
    held_run,
    history,
    renamed,
    stalled,
    storage,
    tables_with,
    thread_after,
    ttl_of,
)


@pytest.fixture(scope="module")
def server():
    with Server("retention") as server:
        yield server


def prune(server, thread, keep_last=1):
    return server.client.threads.prune([thread], strategy="keep_latest", params={"keep_last": keep_last})


def copy(server, thread, latest_only=False):
    return server.client.threads.copy(thread, params={"latest_only": latest_only})["thread_id"]


def records(server, thread):
    query = """
        SELECT count(*), sum(length(data)) FROM checkpoint_records JOIN threads USING (storage_key)
        WHERE thread_id = %s"""
    return server.sql(query, thread)[0]


def test_a_prune_frees_rows_and_erases_old_inputs(server):
    secret = uuid.uuid4().hex
    sayings = [secret + "\0", *(random.Random(n).randbytes(2000).hex() for n in range(21)), "last"]
    thread = thread_after(server, *sayings, graph="echo")
    before, row = storage(server, thread), server.client.threads.get(thread)
    assert before["checkpoints"]["count"] == 3 * len(sayings)
    assert before["total_bytes"] == records(server, thread)[1] > 40_000
    assert "runs" in tables_with(server, [secret])

    assert server.client.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}
    rows, size = records(server, thread)
    assert rows <= 3
    assert storage(server, thread)["total_bytes"] == size < 2000
    assert server.client.threads.get(thread) == row
    assert tables_with(server, [secret, secret.encode().hex()]) == set()
    runs = server.client.runs.list(thread, limit=100)
    assert [run["kwargs"]["input"] for run in runs] == [{"say": "last"}] + [None] * (len(sayings) - 1)
    assert server.client.runs.join(thread, runs[0]["run_id"]) == row["values"]


def test_a_delta_channel_holds_back_only_the_steps_since_its_snapshot(server):
    short, long = thread_after(server, *"ab"), thread_after(server, *"abcdefghijkl")
    whole = records(server, short)[0]
    prune(server, long)
    assert storage(server, long)["checkpoints"]["count"] == 1
    assert records(server, long)[0] < 2 * whole
    assert history(server, long)[0]["values"]["trail"][::2] == list("abcdefghijkl")


@pytest.mark.parametrize("strategy", ["delete", "keep_latest"])
def test_a_prune_counts_what_it_handled_and_spares_busy_threads(server, tmp_path, strategy):
    idle, empty, busy, other = (thread_after(server, *sayings, graph="echo") for sayings in ("a", "", "", "a"))
    with held_run(server, busy, tmp_path) as run:
        outcome = server.client.threads.prune([idle, idle, empty, busy, str(uuid.uuid4())], strategy=strategy)
    assert outcome == {"pruned_count": 2, "busy_thread_ids": [busy]}
    assert server.client.runs.join(busy, run["run_id"])["trail"] == ["held", "about held"]
    assert exists(server, idle) == (strategy == "keep_latest")
    assert server.client.threads.prune([], strategy=strategy) == {"pruned_count": 0}
    assert len(history(server, other)) == 3


@pytest.mark.parametrize("latest_only", [False, True])
def test_a_paused_copy_outlives_its_original_and_resumes(server, latest_only):
    threads, runs = server.client.threads, server.client.runs
    original = thread_after(server, "a", metadata={"owner": "ada"}, ttl=HOUR)
    runs.wait(original, "journal", input={"say": "b", "ask": True})
    runs.wait(original, "journal", command={"resume": "yes"})
    row, states = threads.get(original), history(server, original)

    made = threads.copy(original, params={"latest_only": latest_only})
    twin = made["thread_id"]
    assert made["status"] == "interrupted"
    assert all(made[field] == row[field] for field in ("metadata", "values", "interrupts"))
    assert threads.get(original) == row
    assert threads.get_state(twin) == renamed(threads.get_state(original), original, twin)
    assert ttl_of(server, twin)["expires_at"] > ttl_of(server, original)["expires_at"]
    assert runs.list(twin) == []
    assert twin in [found["thread_id"] for found in threads.search(values={"say": "b"})]

    threads.delete(original)
    assert history(server, twin) == renamed(states[:1] if latest_only else states, original, twin)
    assert runs.wait(twin, "journal", command={"resume": "no"})["trail"] == ["a", "about a", "b", "about b / yes / no"]


@pytest.mark.parametrize("latest_only", [False, True])
def test_a_copy_leaves_out_a_run_in_progress(server, tmp_path, latest_only):
    original = thread_after(server, "a")
    states = history(server, original)
    with held_run(server, original, tmp_path) as run:
        twin = copy(server, original, latest_only)
    assert server.client.threads.get(twin)["status"] == "idle"
    assert history(server, twin) == renamed(states[:1] if latest_only else states, original, twin)
    assert server.client.runs.join(original, run["run_id"])["trail"][::2] == ["a", "held"]
    assert server.client.runs.wait(twin, "journal", input={"say": "b"})["trail"][::2] == ["a", "b"]


def test_copies_are_whole_while_the_original_runs_and_is_pruned(server):
    original = thread_after(server, "0")

    def churn():
        for turn in range(1, 12):
            server.client.runs.wait(original, "journal", input={"say": str(turn)})
            assert prune(server, original) == {"pruned_count": 1}

    with ThreadPoolExecutor() as pool:
        churning, copies = pool.submit(churn), []
        while not churning.done() and len(copies) < 60:
            copies.append(copy(server, original, latest_only=len(copies) % 2 == 1))
        churning.result()
    trail = server.client.threads.get(original)["values"]["trail"]
    for twin in copies:
        [head] = server.client.threads.get_history(twin, limit=1)
        assert head == server.client.threads.get_state(twin)
        assert head["next"] == []
        assert head["values"]["trail"] == trail[: 2 * int(head["values"]["say"]) + 2]


def test_a_copy_cut_short_by_a_crash_is_absent_and_cleaned_up(server):
    original = thread_after(server, "a")
    threads = server.client.threads.count()
    eventually(lambda: not server.sql("SELECT 1 FROM deletions"), "earlier deletions to finish")
    orphans = "SELECT 1 FROM checkpoint_records WHERE storage_key NOT IN (SELECT storage_key FROM threads)"
    with ThreadPoolExecutor() as pool, stalled(server, "threads"):
        copying = pool.submit(server.http.post, f"/threads/{original}/copy")
        eventually(lambda: server.sql(orphans), "the records to be copied")
        server.kill()
        assert isinstance(copying.exception(), httpx.TransportError)
    server.start()
    assert server.client.threads.count() == threads
    server.sql("UPDATE deletions SET due_at = now()")
    eventually(lambda: not server.sql(orphans), "the records to be deleted")


def outline(state):
    """What two threads that were treated alike agree on."""
    return state["values"], state["next"], [pause["value"] for pause in state["interrupts"]]


def readings(server, thread):
    """Every root checkpoint, with its subgraphs' states."""
    return [
        server.client.threads.get_state(thread, state["checkpoint"], subgraphs=True) if state["tasks"] else state
        for state in history(server, thread)
    ]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.long) for n in range(2, 60))])
def test_prunes_and_copies_never_change_what_a_checkpoint_reads_as(server, seed):
    """One thread is pruned and replaced by its copies, while a control gets the same runs and forks."""
    rng, client = random.Random(seed), server.client
    subject, control = thread_after(server, "start"), thread_after(server, "start")
    moves = ["run", "ask", "ask", "resume", "fork", "replay", "prune", "prune", "copy", "latest"] * 2
    rng.shuffle(moves)
    for step, move in enumerate([*moves, "resume", "resume", "run"]):
        print(step, move)
        if move in ("prune", "copy", "latest"):
            before, head, old = readings(server, subject), client.threads.get_state(subject, subgraphs=True), subject
            keep = {"prune": rng.choice([1, 2, 3, 6]), "copy": len(before), "latest": 1}[move]
            if move == "prune":
                assert prune(server, subject, keep) == {"pruned_count": 1}
            else:
                subject = copy(server, old, move == "latest")
                client.threads.delete(old)
            assert readings(server, subject) == renamed(before[:keep], old, subject)
            assert client.threads.get_state(subject, subgraphs=True) == renamed(head, old, subject)
            continue
        back = rng.randrange(len(history(server, subject)))
        run = {"durability": rng.choice(["sync", "async", "exit"])}
        new_input = {"say": f"s{step}", "ask": move == "ask", "laps": rng.randrange(4)}
        for thread in (subject, control):
            if move in ("fork", "replay"):
                at = client.threads.get_history(thread, limit=back + 1)[back]["checkpoint"]
                if move == "fork":
                    client.threads.update_state(thread, new_input | {"trail": ["fork"]}, as_node="note", checkpoint=at)
                else:
                    client.runs.wait(thread, "journal", checkpoint=at, **run)
            elif client.threads.get_state(thread)["interrupts"] and move != "ask":
                client.runs.wait(thread, "journal", command={"resume": f"r{step}"}, **run)
            else:
                client.runs.wait(thread, "journal", input=new_input, **run)
        assert outline(client.threads.get_state(subject)) == outline(client.threads.get_state(control))
    survivors = [state["values"] for state in history(server, subject)]
    assert survivors == [state["values"] for state in history(server, control)[: len(survivors)]]


def test_the_command_selects_by_age_inactivity_and_metadata(server, tmp_path):
    group = {"group": uuid.uuid4().hex}
    stale, active, young = (thread_after(server, "a", graph="echo", metadata=group) for _ in range(3))
    busy, outsider = thread_after(server, metadata=group), thread_after(server, "a", graph="echo")
    in_group = ["--metadata", f'{{"group": "{group["group"]}"}}']

    def lengths():
        return [len(history(server, thread)) for thread in (stale, active, young, outsider)]

    with held_run(server, busy, tmp_path):
        long_ago = "now() - interval '40 days' WHERE thread_id = ANY(%s::uuid[])"
        server.sql(f"UPDATE threads SET created_at = {long_ago}", [stale, active, busy, outsider])
        server.sql(f"UPDATE threads SET updated_at = {long_ago}", [stale, busy, outsider])

        dry = cairn_prune(server, "--strategy=delete", "--older-than=30d", *in_group, "--dry-run")
        assert dry.stdout.split() == [stale, active]
        assert "Threads that would be deleted: 2. In use and left alone: 1." in dry.stderr
        assert lengths() == [3, 3, 3, 3]

        done = cairn_prune(server, "--strategy=keep_latest", "--keep-last=2", "--older-than=720h", *in_group)
        assert done.returncode == 0, done.stderr
        assert "3 of 3 threads" in done.stderr
        assert lengths() == [2, 2, 3, 3]

        done = cairn_prune(server, "--strategy=delete", "--inactive-for=30d", *in_group)
        assert "Threads deleted: 1. In use and left alone: 1." in done.stderr
    assert [thread for thread in (stale, active, young, busy, outsider) if not exists(server, thread)] == [stale]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--all"], "--strategy"),
        (["--strategy=delete"], "--all"),
        (["--strategy=delete", "--all", "--older-than=1d"], "--all"),
        (["--strategy=delete", "--older-than=30"], "such as 90d"),
        (["--strategy=delete", "--older-than=-1d"], "such as 90d"),
        (["--strategy=delete", "--metadata={}"], "--metadata"),
        (["--strategy=delete", "--metadata=", "--older-than=1s"], "--metadata"),
        (["--strategy=delete", "--all", "--keep-last=2"], "--keep-last"),
    ],
)
def test_the_command_refuses_what_is_unclear(server, args, complaint):
    refused = cairn_prune(server, *args)
    assert refused.returncode != 0
    assert complaint in refused.stderr


def test_the_command_reaches_a_private_database_with_or_without_its_server(serve, tmp_path):
    data = ["--data-dir", tmp_path / "data"]
    server = serve("retention", private=True, args=data)
    thread = thread_after(server, "a", graph="echo")
    assert "Threads matched: 1." in cairn_prune(server, *data, "--strategy=keep_latest", "--all").stderr
    assert len(history(server, thread)) == 1
    assert server.stop() == 0
    assert "Threads deleted: 1." in cairn_prune(server, *data, "--strategy=delete", "--all").stderr
    assert "no database" in cairn_prune(server, "--data-dir", tmp_path / "typo", "--strategy=delete", "--all").stderr


def test_a_strategy_in_the_query_is_honoured(server):
    thread = thread_after(server, "a", graph="echo")
    assert server.client.threads.prune([thread], params={"strategy": "keep_latest"}) == {"pruned_count": 1}
    assert len(history(server, thread)) == 1
