"""Plays a scenario against one server, and writes down what it answers."""

import contextlib
import json
import queue
import re
import socket
import threading
import uuid

import httpx
from websockets.sync.client import connect

from harness import eventually

PATIENCE = 30
HEADERS = ("content-location", "location", "x-pagination-next", "x-pagination-total")
MISSING = "00000000-0000-4000-8000-000000000000"
SCENARIOS = {}


def default_assistant(graph):
    return str(uuid.uuid5(uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8"), graph))


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def events_of(response):
    fields = {}
    for line in response.iter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(":")
            fields[name] = fields.get(name, "") + value.removeprefix(" ")
        elif not line and fields:
            yield fields | {"data": json.loads(fields.get("data") or "null")}
            fields = {}


def head_of(response):
    headers = {name: response.headers[name] for name in HEADERS if name in response.headers}
    kind = response.headers.get("content-type", "").partition(";")[0]
    return {"status": response.status_code, "type": kind, "headers": headers}


def body_of(response):
    try:
        return json.loads(response.read())
    except ValueError:
        return response.text


class Player:
    """Each method that takes a `step` records its answer under that name, unless the name is None."""

    def __init__(self, name, url, folder):
        self.name, self.url, self.folder = name, url, folder
        # The official Python server drops a connection after an answer of 500.
        unpooled = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(base_url=url, timeout=4 * PATIENCE, limits=unpooled, trust_env=False)
        self.steps, self.labels, self.gates = {}, {MISSING: "missing"}, []
        self.tag = {"scenario": name}

    def play(self):
        failure = None
        try:
            SCENARIOS[self.name](self)
        except Exception as error:
            failure = repr(error)
        finally:
            for gate in self.gates:
                gate.touch()
            self.http.close()
        return {"steps": self.steps, "labels": self.labels, "failure": failure}

    def id(self, label):
        return self.label(str(uuid.uuid4()), label)

    def label(self, identifier, label):
        """Lets an id be compared by what it stands for."""
        self.labels.setdefault(identifier, label)
        return identifier

    def record(self, step, answer):
        assert step not in self.steps, f"two steps are named {step}"
        if step is not None:
            self.steps[step] = answer

    def _note(self, step, response):
        run = re.search(r"/runs/([\w-]{36})$", response.headers.get("content-location", ""))
        if run and step is not None:
            self.label(run[1], f"run of {step}")

    def call(self, step, method, path, body=None, **options):
        with self.http.stream(method, path, json=body, **options) as response:
            self._note(step, response)
            streamed = head_of(response)["type"] == "text/event-stream"
            answer = list(events_of(response)) if streamed else body_of(response)
            self.record(step, head_of(response) | {"events" if streamed else "body": answer})
        assert step is not None or response.is_success, f"{method} {path} gave {response.status_code}: {answer}"
        return answer

    def get(self, step, path, **params):
        return self.call(step, "GET", path, params=params)

    def post(self, step, path, /, **body):
        return self.call(step, "POST", path, body)

    def patch(self, step, path, **body):
        return self.call(step, "PATCH", path, body)

    def delete(self, step, path, **params):
        return self.call(step, "DELETE", path, params=params)

    def thread(self, label="thread", **metadata):
        """Makes a thread and returns its path."""
        return f"/threads/{self.post(None, '/threads', thread_id=self.id(label), metadata=metadata)['thread_id']}"

    def run(self, step, thread, graph, how="wait", **options):
        path = f"{thread}/runs/{how}".removesuffix("/")
        given = {} if "command" in options else {"input": {"log": ["in"]}}
        return self.call(step, "POST", path, {"assistant_id": graph, **given, **options})

    def start(self, step, thread, graph, **options):
        """Starts a run in the background and returns its path."""
        run = self.run(step, thread, graph, "", **options)
        return f"/threads/{run['thread_id']}/runs/{self.label(run['run_id'], 'run')}"

    def hold(self, thread, **options):
        """Starts a run that waits in its second node. Returns its path, and the call that lets it go on."""
        gate = self.folder / str(uuid.uuid4())
        self.gates.append(gate)
        self.label(str(gate), "gate")
        run = self.start(None, thread, "gated", input={"note": str(gate)}, durability="sync", **options)
        eventually(gate.with_suffix(".reached").exists, "the gate", PATIENCE)
        eventually(lambda: self.get(None, f"{thread}/state")["next"] == ["gate"], "the first step", PATIENCE)
        return run, gate.touch

    def settle(self, thread):
        """The official servers answer a wait before they have updated the thread."""
        eventually(lambda: self.get(None, thread)["status"] != "busy", "the thread to be free", PATIENCE)

    @contextlib.contextmanager
    def listen(self, step, method, path, body=None, **options):
        """Opens a stream that need not end. Yields a Listener, and records what that has read."""
        with self.http.stream(method, path, json=body, **options) as response:
            self._note(step, response)
            if not response.is_success:
                self.record(step, head_of(response) | {"body": body_of(response)})
                yield Listener(())
                return
            listener = Listener(events_of(response))
            try:
                yield listener
            finally:
                self.record(step, head_of(response) | {"events": listener.read})
                with contextlib.suppress(OSError):
                    response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def socket(self, step, path):
        with connect(f"ws{self.url[4:]}{path}", proxy=None, open_timeout=PATIENCE, max_queue=None) as connection:
            frames = (json.loads(text) for text in connection)
            listener = Listener({"event": frame.get("method", frame["type"]), "data": frame} for frame in frames)
            self.record(step, {"status": 101, "events": listener.read})
            yield listener, lambda **command: connection.send(json.dumps(command))


class Listener:
    def __init__(self, events):
        self.read, self._arrived = [], queue.SimpleQueue()
        threading.Thread(target=self._receive, args=[events], daemon=True).start()

    def _receive(self, events):
        with contextlib.suppress(Exception):
            for event in events:
                self._arrived.put(event)
        self._arrived.put(None)

    def until(self, wanted=lambda event: False):
        """Reads up to the wanted event. If the stream ends or falls silent first, that is recorded."""
        try:
            while event := self._arrived.get(timeout=PATIENCE):
                self.read.append(event)
                if wanted(event):
                    return event
            self._arrived.put(None)
            self.read.append({"event": "(closed)"})
        except queue.Empty:
            self.read.append({"event": "(silence)"})
        return None
