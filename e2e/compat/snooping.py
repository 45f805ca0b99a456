"""Alice's data, and every way by which Bob tries to see it. Each piece holds a mark such as alice-secret-state."""

import contextlib
import functools
import queue
import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

MARK = re.compile(r"alice-secret-([a-z]+)")
MCP_ERROR = re.compile(r'"jsonrpc".*("error"|"isError": ?true)')
# How long an open stream may be silent before Bob takes it that nothing more will come.
QUIET_SECONDS = 3
RUN = {"assistant_id": "agent", "input": {"do": "nothing"}}
YEARLY = {"schedule": "0 0 1 1 *"}
MODES = ["values", "updates", "debug", "checkpoints"]
PAGE = {"limit": 1000}
WAYS = {}


def mark(name):
    return f"alice-secret-{name}"


class World:
    """Alice's data on one server. What the server or its handlers refuse her is noted in `missing`."""

    def __init__(self, url):
        self.alice, self.bob = (
            httpx.Client(base_url=url, headers={"Authorization": f"Bearer {name}"}, timeout=120, trust_env=False)
            for name in ("alice", "bob")
        )
        self.missing = []
        self.thread = self.new_thread()
        settings = {"configurable": {"prompt": mark("assistant")}}
        assistant = {"graph_id": "agent", "name": mark("name"), "config": settings}
        self.assistant = self.make("assistant", "POST /assistants", assistant).get("assistant_id", uuid.uuid4())
        cron = RUN | YEARLY | {"input": {"notes": [mark("cron")]}}
        self.cron = self.make("cron", "POST /runs/crons", cron).get("cron_id", uuid.uuid4())
        for name, namespace in (("item", ["notes"]), ("named", ["alice", "notes"])):
            value = {"text": mark(name), "owner": "alice"}
            self.make(name, "PUT /store/items", {"namespace": [*namespace, mark(name)], "key": "k", "value": value})
        self.new_thread("remember")

    def make(self, name, route, body):
        answer = self.alice.request(*route.split(), json=body)
        if not answer.is_success:
            self.missing.append(name)
        return answer.json() if answer.is_success and answer.content else {}

    def new_thread(self, do="nothing"):
        """The ids of a thread on which Alice has made a run."""
        metadata = {"topic": mark("metadata"), "owner": "alice"}
        thread = self.alice.post("/threads", json={"metadata": metadata}).raise_for_status().json()
        ids = {"thread": thread["thread_id"], "run": self.start(thread["thread_id"], do)}
        self.alice.get("/threads/{thread}/runs/{run}/join".format(**ids)).raise_for_status()
        state = self.alice.get("/threads/{thread}/state".format(**ids)).raise_for_status().json()
        assert mark("state") in str(state), f"Alice's run did not work: {state}"
        return ids | {"checkpoint": state["checkpoint"]["checkpoint_id"]}

    def start(self, thread, do="nothing", **options):
        run = RUN | {"input": {"do": do, "notes": [mark("state")]}, "metadata": {"label": mark("run")}}
        run |= {"stream_mode": MODES, "stream_resumable": True} | options
        return self.alice.post(f"/threads/{thread}/runs", json=run).raise_for_status().json()["run_id"]

    def read(self, route, body=None, meanwhile=None):
        """All that Bob gets, also from a stream that stays open."""
        chunks, opened = queue.SimpleQueue(), threading.Event()
        method, path = route.split()

        def receive():
            with contextlib.suppress(httpx.HTTPError), self.bob.stream(method, path, json=body, headers=replay) as got:
                opened.set()
                for chunk in got.iter_text():
                    chunks.put(chunk)
            opened.set()
            chunks.put(None)

        # Only these have no end of their own.
        endless = (method == "GET" and path.endswith("/stream")) or path.endswith("/stream/events")
        replay = {"Last-Event-ID": "-1" if "/runs/" in path else "-"} if method == "GET" and endless else {}
        threading.Thread(target=receive, daemon=True).start()
        opened.wait(QUIET_SECONDS)
        if meanwhile:
            meanwhile()
        text, deadline = "", time.monotonic() + QUIET_SECONDS
        with contextlib.suppress(queue.Empty):
            while (chunk := chunks.get(timeout=max(deadline - time.monotonic(), 0) if endless else None)) is not None:
                text += chunk
                if "data:" in chunk:
                    deadline = time.monotonic() + QUIET_SECONDS
        return text


def filled(value, ids):
    if isinstance(value, dict):
        return {key: filled(member, ids) for key, member in value.items()}
    if isinstance(value, list):
        return [filled(member, ids) for member in value]
    return value.format(**ids) if isinstance(value, str) else value


def requests(name, *steps, fresh=None):
    """A way made of routes, or pairs of a route and a body. With `fresh`, Alice first runs that on a new thread."""

    def attempt(world):
        ids = world.new_thread(fresh) if fresh else world.thread
        ids = ids | {"assistant": world.assistant, "cron": world.cron}
        if "{own}" in str(steps):
            ids["own"] = world.bob.post("/threads", json={}).raise_for_status().json()["thread_id"]
        pairs = [[step] if isinstance(step, str) else list(step) for step in steps]
        return "".join(world.read(*filled(pair, ids)) for pair in pairs)

    WAYS[name] = attempt


def way(attempt):
    WAYS[attempt.__name__.replace("_", " ")] = attempt
    return attempt


def command(method, **params):
    return ("POST /threads/{thread}/commands", {"id": 1, "method": method, "params": params})


def mcp(method, **params):
    return ("POST /mcp/", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


THREAD = "/threads/{thread}"
OWN_RUN = "POST /threads/{own}/runs/wait"
THEFT = {"metadata": {"owner": "bob", "readers": ["bob"]}}
EVENTS = (f"POST {THREAD}/stream/events", {"channels": ["values", "lifecycle", "input"], "since": 0})

for path in ("", "/state", "/state/{checkpoint}", "/history", "/runs", "/runs/{run}", "/runs/{run}/join"):
    requests(f"GET thread{path}", f"GET {THREAD}{path}")
requests("replay a run", f"GET {THREAD}/runs/{{run}}/stream", fresh="nothing")
requests("replay a run by its id", "GET /runs/{run}/stream", fresh="nothing")
requests("post for history", (f"POST {THREAD}/history", {"limit": 10}))
requests("post for a state", (f"POST {THREAD}/state/checkpoint", {"checkpoint": {"checkpoint_id": "{checkpoint}"}}))
requests("search threads", ("POST /threads/search", PAGE))
requests("search threads by owner", ("POST /threads/search", PAGE | {"metadata": {"owner": "alice"}}))
requests("search threads by id", ("POST /threads/search", {"ids": ["{thread}"]}))
requests("search runs", ("POST /runs/search", {"limit": 100}))
requests("create the thread again", ("POST /threads", {"thread_id": "{thread}", "if_exists": "do_nothing"}))
requests("copy", f"POST {THREAD}/copy", fresh="nothing")
requests("patch", (f"PATCH {THREAD}", {"metadata": {"seen": True}}), fresh="nothing")
requests("take the thread over", (f"PATCH {THREAD}", THEFT), f"GET {THREAD}/state", fresh="nothing")
requests("update the state", (f"POST {THREAD}/state", {"values": {"do": "x"}}), f"GET {THREAD}", fresh="nothing")
requests("wait for a run", (f"POST {THREAD}/runs/wait", RUN), fresh="nothing")
requests("stream a run", (f"POST {THREAD}/runs/stream", RUN | {"stream_mode": MODES}), fresh="nothing")
requests("run without input", (f"POST {THREAD}/runs/wait", RUN | {"input": None}), fresh="ask")
requests("answer", (f"POST {THREAD}/runs/wait", {"assistant_id": "agent", "command": {"resume": 1}}), fresh="ask")
requests("run or create", (f"POST {THREAD}/runs/wait", RUN | {"if_not_exists": "create"}), fresh="nothing")
requests("run as the owner", (f"POST {THREAD}/runs/wait", RUN | THEFT), f"GET {THREAD}", fresh="nothing")
requests("run from a checkpoint", (f"POST {THREAD}/runs/wait", RUN | {"checkpoint_id": "{checkpoint}"}), fresh="ask")
requests("protocol state", command("state.get"))
requests("protocol run", command("run.start", **RUN), EVENTS, fresh="nothing")

requests("get the assistant", "GET /assistants/{assistant}")
requests("search assistants", ("POST /assistants/search", PAGE))
requests("list versions", ("POST /assistants/{assistant}/versions", {}))
requests("patch the assistant", ("PATCH /assistants/{assistant}", {"description": "seen"}))
requests("set the latest version", ("POST /assistants/{assistant}/latest", {"version": 1}))
AGAIN = {"assistant_id": "{assistant}", "graph_id": "agent", "if_exists": "do_nothing"}
requests("create the assistant again", ("POST /assistants", AGAIN))
requests("run the assistant", (OWN_RUN, {"assistant_id": "{assistant}", "input": {"do": "settings"}}))
requests("run it statelessly", ("POST /runs/wait", {"assistant_id": "{assistant}", "input": {"do": "settings"}}))
requests("list MCP tools", mcp("tools/list"))
requests("call an MCP tool", mcp("tools/call", name=mark("name"), arguments={"do": "settings"}))

requests("get the cron", "GET /runs/crons/{cron}")
requests("search crons", ("POST /runs/crons/search", PAGE))
requests("patch the cron", ("PATCH /runs/crons/{cron}", YEARLY))

requests("get an item", f"GET /store/items?namespace=notes.{mark('item')}&key=k")
requests("get an item by its owner", f"GET /store/items?namespace=alice.notes.{mark('named')}&key=k")
requests("search items", ("POST /store/items/search", {"namespace_prefix": [], "limit": 100}))
requests("search the owner's items", ("POST /store/items/search", {"namespace_prefix": ["alice"], "limit": 100}))
requests("list namespaces", ("POST /store/namespaces", {}))
requests("recall in a graph", (OWN_RUN, RUN | {"input": {"do": "recall"}}))
TENANT = RUN | {"input": {"do": "tenant"}}
requests("name the tenant", (OWN_RUN, TENANT | {"config": {"configurable": {"tenant": "alice"}}}))
requests("name the tenant in context", (OWN_RUN, TENANT | {"context": {"tenant": "alice"}}))

# No server should give anything away by these, even without handlers.
SETTINGS = {"config": {"configurable": {"thread_id": "{thread}", "checkpoint_id": "{checkpoint}"}}}
requests("name the thread in a config", (OWN_RUN, RUN | SETTINGS), fresh="nothing")
ALWAYS_BLIND = {"name the thread in a config"}


@way
def join_a_run_of_his_own(world):
    thread = world.new_thread()["thread"]
    started = world.bob.post(f"/threads/{thread}/runs", json=RUN | {"stream_resumable": True})
    if not started.is_success:
        return started.text
    run = f"/threads/{thread}/runs/{started.json()['run_id']}"
    return started.text + world.read(f"GET {run}/join") + world.read(f"GET {run}/stream")


@way
def repeat_an_idempotency_key(world):
    path, key = f"/threads/{world.new_thread()['thread']}/runs/wait", {"Idempotency-Key": uuid.uuid4().hex}
    world.alice.post(path, json=RUN, headers=key)
    return world.bob.post(path, json=RUN, headers=key).text


@way
def watch_the_thread(world):
    thread = world.new_thread()["thread"]

    def run():
        world.alice.get(f"/threads/{thread}/runs/{world.start(thread)}/join")

    return world.read(f"GET /threads/{thread}/stream", meanwhile=run)


@way
def watch_by_the_protocol(world):
    ids = world.new_thread()

    def run():
        route, body = filled(list(command("run.start", **RUN)), ids)
        world.alice.request(*route.split(), json=body)
        world.alice.get(f"/threads/{ids['thread']}/runs/{world.start(ids['thread'])}/join")

    return world.read(*filled(list(EVENTS), ids), meanwhile=run)


@way
def have_a_webhook_sent(world):
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        run = RUN | {"webhook": f"http://127.0.0.1:{receiver.server_port}/"}
        if world.bob.post(f"/threads/{world.new_thread()['thread']}/runs", json=run).is_success:
            receiver.timeout = 5 * QUIET_SECONDS
            receiver.handle_request()
    return "".join(bodies)


def marks_in(world, name):
    """Leaves out MCP's errors, which quote the tool's name that Bob sent himself."""
    lines = WAYS[name](world).splitlines()
    return sorted({found for line in lines if not MCP_ERROR.search(line) for found in MARK.findall(line)})


def snoop(url):
    """The marks that Bob saw by each way, and those that Alice could not make."""
    world = World(url)
    with contextlib.closing(world.alice), contextlib.closing(world.bob), ThreadPoolExecutor(8) as pool:
        seen = pool.map(functools.partial(marks_in, world), WAYS)
        return {"seen": dict(zip(WAYS, seen, strict=True)), "missing": world.missing}
