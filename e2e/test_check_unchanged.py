"""With unchanged code, `cairn check` finds nothing in the kinds of graphs that projects usually have."""

import json

import pytest

from check_support import check, copy_project
from harness import Server

pytestmark = pytest.mark.long

SHARED = ["agent", "functional", "chat", "channels", "typed", "record", "nested"]
GRAPHS = {"usual.py": [*SHARED, "deep"], "usual.ts": SHARED}
TURNS = 2


def answering(interrupts):
    approval = {"decisions": [{"type": "approve"}]}
    answers = {asked["id"]: "yes" if isinstance(asked["value"], str) else approval for asked in interrupts}
    return {"command": {"resume": answers}} if answers else {}


def leave_threads(client, graph, **options):
    """Leaves a thread at each pause, and at the end of each turn."""
    thread = client.threads.create()["thread_id"]
    for _ in range(TURNS):
        request, pauses = {"input": {"messages": [{"role": "user", "content": "Refund"}]}}, 0
        while True:
            client.runs.wait(thread, graph, **request, **options)
            state = client.threads.get_state(thread)
            thread = client.threads.copy(thread)["thread_id"]
            if not state["tasks"]:
                break
            request, pauses = answering(state["interrupts"]), pauses + 1
            assert pauses < 100, graph
        assert pauses, graph


@pytest.mark.parametrize("file", GRAPHS)
def test_nothing_is_found(tmp_path, file):
    config = copy_project("checked", tmp_path / "project") / "langgraph.json"
    graphs = {name: f"./{file}:{name}" for name in GRAPHS[file]}
    config.write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with Server(config) as server:
        for graph in graphs:
            for options in ({}, {"durability": "exit"}, {"interrupt_before": "*"}):
                leave_threads(server.client, graph, **options)
        done = check(server, config, "--json", "--all")
    found = done.report["problems"] + done.report["notices"]
    assert not found, "\n".join(f"{each['graph_id']}: {each['summary']}; {each['detail']}" for each in found)
