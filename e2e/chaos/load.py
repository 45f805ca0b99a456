"""Clients that hold conversations through whichever replica answers, and write down what they were told."""

import random
import threading
import time
import uuid
from dataclasses import dataclass, field

import httpx

from replicas import parse, together

STEPS = ("read", "think", "reply")
APPROVALS = ("order", "pay")
TURNS_PER_THREAD = 8
# A request that has not got through after so many seconds counts as stuck.
PATIENCE = 120


@dataclass
class Conversation:
    thread: str
    # The runs that a replica acknowledged, and what the thread's log must hold after them.
    accepted: set = field(default_factory=set)
    expected: list = field(default_factory=list)
    # The events of each stream, across its reconnections.
    streams: list = field(default_factory=list)
    double_clicks: int = 0
    reconnections: int = 0
    # Set if the client could not go on.
    complaint: str | None = None


class Unavailable(Exception):
    pass


class Load:
    """`serving` is the list of replicas that a load balancer would know of. Faults change it."""

    def __init__(self, serving, seed, clients):
        self.serving = serving
        self.conversations = []
        # A frozen replica shows as silence, which heartbeats tell from a slow run.
        self.http = httpx.Client(timeout=2, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
        self.stopping = threading.Event()
        self._clients = [threading.Thread(target=Client(self, f"{seed}/{i}").talk, daemon=True) for i in range(clients)]

    @property
    def runs(self):
        return sum(len(conversation.accepted) for conversation in self.conversations)

    @property
    def complained(self):
        return any(conversation.complaint for conversation in self.conversations)

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for client in self._clients:
            client.join()
        self.http.close()


class Client:
    def __init__(self, load, seed):
        self.load = load
        self.random = random.Random(seed)
        # Apart, so that the number of retries does not change what a seed's conversations are.
        self.routing = random.Random(f"{seed}/routing")

    def talk(self):
        while not self.load.stopping.is_set():
            self.record = Conversation(thread="")
            self.load.conversations.append(self.record)
            try:
                self.converse()
            except Exception as error:
                self.record.complaint = repr(error)
                return

    def converse(self):
        self.turn = 0
        self.record.thread = self.request("POST", "/threads", {}).json()["thread_id"]
        self.runs = f"/threads/{self.record.thread}/runs"
        while self.turn < TURNS_PER_THREAD and not self.load.stopping.is_set():
            self.random.choice([self.wait, self.enqueue, self.stream, self.stream, self.approve])()

    def persist(self, attempt):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return attempt(self.routing.choice(list(self.load.serving)).url)
            except (httpx.TransportError, Unavailable) as error:
                assert time.monotonic() < deadline, f"stuck: {error!r}"
                time.sleep(0.05)

    def request(self, method, path, body=None, key=None):
        headers = {"Idempotency-Key": key or str(uuid.uuid4())}

        def attempt(url):
            with self.load.http.stream(method, url + path, json=body, headers=headers) as response:
                self.acknowledge(response)
                deadline, content = time.monotonic() + PATIENCE, b""
                for chunk in response.iter_bytes():
                    content += chunk
                    assert time.monotonic() < deadline, f"stuck: {method} {path}"
                return httpx.Response(200, headers=response.headers, content=content)

        return self.persist(attempt)

    def acknowledge(self, response):
        if response.status_code == 503:
            raise Unavailable(response.read())
        assert response.status_code == 200, f"{response.request.url.path}: {response.status_code} {response.read()}"
        if "/runs/" in (location := response.headers.get("content-location", "")):
            self.record.accepted.add(location.rpartition("/")[2])

    def body(self, **options):
        return {"assistant_id": "turns", "durability": self.random.choice(["sync", "async"]), **options}

    def next_turn(self, *, needs_approval=False, **options):
        self.turn += 1
        self.record.expected += [f"{self.turn}:{step}" for step in ("input", *STEPS)]
        turn = {"turn": self.turn, "needs_approval": needs_approval, "log": [f"{self.turn}:input"]}
        return self.body(input=turn, multitask_strategy="enqueue", **options)

    def expect(self, result):
        assert result.get("log") == self.record.expected, f"the answer was {result}, not {self.record.expected}"
        return result

    def wait(self):
        self.expect(self.request("POST", f"{self.runs}/wait", self.next_turn()).json())

    def enqueue(self):
        self.request("POST", self.runs, self.next_turn())
        last = self.request("POST", self.runs, self.next_turn()).json()
        self.expect(self.request("GET", f"{self.runs}/{last['run_id']}/join").json())

    def approve(self):
        """Each answer is sent twice at once. Used twice, the first would also approve the payment."""
        result = self.expect(self.request("POST", f"{self.runs}/wait", self.next_turn(needs_approval=True)).json())
        for name in APPROVALS:
            (pause,) = result["__interrupt__"]
            answer = f"answer to {name}"
            self.record.expected.append(f"{self.turn}:{name} by {answer}")
            # Either the answer names its interrupt, or both clicks carry one key.
            resume, key = self.random.choice([({pause["id"]: answer}, None), (answer, str(uuid.uuid4()))])
            body = self.body(command={"resume": resume})

            def click(body=body, key=key):
                return self.expect(self.request("POST", f"{self.runs}/wait", body, key).json())

            result, _ = together(click, click)
            self.record.double_clicks += 1

    def stream(self):
        """Hangs up once by choice, and as often as faults make it."""
        body = self.next_turn(stream_mode=["custom", "updates"], stream_resumable=True)
        key, hang_up_at, seen, location = str(uuid.uuid4()), self.random.randint(1, 12), [], None
        deadline = time.monotonic() + PATIENCE
        self.record.streams.append(seen)

        def attempt(url):
            nonlocal location
            if location:
                self.record.reconnections += 1
                last = max((event.id for event in seen if event.id), default=-1)
                opened = self.load.http.stream("GET", url + location, headers={"Last-Event-ID": str(last)})
            else:
                headers = {"Idempotency-Key": key}
                opened = self.load.http.stream("POST", f"{url}{self.runs}/stream", json=body, headers=headers)
            with opened as response:
                self.acknowledge(response)
                location = response.headers["location"]
                for event in parse(response, heartbeats=True):
                    assert time.monotonic() < deadline, f"stuck: {location}"
                    if event.name == "heartbeat":
                        continue
                    seen.append(event)
                    if event.name == "end":
                        return
                    if len(seen) == hang_up_at:
                        raise Unavailable("hung up")

        self.persist(attempt)
