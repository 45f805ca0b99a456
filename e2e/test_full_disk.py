"""The database's disk fills up. Requests that write are told so, and runs wait for space without repeating a step."""

import contextlib
import os
import subprocess
import time

import pytest

from harness import Server, eventually
from infrastructure import Mongo, Postgres, unprivileged
from replicas import Job, new_thread

LEASE = 2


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


def large_job(folder, **options):
    """Each of its steps stores more than the room that is left in a page."""
    return Job(folder, name=os.urandom(20_000).hex(), **options)


def assert_names_the_disk(response):
    assert (response.status_code, "disk is full" in response.text) == (503, True), response.text[:500]


def assert_waits_for_space(server, full_disk, folder, while_full):
    jobs = [large_job(folder) for _ in range(2)]
    runs = [job.create(server, durability=mode) for job, mode in zip(jobs, ["sync", "async"], strict=True)]
    thread = new_thread(server)
    for job in jobs:
        job.reach_gate()
    with full_disk:
        for job in jobs:
            job.release()
        while_full()
        body = large_job(folder, held=False).body()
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
def test_runs_wait_for_space_in_postgresql(disk, tmp_path):
    env = {"CAIRN_LEASE_SECONDS": LEASE, "BG_JOB_MAX_RETRIES": 0}
    with disk() as postgres, Server("replicas", database=postgres.uri, env=env, backend="postgres") as server:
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
            assert len(server.client.threads.search()) == 3

        assert_waits_for_space(server, postgres.full(server), tmp_path, while_full)


@pytest.mark.long
def test_runs_wait_for_space_in_mongodb(tmp_path):
    """A fail point gives MongoDB's error for a disk that is nearly full."""
    mongo = Mongo()
    mongo.command += ["--setParameter", "enableTestCommands=1"]
    env = {"CAIRN_LEASE_SECONDS": LEASE, "BG_JOB_MAX_RETRIES": 0}
    with mongo, Server("replicas", backend="mongo", mongo=mongo.uri, env=env) as server:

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
