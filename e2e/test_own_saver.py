"""checkpointer.path, with LangGraph's in-memory and SQLite savers."""

import contextlib
import itertools
import json
import shutil
import sqlite3
import uuid

import pytest

from harness import PROJECTS, PYTHON, ROOT, Server, eventually
from portable_support import NEW_KEY, cairn
from probed import DONE, Probed, say
from small_project import write_project
from test_recovery import CONVERSATIONS, Talk


@contextlib.contextmanager
def serving(folder, saver):
    """The project `runs`, with one of the savers."""
    for project in ("runs", "own_saver"):
        shutil.copytree(PROJECTS / project, folder, dirs_exist_ok=True)
    config = json.loads((folder / "langgraph.json").read_text())
    (folder / "langgraph.json").write_text(json.dumps(config | {"checkpointer": {"path": f"./savers.py:{saver}"}}))
    with Probed(folder, backend="postgres", CAIRN_WORKERS=2) as server:
        server.folder = folder
        yield server


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sqlite"), "sqlite") as server:
        yield server


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("memory"), "memory") as server:
        yield server


@pytest.fixture(params=["sqlite", "memory"])
def server(request):
    return request.getfixturevalue(request.param)


def in_sqlite(server):
    """The threads that the saver has."""
    with contextlib.closing(sqlite3.connect(server.folder / "saver.sqlite")) as connection:
        return {thread for (thread,) in connection.execute("SELECT thread_id FROM checkpoints")}


def history(thread):
    return [state["values"].get("log") for state in thread.server.client.threads.get_history(thread.id, limit=100)]


def prune(thread, **policy):
    body = {"thread_ids": [thread.id], "strategy": "keep_latest", **policy}
    return thread.server.http.post("/threads/prune", json=body)


def copy_of(thread):
    return type(thread)(thread.server, thread.server.http.post(f"{thread.path}/copy").json()["thread_id"])


def test_runs_updates_and_forks(server):
    thread = server.thread()
    assert thread.wait(input=say("A"))["log"] == ["A", *DONE]
    after_a = thread.state()["checkpoint"]["checkpoint_id"]
    assert thread.wait(input=say("B"))["log"] == ["A", *DONE, "B", *DONE]
    after_b = thread.state()["checkpoint"]["checkpoint_id"]
    assert thread.wait(input=say("C"), checkpoint_id=after_a)["log"] == ["A", *DONE, "C", *DONE]
    old_branch = server.client.threads.get_state(thread.id, checkpoint_id=after_b)
    assert old_branch["values"]["log"] == ["A", *DONE, "B", *DONE]
    server.client.threads.update_state(thread.id, {"log": ["edit"]})
    assert (
        server.client.threads.get(thread.id)["values"]["log"] == history(thread)[0] == ["A", *DONE, "C", *DONE, "edit"]
    )
    assert server.http.post(f"{thread.path}/state", json={"values": {}, "as_node": "nobody"}).status_code == 422
    assert len(history(thread)) == 13
    assert server.sql("SELECT count(*) FROM checkpoint_records WHERE kind < 3") == [(0,)]


@pytest.mark.parametrize("graph", ["job", "delta_job"])
def test_copy_prune_and_rollback_fall_back_on_the_required_methods(server, graph):
    thread = server.thread()
    for word in "AB":
        log = thread.wait(graph, input=say(word))["log"]
    before = history(thread)
    run = thread.hold(graph=graph)
    copy = copy_of(thread)
    thread.cancel(run, action="rollback", wait=True)
    assert history(thread) == history(copy) == before

    assert prune(thread).status_code == 200
    # A DeltaChannel is rebuilt from its ancestors, so they stay.
    assert history(thread) == (before if graph == "delta_job" else before[:1])
    assert thread.wait(graph, input=say("C"))["log"] == [*log, "C", *DONE]
    server.client.threads.delete(thread.id)
    assert copy.wait(graph, input=say("D"))["log"] == [*log, "D", *DONE]


def test_an_answer_goes_with_the_run_that_gave_it(server):
    thread = server.thread()
    thread.wait("twice_nested", input={"topic": "one"})
    thread.join(run := thread.start("twice_nested", command={"resume": "yes"}))
    server.client.runs.delete(thread.id, run)
    assert prune(thread).status_code == 200
    thread.wait("twice_nested", command={"resume": "no"})
    assert "ask:no:no" in thread.wait("twice_nested", command={"resume": "no"})["log"]


def test_what_needs_records_is_refused_by_name(memory):
    thread = memory.thread()
    thread.wait(input=say("A"))
    assert memory.http.get("/info").json()["checkpointer"] == {
        "backend": "custom",
        "copy_thread": "fallback",
        "prune": "fallback",
        "delete_for_runs": "fallback",
        "deltas": False,
        "hashes": False,
        "fencing": "best_effort",
    }
    for method, path in [("GET", "storage"), ("POST", "verify"), ("POST", "restore"), ("GET", "export")]:
        response = memory.http.request(method, f"{thread.path}/{path}", json={} if method == "POST" else None)
        assert (response.status_code, "checkpointer.path" in response.text) == (501, True), path
    assert memory.http.post(f"{thread.path}/verify", json={"load": True}).json()["ok"]


def test_a_failure_at_any_point_of_a_prune_loses_nothing(sqlite):
    countdown = sqlite.folder / "countdown"
    for changes in itertools.count():
        thread = sqlite.thread()
        thread.wait(input=say("A"))
        before = history(thread)
        countdown.write_text(str(changes))
        response = prune(thread, keep_last=2)
        if countdown.exists():
            countdown.unlink()
            break
        assert (response.status_code, "the disk is gone" in response.text) == (503, True)
        assert history(thread) in (before, before[:2])
        assert thread.wait(input=say("B"))["log"] == ["A", *DONE, "B", *DONE]
    assert changes > 6
    assert history(thread) == before[:2]
    assert in_sqlite(sqlite) <= {thread for (thread,) in sqlite.sql("SELECT thread_id::text FROM threads")}


def test_a_thread_made_again_meets_nothing_of_the_deleted_one(sqlite):
    thread = sqlite.thread()
    thread.wait(input=say("old"))
    (obstacle := sqlite.folder / f"{thread.id}.undeletable").touch()
    sqlite.client.threads.delete(thread.id)
    sqlite.client.threads.create(thread_id=thread.id, graph_id="job")
    assert thread.id in in_sqlite(sqlite)
    assert history(thread) == []
    obstacle.unlink()
    thread.wait(input=say("new"))
    sqlite.sql("UPDATE deletions SET due_at = now()")
    eventually(lambda: not sqlite.sql("SELECT 1 FROM deletions"), "the deletion to finish")
    assert thread.log() == ["new", *DONE]


def test_a_thread_that_the_saver_has_already_goes_on(sqlite):
    source, adopted = sqlite.thread(), str(uuid.uuid4())
    source.wait(input=say("A"))
    with contextlib.closing(sqlite3.connect(sqlite.folder / "saver.sqlite")) as connection, connection:
        connection.execute("UPDATE checkpoints SET thread_id = ? WHERE thread_id = ?", (adopted, source.id))
    sqlite.client.threads.create(thread_id=adopted, graph_id="job")
    thread = type(source)(sqlite, adopted)
    assert thread.log() == history(thread)[0] == ["A", *DONE]
    assert thread.wait(input=say("B"))["log"] == ["A", *DONE, "B", *DONE]


def converse(server, case, failing_after=None):
    """Returns each request's outcome, and whether the saver failed in any."""
    talk, outcomes, failed = Talk(case, server.thread()), [], False
    countdown = server.folder / f"{talk.thread.id}.countdown"
    for number in range(len(CONVERSATIONS[case[0]][1])):
        if failing_after is not None:
            countdown.write_text(str(failing_after))
        outcomes.append(talk.outcome(talk.start(number)))
        failed |= not countdown.exists()
    return outcomes, failed


CASES = list(itertools.product(CONVERSATIONS, ("root", "nested"), ("async", "exit")))
SAMPLE = [("two updates in one step", "root", "async"), ("two questions in a node", "nested", "async")]


@pytest.mark.parametrize(
    "case", [case if case in SAMPLE else pytest.param(case, marks=pytest.mark.long) for case in CASES], ids="-".join
)
def test_a_run_recovers_from_a_failure_of_any_write(sqlite, case):
    expected, _ = converse(sqlite, case)
    assert not any(outcome["error"] for outcome in expected)
    for writes in itertools.count():
        outcomes, failed = converse(sqlite, case, writes)
        assert outcomes == expected, f"after {writes} writes"
        if not failed:
            break
    assert writes > 0


@pytest.mark.long
def test_a_savers_own_optional_methods_are_used(tmp_path):
    with serving(tmp_path, "capable") as server:
        info = server.http.get("/info").json()["checkpointer"]
        assert [info[name] for name in ("copy_thread", "prune", "delete_for_runs")] == ["native"] * 3
        thread = server.thread()
        thread.join(first := thread.start(input=say("A")))
        before = history(thread)
        thread.cancel(thread.hold(), action="rollback", wait=True)
        copy = copy_of(thread)
        prune(thread)
        assert history(thread) == before[:1]
        # The saver's own method would take the run from the copy too.
        server.client.runs.delete(thread.id, first)
        assert (history(thread), history(copy)) == ([], before)
        assert (tmp_path / "calls").read_text().split() == ["delete_for_runs", "copy_thread", "prune"]

        server.kill()
        server.start()
        assert copy.wait(input=say("B"))["log"] == ["A", *DONE, "B", *DONE]
        server.kill()
        shutil.copy(PROJECTS / "runs" / "langgraph.json", tmp_path)
        with pytest.raises(AssertionError, match="checkpoints are in the project's own checkpointer"):
            server.start()


def test_a_saver_without_the_required_methods_stops_the_start(tmp_path):
    shutil.copy(PROJECTS / "own_saver" / "savers.py", tmp_path)
    write_project(tmp_path, checkpointer={"path": "./savers.py:incomplete"})
    refusal = r"(?s)checkpointer\.path .* lacks aput, aput_writes, aget_tuple, alist, adelete_thread"
    with pytest.raises(AssertionError, match=refusal), Server(tmp_path, backend="postgres"):
        pass


@pytest.mark.long
def test_what_is_refused_leaves_the_deployment_as_it_was(memory, tmp_path):
    thread = memory.thread()
    for method, path in [("PUT", f"{thread.path}/checkpoints/one"), ("POST", "/threads/import")]:
        response = memory.http.request(method, path, json={"values": {}})
        assert (response.status_code, "checkpointer.path" in response.text) == (501, True), path
    replica = ["--port", "0", "--python", PYTHON, "--data-dir", tmp_path]
    sample = ROOT / "maintenance" / "archive" / "testdata" / "format1.cairn"
    for command in (["serve", *replica], ["doctor", *replica], ["reencrypt"], ["export"], ["import", sample]):
        refused = cairn(memory, *command, LANGGRAPH_AES_KEY=NEW_KEY)
        assert (refused.returncode, "checkpointer.path" in refused.said) == (1, True), refused.said
        # A key on record would stop the replicas that lack it, and none can have it.
        assert not memory.sql("SELECT key_id FROM encryption_keys"), command
    assert thread.wait(input=say("A"))["log"][0] == "A"


def test_a_node_that_fails_again_keeps_the_commands_update(memory):
    """The saver holds the same error as before, so nothing in it shows that the node ran."""
    thread = memory.thread()
    assert "__error__" in thread.wait("job", input={"topic": "raise"})
    assert "__error__" in thread.wait("job", command={"update": {"log": ["edit"]}})
    assert "edit" in thread.log()
