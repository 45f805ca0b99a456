"""This build opens the databases and archives that releases wrote, reads them as they did, and goes on.

The data is in e2e/releases, and is never written again. scripts/record-release adds that of a new release.
The tests of one dataset share a server, and those that only read come first.
"""

import contextlib
from dataclasses import dataclass

import pytest
from langgraph_sdk.client import SyncLangGraphClient

from auth_support import http_as, ok, sdk_as
from harness import Server, eventually
from portable_support import cairn
from releases.dataset import Dataset, datasets, say

# A later build may add fields to an answer, but not to what users stored.
USERS_DATA = {"values", "value", "result"}
NOT_IN_ARCHIVES = {"etag", "langgraph_auth_user", "langgraph_auth_user_id", "langgraph_auth_permissions"}
FORK_LOGS = {
    "left": ["heard trunk", "plain reply", "heard left", "plain reply"],
    "right": ["heard trunk", "plain reply", "heard right", "plain reply", "edited"],
}


@dataclass
class Opened:
    dataset: Dataset
    from_archive: bool
    server: Server
    client: SyncLangGraphClient


@pytest.fixture(
    scope="module",
    params=[(dataset, source) for dataset in datasets() for source in ("database", "archive")],
    ids=lambda param: f"{param[0]}-{param[1]}",
)
def opened(request):
    dataset, source = request.param
    with contextlib.ExitStack() as stack:
        server = Server("released", backend=dataset.backend, env=dataset.env)
        stack.push(server)
        if source == "database":
            dataset.restore(server)
        else:
            imported = cairn(server, "import", dataset.archive)
            assert imported.returncode == 0, imported.said
        server.start()
        yield Opened(dataset, source == "archive", server, sdk_as(server, dataset.credentials()))


@pytest.fixture(params=["python", "js"])
def made(request, opened):
    return next(made for made in opened.dataset.manifest() if made["graph"] == request.param)


@pytest.fixture
def client(opened):
    return opened.client


def as_released(answer, released, ignored):
    """The answer without the fields that the release did not have. Ignored fields take the release's value."""
    if isinstance(answer, list) and isinstance(released, list) and len(answer) == len(released):
        return [as_released(*pair, ignored) for pair in zip(answer, released, strict=True)]
    if not (isinstance(answer, dict) and isinstance(released, dict)):
        return answer
    shared = {key: answer[key] for key in released if key in answer}
    for key in shared.keys() - USERS_DATA:
        shared[key] = as_released(answer[key], released[key], ignored)
    return shared | {key: released[key] for key in ignored & released.keys()}


def assert_verified(server):
    verified = cairn(server, "verify")
    assert verified.returncode == 0, verified.said


def test_everything_reads_as_the_release_answered(opened, made):
    ignored = NOT_IN_ARCHIVES if opened.from_archive else set()
    with http_as(opened.server, opened.dataset.credentials()) as http:
        for recorded in made["answers"]:
            (method, path, body), released = recorded["request"], recorded["answer"]
            needs_embeddings = "query" in (body or {})
            if not (opened.from_archive and needs_embeddings):
                answer = ok(http.request(method, path, json=body))
                assert as_released(answer, released, ignored) == released, recorded["request"]


def test_it_verifies(opened):
    assert_verified(opened.server)


def test_it_is_hidden_from_another_user_only_under_auth(opened):
    bob = sdk_as(opened.server, opened.dataset.credentials("bob"))
    seen = [bob.threads.search(), bob.crons.search(), bob.assistants.search(name="Clerk")]
    seen.append(bob.store.search_items([])["items"])
    assert {bool(found) for found in seen} == {not opened.dataset.has_auth}


def test_the_paused_subgraph_takes_its_answer(client, made):
    result = client.runs.wait(made["paused"], made["graph"], command={"resume": {made["interrupt"]: "fine"}})
    assert (result["verdict"], result["log"]) == ("the draft is fine", ["heard ask", "plain reply"])


def test_both_branches_of_the_fork_go_on(client, made):
    for branch, tip in made["tips"].items():
        result = client.runs.wait(made["fork"], made["assistant"], input=say("more"), checkpoint_id=tip)
        assert result["log"] == [*FORK_LOGS[branch], "heard more", "warm reply"]
        assert [message["content"].split()[0] for message in result["messages"][::2]] == ["trunk", branch, "more"]


@pytest.mark.parametrize(
    ("name", "assistant", "word", "tone"),
    [("queued", "assistant", "queued", "warm"), ("handed_over", "graph", "slow", "plain")],
    ids=["queued", "handed_over"],
)
def test_an_unfinished_run_executes(opened, client, made, name, assistant, word, tone):
    thread = made[name]["thread_id"]
    if opened.from_archive:
        # An archive leaves out such a run with all that it wrote, so its input can be sent again.
        assert client.runs.list(thread) == []
        client.runs.wait(thread, made[assistant], input=say(word))
    else:
        client.runs.join(**made[name])
        assert client.runs.get(**made[name])["status"] == "success"
    assert client.threads.get_state(thread)["values"]["log"] == [f"heard {word}", f"{tone} reply"]
    assert client.store.get_item(["replies", made["graph"]], word)["value"] == {"word": word}


def test_the_cron_fires(client, made):
    thread = made["cron"]["thread_id"]
    run = eventually(lambda: client.runs.list(thread), "the cron to fire")[-1]
    assert run["metadata"]["cron_id"] == made["cron"]["cron_id"]
    assert client.runs.join(thread, run["run_id"])["log"][:2] == ["heard tick", "warm reply"]
    assert client.store.get_item(["replies", made["graph"]], "tick")["value"] == {"word": "tick"}


def test_the_assistant_takes_another_version(client, made):
    assert client.assistants.update(made["assistant"], name="Senior clerk")["version"] == 4


def test_an_item_can_be_replaced_and_found(client):
    client.store.put_item(["notes", "drinks"], "tea", {"text": "white tea", "stars": 1})
    found = client.store.search_items(["notes"], filter={"stars": {"$lt": 3}})["items"]
    assert [item["key"] for item in found] == ["tea", "coffee"]
    assert client.store.search_items(["notes"], query="tea", limit=1)["items"][0]["value"]["text"] == "white tea"


def test_old_and_new_records_verify_together(opened):
    assert_verified(opened.server)
