"""MongoDB as the checkpoints' backend. `make test-mongo` runs every other test on it too."""

import base64
import contextlib
import os
import time

import pymongo
import pytest

from harness import Server, eventually
from infrastructure import Mongo
from mongo_support import count_in_postgres
from replicas import Job, frozen, new_thread
from small_project import write_project

APPROVAL = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

class State(TypedDict):
    file: str
    answer: str

def ask(state):
    return {"answer": f"{interrupt('send it?')} {len(state['file'])}"}

graph = StateGraph(State).add_node(ask).add_edge(START, "ask")
"""


@pytest.fixture(scope="module")
def mongo():
    with Mongo() as started:
        yield started


@pytest.fixture(scope="module")
def server(mongo):
    with Server("replicas", backend="mongo", mongo=mongo.uri, env={"BG_JOB_MAX_RETRIES": 0}) as started:
        yield started


def long_job(tmp_path, **options):
    """Its state is too long to be kept in the thread's row."""
    return Job(tmp_path, name=os.urandom(1000).hex(), **options)


def finished_thread(server, tmp_path):
    thread, job = new_thread(server), long_job(tmp_path, held=False)
    assert server.client.runs.wait(thread, "steps", input=job.input)["log"] == job.log
    return thread, job.log


def test_checkpoints_go_to_mongodb_alone(server, tmp_path):
    finished_thread(server, tmp_path)
    assert server.mongo.cairn_records.count_documents({"kind": 1}) >= 5
    assert count_in_postgres(server) == 0
    assert server.http.get("/info").json()["checkpointer"] == {
        "backend": "mongo",
        "copy_thread": "native",
        "prune": "native",
        "delete_for_runs": "native",
        "deltas": True,
        "hashes": True,
        "fencing": "strict",
    }


@pytest.mark.long
def test_a_state_of_20_megabytes_pauses_and_resumes(serve, tmp_path):
    write_project(tmp_path, checkpointer={"backend": "mongo"})
    (tmp_path / "agent.py").write_text(APPROVAL)
    server = serve(tmp_path, backend="mongo", env={"LS_DEFAULT_CHECKPOINTER_BACKEND": None})
    thread, file = new_thread(server), base64.b64encode(os.urandom(17 << 20)).decode()
    assert server.client.runs.wait(thread, "agent", input={"file": file})["__interrupt__"][0]["value"] == "send it?"
    assert server.mongo.cairn_records.find_one({"length": {"$gt": 16 << 20}}, {"_id": 1})
    result = server.client.runs.wait(thread, "agent", command={"resume": "yes"})
    assert result == {"file": file, "answer": f"yes {len(file)}"}


@contextlib.contextmanager
def killed(mongo):
    mongo.kill()
    try:
        yield
    finally:
        mongo.start()


@pytest.mark.parametrize("outage", [killed, pytest.param(frozen, marks=pytest.mark.long)])
def test_an_outage_refuses_what_needs_mongodb_and_loses_nothing(mongo, server, tmp_path, outage):
    http = server.http
    (thread, log), (doomed, _) = finished_thread(server, tmp_path), finished_thread(server, tmp_path)
    [(doomed_key,)] = server.sql("SELECT storage_key FROM threads WHERE thread_id = %s", doomed)
    running, queued = long_job(tmp_path), long_job(tmp_path, held=False)
    runs = [running.create(server, durability="sync")]
    running.reach_gate()
    with outage(mongo):
        running.release()
        # The first request finds out, and from then on none waits.
        assert http.get(f"/threads/{thread}/state").status_code == 503
        eventually(lambda: "MongoDB cannot be reached" in server.log.rpartition("answers again")[2], "the log to tell")
        began = time.monotonic()
        for method, path, body in [
            ("GET", "", None),
            ("PATCH", "", {"metadata": {"owner": "bob"}, "ttl": {"ttl": 5}}),
            ("PATCH", "/state", {"metadata": {"owner": "bob"}}),
            ("GET", "/state", None),
            ("POST", "/state", {"values": {"log": ["edit"]}}),
            ("POST", "/history", {}),
            ("POST", "/copy", {}),
            ("GET", "/storage", None),
            ("POST", "/runs/wait", queued.body()),
            ("POST", "/runs/stream", queued.body()),
        ]:
            response = http.request(method, f"/threads/{thread}{path}", json=body)
            assert (response.status_code, "MongoDB" in response.text) == (503, True), path
        print(f"ten refusals took {time.monotonic() - began:.2f} s")
        unchanged = "SELECT metadata->>'owner', ttl FROM threads WHERE thread_id = %s"
        assert server.sql(unchanged, thread) == [(None, None)]
        minimal = http.patch(f"/threads/{thread}", json={"metadata": {"a": 1}}, headers={"Prefer": "return=minimal"})
        assert minimal.status_code == 204

        assert http.get("/ok").status_code == 200
        readiness = http.get("/ready").json()
        assert (readiness["ok"], readiness["services"]["mongodb"]["ok"]) == (True, False)
        assert server.client.assistants.search()
        server.client.store.put_item(["outage"], "key", {"kept": True})
        assert server.client.store.get_item(["outage"], "key")["value"] == {"kept": True}
        assert server.client.threads.search(select=["thread_id", "status"])
        server.client.threads.delete(doomed)
        runs.append(queued.create(server))
        cancelled = queued.create(server)
        assert http.post(f"{cancelled}/cancel?wait=1").is_success
        assert [http.get(run).json()["status"] for run in [*runs, cancelled]] == ["running", "pending", "interrupted"]

    for job, run in zip([running, queued], runs, strict=True):
        assert http.get(f"{run}/join").json()["log"] == job.log
        assert job.journal == ["first", "second", "third"]
    assert server.client.threads.get_state(thread)["values"]["log"] == log
    eventually(lambda: not server.mongo.cairn_records.find_one({"thread": doomed_key}), "the deletion to finish")


@pytest.mark.long
def test_a_replica_set_loses_no_step_with_its_primary(tmp_path):
    with contextlib.ExitStack() as stack:
        members = {member.port: member for member in (stack.enter_context(Mongo("set")) for _ in range(3))}
        hosts = [f"127.0.0.1:{port}" for port in members]
        config = {"_id": "set", "members": [{"_id": n, "host": host} for n, host in enumerate(hosts)]}
        with pymongo.MongoClient(hosts[0], directConnection=True) as first:
            first.admin.command("replSetInitiate", config | {"settings": {"electionTimeoutMillis": 2000}})
        uri = f"mongodb://{','.join(hosts)}/?replicaSet=set"
        server = stack.enter_context(Server("replicas", backend="mongo", mongo=uri, env={"BG_JOB_MAX_RETRIES": 0}))

        def outcome(run):
            return server.http.get(run).json()

        def whole():
            states = [member["stateStr"] for member in server.mongo.client.admin.command("replSetGetStatus")["members"]]
            return sorted(states) == ["PRIMARY", "SECONDARY", "SECONDARY"]

        for _ in range(3):
            eventually(whole, "every member to be in step")
            jobs = [long_job(tmp_path) for _ in range(8)]
            runs = [job.create(server, durability=("sync", "async")[n % 2]) for n, job in enumerate(jobs)]
            primary = members[int(server.mongo.command("hello")["primary"].rpartition(":")[2])]
            for job in jobs:
                job.reach_gate()
            for job in jobs:
                job.release()
            with killed(primary):
                for run in runs:
                    eventually(lambda run=run: outcome(run)["status"] not in ("pending", "running"), "the run to end")
                    assert outcome(run)["status"] == "success", outcome(run)
                for job, run in zip(jobs, runs, strict=True):
                    history = f"{run.partition('/runs')[0]}/history"
                    eventually(lambda history=history: server.http.post(history, json={}).is_success, "a primary")
                    states = server.http.post(history, json={"limit": 9}).json()
                    assert (len(states), states[0]["values"]["log"]) == (5, job.log)
                    assert job.journal == ["first", "second", "third"]
