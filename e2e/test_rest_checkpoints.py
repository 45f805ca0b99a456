"""Cairn as the checkpoint store of an agent that runs elsewhere."""

import json
import random
import subprocess
import uuid
from urllib.parse import quote

import pytest

from harness import ROOT, Server
from integrity_support import CHECKPOINT, flip, records, restore, verify
from portable_support import diary
from retention_support import storage


@pytest.fixture(scope="module")
def server():
    with Server("portable") as started:
        yield started


class Agent:
    def __init__(self, server, thread=None):
        self.http, self.thread, self.head = server.http, thread or diary(server), None
        self.path = f"/threads/{self.thread}/checkpoints"

    def offer(self, values, **fields):
        return self.http.post(self.path, json={"parent_checkpoint_id": self.head, "values": values} | fields)

    def put(self, values, **fields):
        stored = self.offer(values, **fields).raise_for_status().json()
        self.head = stored["checkpoint_id"]
        return stored

    def get(self, name="latest"):
        return self.http.get(f"{self.path}/{quote(name, safe='')}")

    def list(self, **query):
        return self.http.get(self.path, params={"limit": 1000} | query).raise_for_status().json()


def test_the_thread_works_as_any_other(server):
    agent, client, word = Agent(server), server.client, uuid.uuid4().hex
    for step in range(3):
        agent.put({"step": step, "word": word})
    client.threads.update(agent.thread, metadata={"plan": "free"})
    assert client.threads.get_state(agent.thread)["checkpoint"]["checkpoint_id"] == agent.head
    assert [state["values"]["step"] for state in client.threads.get_history(agent.thread)] == [2, 1, 0]
    assert [found["values"] for found in client.threads.search(values={"word": word})] == [{"step": 2, "word": word}]

    copy = Agent(server, client.threads.copy(agent.thread)["thread_id"])
    client.threads.prune([agent.thread], strategy="keep_latest")
    copy.put({"step": 3}, parent_checkpoint_id=agent.head)
    assert [len(one.list()) for one in (agent, copy)] == [1, 4]
    assert agent.put({"step": 3, "word": word})["values"]["word"] == word


def test_a_thread_is_either_a_graphs_or_plain(server):
    plain, graphs = Agent(server), Agent(server, diary(server, "hello"))
    plain.put({"n": 1})
    for route, body in [("runs", {"assistant_id": "diary"}), ("state", {"values": {}})]:
        refused = server.http.post(f"/threads/{plain.thread}/{route}", json=body)
        assert (refused.status_code, "plain JSON" in refused.text) == (400, True)

    history = server.client.threads.get_history(graphs.thread)
    listed = graphs.list()
    assert [(one["checkpoint_id"], one["values"]) for one in listed] == [
        (state["checkpoint"]["checkpoint_id"], state["values"]) for state in history
    ]
    assert [graphs.get().json(), graphs.get(listed[1]["checkpoint_id"]).json()] == listed[:2]
    assert graphs.offer({}, parent_checkpoint_id=listed[0]["checkpoint_id"]).status_code == 400


def test_a_growing_state_is_stored_as_deltas(server):
    agent, messages, noise = Agent(server), [], random.Random(1)
    for _ in range(60):
        messages.append(noise.randbytes(1000).hex())
        agent.put({"messages": messages})
    assert storage(server, agent.thread)["total_bytes"] < 3 * len(json.dumps(messages))
    assert [one["values"]["messages"] for one in agent.list()] == [messages[:n] for n in range(60, 0, -1)]


def test_the_go_example_is_killed_and_resumes(server, tmp_path):
    binary, thread, tasks = tmp_path / "go-agent", str(uuid.uuid4()), [f"task number {n}" for n in range(40)]
    # With the flags of `make build`, whose compiled packages it then shares.
    build = ["env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-o", binary, "./examples/go-agent"]
    subprocess.run(build, cwd=ROOT, check=True)
    command = [binary, "-url", server.url, "-thread", thread]
    with subprocess.Popen([*command, "-pace", "300ms", *tasks], stdout=subprocess.PIPE, text=True) as first:
        assert [first.stdout.readline() for _ in range(2)] == ["step 1 is stored\n", "step 2 is stored\n"]
        first.kill()
    server.kill()
    server.start()

    said = subprocess.run([*command, "-pace", "0s"], capture_output=True, text=True, check=True).stdout.splitlines()
    assert 2 <= int(said[0].removeprefix("resuming after step ")) < len(tasks)
    assert said[-1] == "finished: 120 words"
    assert [one["values"]["done"] for one in Agent(server, thread).list()] == [tasks[:n] for n in range(40, 0, -1)]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_step_that_a_restore_undid_can_be_taken_again_under_its_id(server, damaged):
    agent = Agent(server)
    agent.put({"step": 1}, checkpoint_id="one")
    agent.put({"step": 2}, checkpoint_id="two")
    if damaged:
        flip(server, records(server, agent.thread, CHECKPOINT)[-1])
    restore(server, agent.thread, checkpoint_id="one")
    agent.head = None
    agent.put({"step": 1}, checkpoint_id="one")
    if not damaged:
        assert agent.offer({"step": "other"}, checkpoint_id="two").status_code == 409
    agent.put({"step": 2}, checkpoint_id="two")
    assert agent.get().json()["values"] == {"step": 2}
    agent.put({"step": 3}, checkpoint_id="three")
    assert [found["checkpoint_id"] for found in agent.list()] == ["three", "two", "one"]
    assert verify(server, agent.thread)["head_intact"]
