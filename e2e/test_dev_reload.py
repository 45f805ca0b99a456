"""A reload of `cairn dev` replaces every part of the project, or none."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PYTHON, Server, eventually
from small_project import GRAPH

FILES = {
    "agent.py": GRAPH,
    "security.py": """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate():
    return {"identity": "WORD"}

@auth.on.threads.create
async def sign(ctx, value):
    value["metadata"]["signed"] = ctx.user.identity
""",
    "web.py": """
import contextlib
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

@contextlib.asynccontextmanager
async def lifespan(app):
    # LIFESPAN
    yield

app = Starlette(routes=[Route("/word", lambda request: PlainTextResponse("WORD"))], lifespan=lifespan)
""",
    "saver.py": """
from langgraph.checkpoint.memory import InMemorySaver

saver = InMemorySaver()
""",
}
CONFIG = {
    "auth": {"path": "./security.py:auth"},
    "http": {"app": "./web.py:app"},
    "checkpointer": {"path": "./saver.py:saver"},
}


def write(folder, word, broken=None):
    """The broken file comes first, so that a reload between two of the writes fails too."""
    texts = {name: text.replace("WORD", word) for name, text in FILES.items()}
    if broken:
        name, failure = "web.py" if broken == "lifespan" else broken, f"raise ValueError('broken {broken}')"
        texts[name] = texts[name].replace("# LIFESPAN", failure) if broken == "lifespan" else failure
        (folder / name).write_text(texts.pop(name))
    for name, text in texts.items():
        (folder / name).write_text(text)
    graphs = dict.fromkeys(["agent", word], "./agent.py:graph")
    (folder / "langgraph.json").write_text(json.dumps(CONFIG | {"graphs": graphs}))


def say(server, thread=None):
    return [
        item["content"] for item in server.client.runs.wait(thread, "agent", input={"messages": ["hi"]})["messages"]
    ]


def words(server):
    """What the graph, the auth handlers, the app and the default assistants say."""
    (named,) = {assistant["graph_id"] for assistant in server.client.assistants.search()} - {"agent"}
    return [say(server)[-1], server.client.threads.create()["metadata"]["signed"], server.http.get("/word").text, named]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder, "one")
    with Server(
        folder, command="dev", args=["--python", PYTHON], backend="postgres", env={"CAIRN_WORKERS": 2}
    ) as started:
        yield started


def at_rest(server):
    log = server.log
    return log.count("reloading") == log.count("the edit did not load") + log.count("reloaded")


@pytest.mark.parametrize(
    "broken",
    [
        "security.py",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("agent.py", "web.py", "lifespan", "saver.py")),
    ],
)
def test_a_reload_that_fails_changes_nothing(server, broken):
    thread = server.client.threads.create()["thread_id"]
    say(server, thread)
    write(server.config.parent, "two", broken)
    eventually(lambda: f"broken {broken}" in server.log and at_rest(server), "the reload to fail")
    assert words(server) == ["one"] * 4
    # A new checkpointer would have forgotten the thread.
    assert say(server, thread) == ["hi", "one", "hi", "one"]
    # A worker that the load made the pool start would import the edited graph.
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: say(server)[-1], range(40))) == {"one"}


@pytest.mark.long
def test_the_next_good_edit_changes_everything(server):
    write(server.config.parent, "three")
    eventually(lambda: "reloaded" in server.log and at_rest(server) and words(server) == ["three"] * 4, "the reload")
