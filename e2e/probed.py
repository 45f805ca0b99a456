"""A server on the `runs` project, whose graphs leave a trace and wait at gates."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Server, eventually

# What the graph `job` adds to the log.
DONE = ["first", "work"]


class Probed(Server):
    def __init__(self, project="runs", *, backend=None, language="python", **env):
        self._probes = tempfile.TemporaryDirectory(prefix="cairn-probes-")
        self.probes = Path(self._probes.name)
        super().__init__(project, backend=backend, language=language, env={"PROBE_DIR": self.probes, **env})

    def close(self):
        super().close()
        self._probes.cleanup()

    def thread(self):
        return Thread(self, self.client.threads.create()["thread_id"])

    def holding(self, topic="hold", graph="job", **options):
        """Returns a new thread and its run, once that is in its node `work`."""
        thread = self.thread()
        return thread, thread.hold(topic, graph, **options)


class Thread:
    def __init__(self, server, thread_id):
        self.server = server
        self.id = thread_id
        self.path = f"/threads/{thread_id}"

    def start(self, graph="job", **request):
        response = self.server.http.post(f"{self.path}/runs", json={"assistant_id": graph, **request})
        assert response.status_code == 200, response.text
        return response.json()["run_id"]

    def hold(self, topic="hold", graph="job", **options):
        run = self.start(graph, input={"topic": topic, "log": ["held"]}, **options)
        self.reach("work", run=run)
        return run

    def join(self, run):
        return self.server.client.runs.join(self.id, run)

    def wait(self, graph="job", **request):
        return self.join(self.start(graph, **request))

    def cancel(self, run, **options):
        self.server.client.runs.cancel(self.id, run, **options)

    def status(self, run=None):
        return self.server.http.get(f"{self.path}/runs/{run}" if run else self.path).json().get("status")

    def runs(self):
        return [run["run_id"] for run in self.server.client.runs.list(self.id, limit=100)]

    def state(self):
        return self.server.client.threads.get_state(self.id)

    def log(self):
        return self.state()["values"].get("log", [])

    def open(self):
        (self.server.probes / f"{self.id}.open").touch()

    def trace(self, **having):
        path = self.server.probes / f"{self.id}.trace"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if having.items() <= entry.items()]

    def events(self, **having):
        return [entry["event"] for entry in self.trace(**having)]

    def reach(self, event, **having):
        return eventually(lambda: self.trace(event=event, **having), f"a run to reach {event}")[-1]

    def records(self, run):
        """The sequence numbers of the checkpoints and task writes that the run has committed."""
        rows = self.server.sql("SELECT seq FROM checkpoint_records WHERE run_id = %s AND kind < 3 ORDER BY seq", run)
        return [seq for (seq,) in rows]

    def leaves_nothing(self):
        orphans = "SELECT 1 FROM checkpoint_records WHERE storage_key NOT IN (SELECT storage_key FROM threads)"
        eventually(lambda: self.server.http.get(self.path).status_code == 404, "the thread to go")
        eventually(lambda: not self.server.sql(orphans), "its checkpoints to go")
        return not self.server.sql("SELECT 1 FROM runs WHERE thread_id = %s", self.id)


def together(count, action):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: action(), range(count)))


def say(word):
    return {"topic": "", "log": [word]}


HOLD = {"assistant_id": "job", "input": {"topic": "hold", "log": ["held"]}}
QUICK = {"assistant_id": "job", "input": say("A")}


@pytest.fixture(scope="module", name="server")
def shared_server(language):
    with Probed(language=language) as started:
        yield started


@pytest.fixture(name="thread")
def new_thread(server):
    return server.thread()
