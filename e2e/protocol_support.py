"""What the tests of the thread protocol share: a server with both languages, and a client of the bare protocol."""

import contextlib
import json
import subprocess
import uuid

from websockets.sync.client import connect

from harness import Server, clean_environment

CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"]
# The project has each graph under both prefixes, but py_plain.
LANGUAGES = ["py", "js"]


def protocol_server(gates, env=None, **options):
    server = Server("protocol/langgraph.json", env={"GATES": gates, **(env or {})}, **options)
    server.gates = gates
    return server


class Gate:
    """The model stops before `word` until the gate is opened."""

    def __init__(self, server):
        self.word = f"gate-{uuid.uuid4()}"
        self.open = (server.gates / self.word).touch


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    def text_of(content):
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)

    return [text_of(message["content"]) for message in values["messages"]]


class Thread:
    def __init__(self, server, thread_id=None, headers=None):
        self.server, self.id, self.headers = server, thread_id or str(uuid.uuid4()), headers or {}
        self.path = f"/threads/{self.id}"

    def command(self, method, **params):
        body = {"id": 7, "method": method, "params": params}
        response = self.server.http.post(f"{self.path}/commands", json=body, headers=self.headers)
        assert response.status_code == 200, response.text
        assert response.json()["id"] == 7
        return response.json()

    def result(self, method, **params):
        reply = self.command(method, **params)
        assert reply["type"] == "success", reply
        return reply["result"]

    def start(self, graph, text="hi", **params):
        return self.result("run.start", assistant_id=graph, input=saying(text), **params)["run_id"]

    def finish(self, method="run.start", **params):
        """Sends a command, and returns the events of the run that it starts."""
        reply = self.command(method, **params)
        assert reply["type"] == "success", reply
        with self.events(since=reply["meta"]["applied_through_seq"]) as events:
            return until_end(events)

    def run(self, graph, text="hi", **params):
        return self.finish(assistant_id=graph, input=saying(text), **params)

    def texts(self):
        return texts(self.server.http.get(f"{self.path}/state", headers=self.headers).json()["values"])

    @contextlib.contextmanager
    def events(self, channels=CHANNELS, *, transport="sse", headers=None, **narrowing):
        body, headers = {"channels": channels, **narrowing}, self.headers | (headers or {})
        if transport == "websocket":
            with self.socket() as socket:
                assert socket.command("subscription.subscribe", **body)["type"] == "success"
                yield socket
            return
        with self.server.http.stream("POST", f"{self.path}/stream/events", json=body, headers=headers) as response:
            assert response.status_code == 200, response.read()
            yield (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    @contextlib.contextmanager
    def socket(self, query="", **options):
        url = f"ws{self.server.url[4:]}{self.path}/stream/events{query}"
        with connect(url, additional_headers=self.headers, proxy=None, max_size=None, **options) as connection:
            yield Socket(connection)


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def __iter__(self):
        return self

    def __next__(self):
        return json.loads(self.connection.recv(timeout=120))

    def command(self, method, **params):
        """Returns the next message, which is the reply unless events are flowing."""
        self.connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        return next(self)


def until(events, wanted):
    seen = []
    for event in events:
        seen.append(event)
        if wanted(event):
            return seen
    raise AssertionError(f"the stream ended early, after {seen[-5:]}")


def until_end(events):
    return until(events, lambda event: statuses([event]) not in ([], ["running"]))


def until_text(events, text):
    return until(events, lambda event: text in streamed([event]))


def data_of(events, method, namespace=None):
    chosen = [event["params"] for event in events if event["method"] == method]
    return [params["data"] for params in chosen if namespace in (None, params["namespace"])]


def statuses(events, namespace=()):
    return [data["event"] for data in data_of(events, "lifecycle", list(namespace))]


def streamed(events, namespace=None):
    return "".join(data.get("delta", {}).get("text", "") for data in data_of(events, "messages", namespace))


def run_node_tests(folder, file, env):
    command = ["node", "--experimental-websocket", "--test-reporter=tap", file]
    env = clean_environment() | {name: str(value) for name, value in env.items()}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=800)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "\n# pass 0\n" not in result.stdout
