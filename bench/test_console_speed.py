"""How fast the console opens and scrolls a thread of 800 messages and 1,000 checkpoints."""

import json
import statistics

import pytest

from console_support import browse, run
from harness import Server

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]


def test_a_long_thread_opens_in_about_a_second():
    with Server("console") as server:
        thread = run(server, "long_chat", {"steps": 998, "turns": 200, "spread": True})
        assert len(server.client.threads.get(thread)["values"]["messages"]) == 800
        assert server.http.get(f"/threads/{thread}/storage").json()["checkpoints"]["count"] == 1000
        measured = json.loads(browse(["speed.js"], url=server.url, ids={"long": thread}))
    for name, milliseconds in measured.items():
        median, p95 = statistics.median(milliseconds), sorted(milliseconds)[len(milliseconds) * 95 // 100]
        print(f"{name}: median {median:.1f} ms, 95% within {p95:.1f} ms, longest {max(milliseconds):.1f} ms")
    assert statistics.median(measured["opening"]) < 1500
    assert statistics.median(measured["a frame of the conversation"]) < 34
    assert statistics.median(measured["a frame of the timeline"]) < 34
