"""What open streams cost, and that they still deliver."""

import asyncio
import resource

import pytest

from infrastructure import Postgres
from scale_support import open_stream, replica, usage
from sdk_support import new_thread, say

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

STREAMS = 5000
CLIENTS = 10
IDLE_SECONDS = 10


async def in_groups(work, items):
    results = []
    for start in range(0, len(items), CLIENTS):
        results += await asyncio.gather(*map(work, items[start : start + CLIENTS]))
    return results


async def test_a_stream_costs_about_the_same_among_500_and_5000():
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    async def follow(thread):
        return thread, *await open_stream(server.port, "GET", f"/threads/{thread}/stream")

    async def hear_a_run(stream):
        thread, reader, _ = stream
        await client.runs.create(thread, "echo", input=say(thread))
        await asyncio.wait_for(reader.readuntil(f"echo: {thread}".encode()), 120)

    with Postgres(fsync=True) as postgres, replica(postgres) as server:
        client, streams, mebibytes = server.async_client(), [], {}
        threads = [new_thread(server.client) for _ in range(STREAMS)]
        before = usage(server)
        for count in (STREAMS // 10, STREAMS):
            streams += await in_groups(follow, threads[len(streams) : count])
            opened = usage(server)
            await asyncio.sleep(IDLE_SECONDS)
            held = usage(server)
            assert held["streams"] == count
            mebibytes[count] = held["server MiB"] - before["server MiB"]
            print(
                f"\n{count:,} streams: {held['server MiB']:.0f} MiB, {mebibytes[count] * 1024 / count:.0f} KiB and "
                f"{(held['goroutines'] - before['goroutines']) / count:.1f} goroutines each, "
                f"{held['connections']} connections, "
                f"{(held['CPU seconds'] - opened['CPU seconds']) / IDLE_SECONDS:.1%} of a core while idle"
            )
        await in_groups(hear_a_run, streams[::50])
        for _, _, writer in streams:
            writer.close()
        async with asyncio.timeout(60):
            while usage(server)["goroutines"] > before["goroutines"] + 100:  # noqa: ASYNC110
                await asyncio.sleep(0.5)
    # Resident memory can be twice the live heap, depending on when Go last collected.
    assert mebibytes[STREAMS] / STREAMS <= 2 * mebibytes[STREAMS // 10] / (STREAMS // 10)
