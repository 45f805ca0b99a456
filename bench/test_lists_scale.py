"""The peak memory of each process while a list of half a gigabyte or more is read."""

import contextlib

import pytest

from harness import Server
from list_support import MIB, drain, long_chat, needs_proc, noise, watching_memory

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600), needs_proc]
LIMIT_MIB = 300


def measure(server, what, method, path, **request):
    # Afresh, so that what making the data left in memory neither counts nor hides anything.
    server.stop()
    server.start()
    with watching_memory(server) as usage:
        size = drain(server, method, path, **request)
    peaks = ", ".join(f"{name} {before} to {peak} MiB" for name, (before, peak) in usage.items())
    print(f"\n{what}: {size / MIB:,.0f} MiB sent; {peaks}")
    assert size > 1.5 * LIMIT_MIB * MIB
    assert all(peak < LIMIT_MIB for _, peak in usage.values())


@pytest.mark.parametrize("graph", ["chat", "delta_chat"])
@pytest.mark.parametrize("language", ["python", "js"])
def test_the_whole_history_of_a_long_chat(language, graph):
    with contextlib.closing(Server("lists", language=language)) as server:
        thread = long_chat(server.start(), graph, messages=800, steps=400)
        stored = server.http.get(f"/threads/{thread}/storage").json()["total_bytes"]
        what = f"{language} {graph}, {stored / 1e6:.1f} MB stored"
        measure(server, what, "GET", f"/threads/{thread}/history", params={"limit": 1000})


def test_a_search_over_1000_threads_of_a_megabyte():
    with contextlib.closing(Server("lists")) as server:
        server.start()
        # Repeats keep the database small. The server still builds and sends each state whole.
        values = {"text": noise(MIB // 64) * 64}
        for _ in range(1000):
            thread = server.client.threads.create()["thread_id"]
            server.http.post(f"/threads/{thread}/checkpoints", json={"values": values}).raise_for_status()
        measure(server, "threads", "POST", "/threads/search", json={"limit": 1000})


def test_a_search_over_1000_store_items_of_a_megabyte():
    with contextlib.closing(Server("lists")) as server:
        server.start()
        for key in range(1000):
            server.client.store.put_item(["large"], str(key), {"text": "x" * MIB})
        measure(server, "store items", "POST", "/store/items/search", json={"limit": 1000})
