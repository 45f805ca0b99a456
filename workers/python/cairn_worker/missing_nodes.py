"""Refuses to go on with a thread that waits at a node which its graph has lost. The library would just finish."""

from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import Send

from .recovery import SENDS

TRIGGER = "branch:to:"
COMMAND_TASK = "00000000-0000-0000-0000-000000000000"


class MissingNodeError(Exception):
    """The server knows this by its name, and leaves the thread as it was."""


async def require_nodes(graph: Any, config: RunnableConfig) -> None:
    """Checks the root checkpoint that a run with this config goes on from, and the subgraphs that wait there."""
    start = config["configurable"]
    pinned = start.get("checkpoint_map", {}).get("") if start.get("checkpoint_ns") else start.get("checkpoint_id")
    root = {"thread_id": start["thread_id"], "checkpoint_ns": ""} | ({"checkpoint_id": pinned} if pinned else {})
    await _require(graph, {"configurable": root}, graph.checkpointer)


async def _require(graph: Any, config: RunnableConfig, saver: BaseCheckpointSaver[Any]) -> None:
    saved = await saver.aget_tuple(config)
    if saved is None or _redirected(saved):
        return
    at = saved.config["configurable"]
    waiting = set(_waiting(saved.checkpoint["channel_values"]))
    if missing := sorted(waiting - graph.nodes.keys() - {"__end__"}):
        where = f"the subgraph {at['checkpoint_ns']!r}" if at.get("checkpoint_ns") else "the graph"
        raise MissingNodeError(
            f"checkpoint {at['checkpoint_id']} waits at node {missing[0]!r}, which {where} no longer has:"
            " bring the node back, send new input or a command with goto, or restore an earlier checkpoint"
        )
    subgraphs = {name: inner for name in waiting & graph.nodes.keys() for inner in graph.nodes[name].subgraphs[:1]}
    if not subgraphs:
        return
    state = await graph.aget_state({"configurable": {**at, "__pregel_checkpointer": saver}})
    for task in state.tasks:
        inner = subgraphs.get(task.name)
        if isinstance(inner, Pregel) and isinstance(task.state, dict) and task.result is None:
            address = dict(task.state["configurable"])
            if inner.checkpointer is True:
                # A subgraph that keeps its state between calls has no task ids in its namespace.
                parts = address["checkpoint_ns"].split("|")
                address["checkpoint_ns"] = "|".join(part.partition(":")[0] for part in parts)
            await _require(inner, {"configurable": address}, saver)


def _redirected(saved: CheckpointTuple) -> bool:
    """An earlier command's goto stays among the checkpoint's writes until the step ends."""
    writes = saved.pending_writes or ()
    return any(task == COMMAND_TASK and (name == SENDS or name.startswith(TRIGGER)) for task, name, _ in writes)


def _waiting(channels: dict[str, Any]) -> Iterator[str]:
    """The nodes that a checkpoint's channels trigger."""
    for name, value in channels.items():
        if name.startswith(TRIGGER):
            yield name.removeprefix(TRIGGER)
        elif name.startswith("join:"):
            sources, _, node = name.removeprefix("join:").rpartition(":")
            # A deferred node's barrier is stored with a flag.
            arrived = value[0] if isinstance(value, tuple | list) and value else value
            if isinstance(arrived, set) and arrived >= set(sources.split("+")):
                yield node
        elif name == SENDS:
            yield from (item.node for item in value if isinstance(item, Send))
