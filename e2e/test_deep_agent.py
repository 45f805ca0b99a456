"""An agent of the deepagents library, with a subagent, files and an approval."""

import itertools
import random

import pytest

from harness import Server, eventually
from sdk_support import new_thread, say, texts
from test_growth import bytes_of_records, bytes_on_disk

APPROVAL = {"resume": {"decisions": [{"type": "approve"}]}}


@pytest.fixture
def server(tmp_path):
    effects, hold = tmp_path / "effects", tmp_path / "hold"
    effects.touch()
    with Server("deep", env={"EFFECTS": effects, "HOLD": hold, "CAIRN_LEASE_SECONDS": 2}) as server:
        server.effects, server.hold = lambda: effects.read_text().splitlines(), hold
        yield server


def findings(topic):
    return random.Random(topic).randbytes(1000).hex()


@pytest.mark.long
def test_it_survives_a_kill_inside_its_subagent(server):
    thread = new_thread(server.client)
    server.hold.touch()
    run = server.client.runs.create(thread, "agent", input=say("owls"), durability="sync")
    eventually(lambda: "review owls" in server.effects(), "the subagent's last tool")
    server.kill()
    server.hold.unlink()
    client = server.start().client

    (question,) = client.runs.join(thread, run["run_id"])["__interrupt__"]
    assert question["value"]["action_requests"][0]["args"] == {"path": "/owls.md"}
    # Only the tool that the kill cut short ran again, and nothing is published unasked.
    assert server.effects() == ["research owls", "review owls", "review owls"]

    values = client.runs.wait(thread, "agent", command=APPROVAL)
    assert server.effects()[3:] == ["publish /owls.md"]
    assert values["files"]["/owls.md"]["content"] == findings("owls")
    assert [message["type"] for message in values["messages"]] == ["human", *["ai", "tool"] * 3, "ai"]
    assert findings("owls") in texts(values)[4]
    # The middleware's private key is no part of the output.
    assert client.threads.get_state(thread)["values"] == values | {"hitl_edited_tool_calls": {}}


@pytest.mark.long
def test_later_turns_cost_no_more_than_earlier_ones(server):
    thread, topics = new_thread(server.client), [f"topic{turn}" for turn in range(40)]
    sizes = {bytes_on_disk: [], bytes_of_records: []}
    for half in ([], topics[:20], topics[20:]):
        for topic in half:
            for body in ({"input": say(topic)}, {"command": APPROVAL}):
                answer = server.http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "agent"} | body)
                assert b"__error__" not in answer.raise_for_status().content, answer.text
        for measure, taken in sizes.items():
            taken.append(measure(server))
    for measure, taken in sizes.items():
        first, second = (after - before for before, after in itertools.pairwise(taken))
        print(f"growth of the deep agent, {measure.__name__}: {first:,} then {second:,}, {second / first:.2f} times")
        assert second <= 1.3 * first
    files = server.client.threads.get_state(thread)["values"]["files"]
    assert {path: file["content"] for path, file in files.items()} == {f"/{t}.md": findings(t) for t in topics}
