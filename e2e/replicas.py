"""What the tests of replicas, streams and webhooks share: jobs for the `steps` graph, and raw event streams."""

import contextlib
import json
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from harness import eventually


class Job:
    """One input for the `steps` graph. Unless `held`, its gate is open from the start."""

    def __init__(self, parent, name="a", *, held=True, burst=0, padding=0, fail=False):
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        (self.folder / "journal").touch()
        self.input = {
            "job": {"folder": str(self.folder), "name": name, "burst": burst, "padding": padding, "fail": fail}
        }
        self.log = [f"{name}:{step}" for step in ("first", "second", "third")]
        if not held:
            self.release()

    def body(self, **options):
        return {"assistant_id": "steps", "input": self.input, **options}

    def create(self, server, thread=None, **options):
        """Starts a background run, by default on a new thread, and returns its path."""
        thread = thread or new_thread(server)
        response = server.http.post(f"/threads/{thread}/runs", json=self.body(**options))
        assert response.status_code == 200, response.text
        return response.headers["content-location"]

    @property
    def journal(self):
        return (self.folder / "journal").read_text().split()

    def reach_gate(self, times=1):
        eventually(lambda: self.journal.count("second") >= times, "the run to reach its gate")

    def release(self):
        (self.folder / "gate").touch()


def new_thread(server):
    return server.client.threads.create()["thread_id"]


def run_id(path):
    return path.rpartition("/")[2]


class Event(NamedTuple):
    name: str
    data: Any
    id: int | None


HEARTBEAT = Event("heartbeat", None, None)


def parse(response, *, heartbeats=False):
    """The comment that closes a run's stream is given as an event named `end`."""
    fields = {}
    for line in response.iter_lines():
        if line == ": heartbeat":
            if heartbeats:
                yield HEARTBEAT
        elif line.startswith(": end "):
            yield Event("end", json.loads(line.removeprefix(": end ")), None)
        elif line:
            name, _, fields[name] = line.partition(": ")
        elif fields:
            yield Event(fields["event"], json.loads(fields["data"]), int(fields["id"]) if "id" in fields else None)
            fields = {}


@contextlib.contextmanager
def stream(server, path, *, after=None, body=None, heartbeats=False, **params):
    """Gives an iterator over the events at `path`/stream. With a body it creates the run."""
    headers = {} if after is None else {"Last-Event-ID": str(after)}
    method = "POST" if body else "GET"
    with server.http.stream(method, f"{path}/stream", json=body, headers=headers, params=params) as response:
        assert response.status_code == 200, response.read()
        yield parse(response, heartbeats=heartbeats)


def read_all(server, path, **options):
    with stream(server, path, **options) as events:
        return list(events)


def read_until(events, wanted):
    """The events up to and including the first that is wanted."""
    seen = []
    for event in events:
        seen.append(event)
        if wanted(event):
            return seen
    raise AssertionError(f"the stream ended early, after {seen[-5:]}")


def names(events):
    return [event.name for event in events]


def numbers(events):
    return [event.data["number"] for event in events if event.name == "custom" and "number" in event.data]


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def start_together(stack, *servers):
    """Replicas that start at once also race to migrate."""
    for server in servers:
        stack.push(server)
    return together(*(server.start for server in servers))


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)
