"""Whether anything creeps up under a steady mix of work."""

import asyncio
import itertools
import os
import statistics
import time

import pytest

from infrastructure import Postgres
from scale_support import open_stream, replica, usage
from sdk_support import say

pytestmark = [pytest.mark.long, pytest.mark.timeout(0)]

MINUTES = float(os.environ.get("BENCH_MINUTES", "15"))
VISITS_PER_SECOND = float(os.environ.get("BENCH_RATE", "4"))
PERIODS = 5
# What the last period's median may exceed the second's by, beyond a tenth. The first is the warm-up.
SLACK = {"server MiB": 2, "workers MiB": 2, "goroutines": 10, "open files": 10, "connections": 3, "queue ms": 10}


async def chat(client, thread):
    for turn in range(3):
        values = await client.runs.wait(thread, "chat", input=say(f"question {turn}"))
    assert len(values["messages"]) == 12
    assert (await client.threads.get_state(thread))["values"] == values
    assert len(await client.threads.get_history(thread, limit=5)) == 5


async def stream(client, thread):
    parts = client.runs.stream(thread, "tokens", input={"n": 50}, stream_mode="messages-tuple", stream_resumable=True)
    assert sum([part.event == "messages" and bool(part.data[0]["content"]) async for part in parts]) == 50


async def leave_a_stream(client, thread):
    body = {"assistant_id": "steps", "input": {"n": 20, "sleep_ms": 500}, "on_disconnect": "cancel"}
    reader, writer = await open_stream(client.http.client.base_url.port, "POST", f"/threads/{thread}/runs/stream", body)
    await reader.readuntil(b"event: values")
    writer.close()


async def approve(client, thread):
    assert "__interrupt__" in await client.runs.wait(thread, "approve", input={"question": "Ship?"})
    assert (await client.runs.wait(thread, "approve", command={"resume": "yes"}))["decision"] == "yes"


async def schedule(client, thread):
    run = await client.runs.create(thread, "echo", input=say("later"), after_seconds=1)
    assert (await client.runs.join(thread, run["run_id"]))["messages"][-1]["content"] == "echo: later"


async def cancel(client, thread):
    run = await client.runs.create(thread, "steps", input={"n": 20, "sleep_ms": 5000})
    await client.runs.cancel(thread, run["run_id"], wait=True)
    await client.threads.delete(thread)


async def fail(client, thread):
    assert "__error__" in await client.runs.wait(thread, "fail", input=say("go"), raise_error=False)


async def remember(client, thread):
    assert (await client.runs.wait(None, "memory", input={"key": thread, "text": "kept"}))["recalled"] == "kept"
    assert len(await client.threads.search(metadata={"visit": "remember"}, limit=1)) == 1


VISITS = (chat, stream, leave_a_stream, approve, schedule, cancel, fail, remember)


async def load(server):
    """Visits begin on time, however long the earlier ones take."""

    async def visit(work):
        await work(client, (await client.threads.create(metadata={"visit": work.__name__}))["thread_id"])

    client, began, count = server.async_client(), time.monotonic(), int(MINUTES * 60 * VISITS_PER_SECOND)
    async with asyncio.TaskGroup() as visits:
        for number, work in zip(range(count), itertools.cycle(VISITS)):
            await asyncio.sleep(began + number / VISITS_PER_SECOND - time.monotonic())
            visits.create_task(visit(work))
    return count


def medians(values):
    edges = [len(values) * period // PERIODS for period in range(PERIODS + 1)]
    return [statistics.median(values[start:end]) for start, end in itertools.pairwise(edges)]


async def test_a_mixed_load_leaves_everything_flat():
    with Postgres(fsync=True) as postgres, replica(postgres) as server:
        samples, visits = [], asyncio.create_task(load(server))
        while not (await asyncio.wait([visits], timeout=3.1))[0]:
            samples.append(await asyncio.to_thread(usage, server))
        count = visits.result()
        # Only the scheduled runs go through the queue; the others are claimed as they are made.
        waits = server.sql(
            "SELECT 1000 * date_part('epoch', started_at - due_at) FROM runs WHERE due_at > created_at ORDER BY due_at"
        )
    series = {name: [sample[name] for sample in samples] for name in samples[0]} | {"queue ms": [w for (w,) in waits]}
    periods = {name: medians(series[name]) for name in SLACK}
    print(f"\n{count:,} visits in {MINUTES:g} minutes; medians of each fifth:")
    for name, values in periods.items():
        print(f"{name:12}", *(f"{value:7.1f}" for value in values))
    assert not [name for name, values in periods.items() if values[-1] > 1.1 * values[1] + SLACK[name]]
