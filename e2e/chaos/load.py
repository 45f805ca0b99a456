"""Clients that hold conversations through whichever replica answers, and write down what they were told."""

import contextlib
import itertools
import math
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from harness import eventually
from replicas import parse, run_id, together

STEPS = ("read", "think", "reply")
# The questions of each errand that asks some. Those of `review` come from one node, beside a sibling and before a join.
QUESTIONS = {"order": ("order", "pay"), "review": ("amount", "account")}
TURNS_PER_THREAD = 8
# A request that has not got through after so many seconds counts as stuck.
TIMEOUT = 120
# Every thread and item of a user holds that name, so an answer that has the other's name is a leak.
USERS = ("alice", "robert")


@dataclass
class Conversation:
    user: str
    assistant: str
    thread: str = ""
    # The runs that a replica acknowledged, and what the thread's log must hold after them.
    accepted: set = field(default_factory=set)
    expected: list = field(default_factory=list)
    # The runs of second clicks that came too late, and so must fail.
    refused: set = field(default_factory=set)
    # The events of each stream, across its reconnections.
    streams: list = field(default_factory=list)
    # The store items whose puts were acknowledged, by key.
    items: dict = field(default_factory=dict)
    # Every answer that the client was given, and those to its requests for the other user's threads.
    answers: list = field(default_factory=list)
    trespasses: list = field(default_factory=list)
    # For runs that a full pool met in progress, the attempt that they were in.
    attempts: dict = field(default_factory=dict)
    is_child: bool = False
    double_clicks: int = 0
    reconnections: int = 0
    # Set if the client could not go on.
    complaint: str | None = None


class Answer(NamedTuple):
    request: str
    status: int
    text: str


class Unavailable(Exception):
    pass


def credentials(user):
    return {"Authorization": f"Bearer {user}"}


def other_user(user):
    return USERS[1 - USERS.index(user)]


def each(clients, act, at_once=None):
    """Has the clients act at once. Returns the result of each that had no complaint."""
    results = {}

    def attempt(client):
        with client.complaining():
            results[client] = act(client)

    with ThreadPoolExecutor(at_once or len(clients) or 1) as pool:
        pool.map(attempt, clients)
    return results


class Load:
    """`serving` is the list of replicas that a load balancer would know of. Faults change it."""

    def __init__(self, serving, seed, clients, assistants, activities):
        self.serving, self.seed, self.assistants, self.activities = serving, seed, assistants, activities
        self._max_runs = math.inf
        self._numbers = itertools.count()
        self.conversations = []
        # A frozen replica shows as silence, which heartbeats tell from a slow run.
        self.http = httpx.Client(timeout=2, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
        self.stopping = threading.Event()
        self._clients = [threading.Thread(target=self.client().talk, daemon=True) for _ in range(clients)]

    def client(self, through=None):
        """Another client. With `through`, it uses only that replica."""
        number = next(self._numbers)
        return Client(self, f"{self.seed}/{number}", USERS[number % len(USERS)], [through] if through else self.serving)

    @property
    def runs(self):
        return sum(len(conversation.accepted) for conversation in self.conversations)

    @property
    def complained(self):
        return any(conversation.complaint for conversation in self.conversations)

    @contextlib.contextmanager
    def limited(self, more_runs):
        """Once so many more runs are accepted, clients begin nothing new until the block ends."""
        self._max_runs = self.runs + more_runs
        try:
            yield
        finally:
            self._max_runs = math.inf

    def goes_on(self):
        """Waits while the load is at its limit, and returns whether clients are to go on."""
        while self.runs >= self._max_runs:
            time.sleep(0.2)
        return not self.stopping.is_set()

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
    ACTIVITIES = ("wait", "enqueue", "stream", "stream", "approve", "delegate", "remember", "trespass")

    def __init__(self, load, seed, user, replicas):
        self.load, self.user, self.replicas = load, user, replicas
        self.random = random.Random(seed)
        # Apart, so that the number of retries does not change what a seed's conversations are.
        self.routing = random.Random(f"{seed}/routing")

    def talk(self):
        while not self.load.stopping.is_set():
            with self.complaining():
                self.begin()
                while self.turn < TURNS_PER_THREAD and self.load.goes_on():
                    getattr(self, self.random.choice(self.load.activities))()
            if self.record.complaint:
                return

    def begin(self):
        self.turn = 0
        self.record = Conversation(self.user, self.random.choice(self.load.assistants))
        self.load.conversations.append(self.record)
        self.record.thread = self.request("POST", "/threads", {}).json()["thread_id"]
        self.runs = f"/threads/{self.record.thread}/runs"

    @contextlib.contextmanager
    def complaining(self):
        """What goes wrong is left for the checker to report."""
        try:
            yield
        except Exception as error:
            self.record.complaint = self.record.complaint or repr(error)

    def persist(self, attempt):
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                return attempt(self.routing.choice(list(self.replicas)).url)
            except (httpx.TransportError, Unavailable) as error:
                assert time.monotonic() < deadline, f"stuck: {error!r}"
                time.sleep(0.05)

    def request(self, method, path, body=None, key=None, *, trespassing=False):
        headers = credentials(self.user) | {"Idempotency-Key": key or str(uuid.uuid4())}

        def attempt(url):
            with self.load.http.stream(method, url + path, json=body, headers=headers) as response:
                if not trespassing or response.status_code == 503:
                    self.acknowledge(response)
                deadline, content = time.monotonic() + TIMEOUT, b""
                for chunk in response.iter_bytes():
                    content += chunk
                    assert time.monotonic() < deadline, f"stuck: {method} {path}"
                answer = Answer(f"{method} {path}", response.status_code, content.decode())
                (self.record.trespasses if trespassing else self.record.answers).append(answer)
                return httpx.Response(200, headers=response.headers, content=content)

        return self.persist(attempt)

    def acknowledge(self, response):
        if response.status_code == 503:
            raise Unavailable(response.read())
        assert response.is_success, f"{response.request.url.path}: {response.status_code} {response.read()}"
        if "/runs/" in (location := response.headers.get("content-location", "")):
            self.record.accepted.add(run_id(location))

    def body(self, **options):
        return {"assistant_id": self.record.assistant, "durability": self.random.choice(["sync", "async"]), **options}

    def next_turn(self, errand=None, *, gate=None, child=None, **options):
        self.turn += 1
        self.record.expected += [f"{self.turn}:{step}" for step in ("input", *STEPS)]
        turn = {"user": self.user, "turn": self.turn, "log": [f"{self.turn}:input"]}
        turn |= {"errand": errand, "gate": gate and str(gate), "child": child, "currency": "EUR"}
        return self.body(input=turn, multitask_strategy="enqueue", **options)

    def expect(self, result):
        assert result.get("log") == self.record.expected, f"the answer was {result}, not {self.record.expected}"
        return result

    def wait(self):
        self.expect(self.request("POST", f"{self.runs}/wait", self.next_turn()).json())

    def enqueue(self):
        self.request("POST", self.runs, self.next_turn())
        self.join(self.start(self.next_turn()))

    def start(self, body):
        return self.request("POST", self.runs, body).json()["run_id"]

    def join(self, run):
        return self.expect(self.request("GET", f"{self.runs}/{run}/join").json())

    def start_held_run(self, gate):
        """Returns once the run is executing. It must end in this attempt."""
        self.begin()
        run = self.start(self.next_turn("hold", gate=gate))

        def attempt():
            found = self.request("GET", f"{self.runs}/{run}").json()
            return found["status"] == "running" and found["attempt"]

        self.record.attempts[run] = eventually(attempt, "the held run to start", TIMEOUT)
        return run

    def delegate(self):
        self.join_parent(*self.start_parent())

    def start_parent(self, gate=None):
        """The parent's graph makes a run on a second thread of this user, and waits for it."""
        child = Client(self.load, self.random.random(), self.user, self.replicas)
        child.begin()
        child.record.is_child = True
        order = child.next_turn() | {"thread_id": child.record.thread}
        return self.start(self.next_turn("delegate", gate=gate, child=order)), child

    def join_parent(self, run, child):
        result = self.join(run)["result"]
        child.record.accepted.add(result["run_id"])
        child.expect(result["answer"])

    def remember(self):
        """Uses the store over HTTP and in a run."""
        key, value = str(self.turn), {"user": self.user}
        self.request("PUT", "/store/items", {"namespace": ["notes", self.record.thread], "key": key, "value": value})
        self.record.items[key] = value
        result = self.expect(self.request("POST", f"{self.runs}/wait", self.next_turn("remember")).json())
        assert value in result["result"], f"the graph lost what it stored: {result}"

    def trespass(self):
        """Searches for everything, and asks for one of the other user's latest threads in three ways."""
        self.request("POST", "/threads/search", {})
        self.request("POST", "/store/items/search", {})
        theirs = [other for other in self.load.conversations if other.user != self.user and other.accepted]
        if not theirs:
            return
        other = self.routing.choice(theirs[-10:])
        run, body = self.routing.choice(list(other.accepted)), self.body(input={"turn": 0, "errand": None})
        ways = [("GET", path, None) for path in ("", "/state", "/history", "/runs", "/stream")]
        ways += [("GET", f"/runs/{run}{path}", None) for path in ("", "/join", "/stream")]
        ways += [("POST", path, body) for path in ("/runs", "/runs/wait", "/runs/stream")]
        for method, path, body in self.routing.sample(ways, 3):
            self.request(method, f"/threads/{other.thread}{path}", body, trespassing=True)

    def approve(self):
        self.ask(self.random.choice(list(QUESTIONS)))
        while self.questions:
            self.answer()

    def ask(self, errand):
        """Leaves the thread paused at the errand's first question."""
        result = self.expect(self.request("POST", f"{self.runs}/wait", self.next_turn(errand)).json())
        self.errand, self.questions, self.answered = errand, list(QUESTIONS[errand]), []
        (self.pause,) = result["__interrupt__"]
        self.audits = self.state()["values"].get("audits")

    def state(self):
        return self.request("GET", f"/threads/{self.record.thread}/state").json()

    def answer(self):
        """Sends the next answer twice at once, and returns its run. Used twice, it would answer the next question."""
        name = self.questions.pop(0)
        shown = self.state()
        assert shown["interrupts"] == [self.pause] and self.pause["value"] == name, f"{self.pause} became {shown}"
        answer = f"answer to {name}"
        self.answered.append(f"{self.turn}:{name} by {answer}")
        if self.errand == "order":
            self.record.expected.append(self.answered[-1])
        elif not self.questions:
            self.record.expected += [*self.answered, f"{self.turn}:close"]
        # Either the answer names its interrupt, or both clicks carry one key. A node's two questions have one id.
        named = self.random.random() < 0.5
        resume = {self.pause["id"]: answer} if named else answer
        key = None if named and self.errand == "order" else str(uuid.uuid4())
        body = self.body(command={"resume": resume})

        def click():
            response = self.request("POST", f"{self.runs}/wait", body, key)
            run = run_id(response.headers["content-location"])
            if key is None and response.json().get("__error__", {}).get("error") == "UnknownInterruptError":
                self.record.refused.add(run)
                return None
            return run, self.expect(response.json())

        first, second = together(click, click)
        assert first or second, f"both clicks on {name} were refused"
        run, result = first or second
        assert result.get("audits") == self.audits, f"the audits {self.audits} became {result.get('audits')}"
        (self.pause,) = result["__interrupt__"] if self.questions else [None]
        self.record.double_clicks += 1
        return run

    def stream(self):
        """Hangs up once by choice, and as often as faults make it."""
        body = self.next_turn(stream_mode=["custom", "updates"], stream_resumable=True)
        key, hang_up_at, seen, location = str(uuid.uuid4()), self.random.randint(1, 12), [], None
        deadline = time.monotonic() + TIMEOUT
        self.record.streams.append(seen)

        def attempt(url):
            nonlocal location
            if location:
                self.record.reconnections += 1
                last = max((event.id for event in seen if event.id), default=-1)
                headers = credentials(self.user) | {"Last-Event-ID": str(last)}
                opened = self.load.http.stream("GET", url + location, headers=headers)
            else:
                headers = credentials(self.user) | {"Idempotency-Key": key}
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
