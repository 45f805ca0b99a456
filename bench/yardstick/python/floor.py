"""Times the named workloads in process, on the in-memory saver, and prints lines like those of bench/measure."""

import asyncio
import json
import statistics
import sys
import time
import uuid
from typing import Any

import graphs
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel

STEPS = 100
TOKENS = 2000


def saved(graph: Pregel) -> Pregel:
    return graph.copy({"checkpointer": InMemorySaver()})


def new_thread() -> dict[str, Any]:
    return {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": STEPS + 10}


def say(text: str) -> dict[str, Any]:
    return {"messages": [{"type": "human", "content": text}]}


async def milliseconds(graph: Pregel, given: dict[str, Any], thread: dict[str, Any]) -> float:
    began = time.perf_counter()
    await graph.ainvoke(given, thread)
    return (time.perf_counter() - began) * 1000


async def run_latency() -> dict[str, float]:
    graph = saved(graphs.echo)
    times = [await milliseconds(graph, say(f"hello {i}"), new_thread()) for i in range(1020)]
    return {"p50_ms": statistics.median(times[20:])}


async def steps() -> dict[str, float]:
    graph = saved(graphs.steps)
    times = [await milliseconds(graph, {"n": STEPS}, new_thread()) for _ in range(15)]
    return {"async_ms_per_step": statistics.median(times) / STEPS}


async def stream() -> dict[str, float]:
    graph, times = saved(graphs.tokens), []
    for _ in range(9):
        began = time.perf_counter()
        chunks = [chunk async for chunk, _ in graph.astream({"n": TOKENS}, new_thread(), stream_mode="messages")]
        times.append(time.perf_counter() - began)
        assert sum(bool(chunk.content) for chunk in chunks) == TOKENS
    return {"tokens_per_s": TOKENS / statistics.median(times)}


async def converse(graph: Pregel, turns: int) -> dict[str, float]:
    graph, thread = saved(graph), new_thread()
    times = [await milliseconds(graph, say(f"Question {i + 1}: what happened next?"), thread) for i in range(turns)]
    assert len((await graph.aget_state(thread)).values["messages"]) == 4 * turns
    return {"first20_p50_ms": statistics.median(times[:20]), "last20_p50_ms": statistics.median(times[-20:])}


WORKLOADS = {
    "run-latency": run_latency,
    "steps": steps,
    "stream": stream,
    "conversation": lambda: converse(graphs.chat, 200),
    "agent": lambda: converse(graphs.agent, 50),
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(json.dumps(asyncio.run(WORKLOADS[name]()) | {"workload": name, "ok": True}), flush=True)
