"""The database's disk fills up. Requests that write are told so, and runs wait for space without repeating a step."""

import contextlib
import os
import subprocess
import time

import pytest

from harness import Server, eventually
from infrastructure import Mongo, Postgres, unprivileged
from replicas import Job, new_thread
from small_project import write_project

LEASE = 2

# It takes a Job, as the graph `steps` does. Each step stores more new bytes than the room that is left in a page.
GRAPH = """
import operator, os, time
from pathlib import Path
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    job: dict
    log: Annotated[list, operator.add]
    noise: str

def step(name):
    def node(state):
        folder = Path(state["job"]["folder"])
        with (folder / "journal").open("a") as journal:
            print(name, file=journal)
        while name == "second" and not (folder / "gate").exists():
            time.sleep(0.02)
        return {"log": [f"a:{name}"], "noise": os.urandom(100_000).hex()}
    return name, node

graph = StateGraph(State).add_sequence([step("first"), step("second"), step("third")]).add_edge(START, "first")
"""


@pytest.fixture
def project(tmp_path):
    write_project(tmp_path, graphs={"steps": "./agent.py:graph"})
    (tmp_path / "agent.py").write_text(GRAPH)
    return tmp_path


class SimulatedDisk(Postgres):
    """Triggers raise PostgreSQL's own error for each row that is written, which works on any machine."""

    @contextlib.contextmanager
    def full(self, server):
        server.sql("CREATE TABLE IF NOT EXISTS public.disk AS SELECT false AS is_full")
        server.sql(
            "CREATE OR REPLACE FUNCTION public.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "IF (SELECT is_full FROM public.disk) THEN RAISE disk_full; END IF; RETURN NEW; END $$"
        )
        for (table,) in server.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", server.schema):
            when = f"BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW"
            server.sql(f"CREATE OR REPLACE TRIGGER refuse {when} EXECUTE FUNCTION public.refuse()")
        server.sql("UPDATE public.disk SET is_full = true")
        yield
        server.sql("UPDATE public.disk SET is_full = false")


class SmallDisk(Postgres):
    """Its tables are on a tmpfs of 48 MB, in a mount namespace of its own. Its write-ahead log is not."""

    def __init__(self):
        mount = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
        prefix, options = unprivileged()
        try:
            subprocess.run([*prefix, *mount, "mount -t tmpfs none /tmp"], check=True, capture_output=True, **options)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("this machine lets no user mount a tmpfs")
        super().__init__()
        script = "mkdir -p small && mount -t tmpfs -o size=48m none small"
        script += ' && exec unshare --user --map-user=1 --map-group=1 "$@"'
        self.command = [*mount, script, "sh", *self.command]

    def __enter__(self):
        super().__enter__()
        self.sql(f"CREATE TABLESPACE small LOCATION '{self.folder}/small'")
        self.sql("CREATE DATABASE small TABLESPACE small")
        self.uri = self.uri.removesuffix("postgres") + "small"
        return self

    @contextlib.contextmanager
    def full(self, _):
        self.sql(f"COPY (SELECT) TO PROGRAM 'cat - /dev/zero > {self.folder}/small/filler; true'")
        yield
        self.sql(f"COPY (SELECT) TO PROGRAM 'cat > {self.folder}/small/filler'")


def assert_names_the_disk(response):
    assert (response.status_code, "disk is full" in response.text) == (503, True), response.text[:500]


def assert_waits_for_space(server, full_disk, folder, while_full):
    jobs = [Job(folder) for _ in range(2)]
    runs = [job.create(server, durability=mode) for job, mode in zip(jobs, ["sync", "async"], strict=True)]
    thread = new_thread(server)
    for job in jobs:
        job.reach_gate()
    with full_disk:
        for job in jobs:
            job.release()
        while_full()
        body = Job(folder, held=False).body(metadata={"text": os.urandom(100_000).hex()})
        assert_names_the_disk(server.http.post(f"/threads/{thread}/runs/wait", json=body))
        time.sleep(LEASE * 2)
        assert [server.http.get(run).json()["status"] for run in runs] == ["running"] * 2
    for job, run in zip(jobs, runs, strict=True):
        assert server.http.get(f"{run}/join").json()["log"] == job.log
        assert job.journal == ["first", "second", "third"]
    eventually(lambda: all(service["ok"] for service in services(server).values()), "every service to work again")


def services(server):
    return server.http.get("/ready").json()["services"]


@pytest.mark.parametrize("disk", [SimulatedDisk, pytest.param(SmallDisk, marks=pytest.mark.long)])
def test_runs_wait_for_space_in_postgresql(disk, project, tmp_path):
    env = {"CAIRN_LEASE_SECONDS": LEASE, "BG_JOB_MAX_RETRIES": 0}
    with disk() as postgres, Server(project, database=postgres.uri, env=env, backend="postgres") as server:
        thread = new_thread(server)
        server.client.runs.wait(thread, "steps", input=Job(tmp_path, held=False).input)
        with postgres.full(server):
            update = {"values": {"log": [os.urandom(100_000).hex()]}}
            assert_names_the_disk(server.http.post(f"/threads/{thread}/state", json=update, timeout=30))
        eventually(lambda: server.http.get("/ready").status_code == 200, "readiness to return")
        assert len(server.client.threads.get_state(thread)["values"]["log"]) == 3

        # An idle replica must find out by itself.
        with postgres.full(server):
            eventually(lambda: server.http.get("/ready").status_code == 503, "readiness to fail", timeout=20)
        eventually(lambda: server.http.get("/ready").status_code == 200, "readiness to return")

        def while_full():
            eventually(lambda: not services(server)["postgres"]["ok"], "readiness to fail", timeout=20)
            assert_names_the_disk(server.http.get("/ready"))
            text = os.urandom(100_000).hex()
            assert_names_the_disk(server.http.post("/threads", json={"metadata": {"text": text}}))
            item = {"namespace": ["notes"], "key": "key", "value": {"text": text}}
            assert_names_the_disk(server.http.put("/store/items", json=item))
            assert len(server.client.threads.search()) == 4

        assert_waits_for_space(server, postgres.full(server), tmp_path, while_full)


@pytest.mark.long
def test_runs_wait_for_space_in_mongodb(project, tmp_path):
    """A fail point gives MongoDB's error for a disk that is nearly full."""
    mongo = Mongo()
    mongo.command += ["--setParameter", "enableTestCommands=1"]
    env = {"CAIRN_LEASE_SECONDS": LEASE, "BG_JOB_MAX_RETRIES": 0}
    with mongo, Server(project, backend="mongo", mongo=mongo.uri, env=env) as server:

        @contextlib.contextmanager
        def full():
            admin = server.mongo.client.admin
            data = {"failCommands": ["insert", "update", "findAndModify"], "errorCode": 14031}
            admin.command("configureFailPoint", "failCommand", mode="alwaysOn", data=data)
            yield
            admin.command("configureFailPoint", "failCommand", mode="off")

        def while_full():
            eventually(lambda: not services(server)["mongodb"]["ok"], "readiness to show it", timeout=20)

        assert_waits_for_space(server, full(), tmp_path, while_full)
