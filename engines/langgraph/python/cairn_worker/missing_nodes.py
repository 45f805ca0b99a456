"""Refuses to go on with a thread that waits at a node which its graph has lost. The library would just finish."""

import contextlib
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel

from . import internals, stored_tasks
from .internals import COMMAND_TASK, JOIN, NOT_OUTPUT, SENDS, TRIGGER, triggered_nodes
from .renames import kept_namespace, path_of


class MissingNodeError(Exception):
    """The server recognizes this class by its name, and then leaves a paused thread unchanged."""


async def require_nodes(graph: Any, viewed: Any, start: RunnableConfig, *, redirects: bool = False) -> None:
    """Checks the root checkpoint that a run goes on from, and the subgraphs that wait there.

    `viewed` is the graph's view. A run that redirects with a goto abandons the root's lost nodes. But the library
    still resumes each waiting subgraph, which would finish without its lost node and let the graph go on.
    """
    await _require(graph, viewed, start, viewed.checkpointer, redirects=redirects)


def lost_nodes(graph: Any, saved: CheckpointTuple) -> list[str]:
    """The nodes that a checkpoint waits at and the graph lacks. After a goto, only its targets count."""
    stored_tasks.fit(graph, saved)
    if not (targets := gotos(saved)):
        return sorted(set(triggered_nodes(saved.checkpoint["channel_values"])) - graph.nodes.keys() - {"__end__"})
    # Commands pile up on a checkpoint, so a later goto may have replaced one whose node is gone too.
    nodes = set(triggered_nodes(targets))
    return sorted(nodes - {"__end__"}) if nodes.isdisjoint(graph.nodes) else []


def gotos(saved: CheckpointTuple) -> dict[str, list[Any]]:
    """A command's goto stays among the checkpoint's writes until the step ends. These are its writes, by channel."""
    found: dict[str, list[Any]] = {}
    for task, name, value in saved.pending_writes or ():
        if task == COMMAND_TASK and (name == SENDS or name.startswith(TRIGGER)):
            found.setdefault(name, []).append(value)
    return found


def finished_tasks(saved: CheckpointTuple) -> set[str]:
    """Goes by the writes, because older libraries also give a `result` to a task that has only taken an answer."""
    return {task for task, channel, _ in saved.pending_writes or () if channel not in NOT_OUTPUT}


async def _explain(viewed: Any, saved: CheckpointTuple, missing: list[str]) -> str:
    at = saved.config["configurable"]
    namespace = at.get("checkpoint_ns", "")
    where, goto = (f"the subgraph {namespace!r}", "") if namespace else ("the graph", " or a command with goto")
    finished = await _finished_nodes(viewed, saved)
    node = min(missing, key=finished.__contains__)
    stands = (
        f"checkpoint {at['checkpoint_id']} {'holds the result of' if node in finished else 'waits at'} node {node!r}"
    )
    otherwise = f"send new input{goto}, or restore an earlier checkpoint"
    if merged := stored_tasks.merged_into(saved, node):
        return (
            f"{stands} beside another node, and {where} has both merged into {merged!r}, which cannot go on as two:"
            f" finish the step on code that has both, {otherwise}"
        )
    key = ":".join([*path_of(namespace), node])
    return (
        f"{stands}, which {where} no longer has: bring the node back, {otherwise}."
        f' If it was renamed, declare "renamed_nodes": {{"{key}": "<its new name>"}} in cairn.upgrades.<graph id>'
    )


async def _finished_nodes(viewed: Any, saved: CheckpointTuple) -> set[str]:
    """A join's source signs its write. Any other lost node is known by its task, which only the root's view has."""
    nodes = {value for _, to, value in saved.pending_writes or () if to.startswith(JOIN)}
    if (finished := finished_tasks(saved)) and not saved.config["configurable"].get("checkpoint_ns"):
        with contextlib.suppress(Exception):  # the state may not load either
            tasks = (await viewed.aget_state(saved.config)).tasks
            return {task.name for task in tasks} - {task.name for task in tasks if task.id not in finished}
    return nodes


async def _require(
    graph: Any, viewed: Any, config: RunnableConfig, saver: BaseCheckpointSaver[Any], *, redirects: bool = False
) -> None:
    saved = await saver.aget_tuple(config)
    if saved is None:
        return
    stored_tasks.fit(graph, saved)
    if not redirects and (missing := lost_nodes(graph, saved)):
        raise MissingNodeError(await _explain(viewed, saved, missing))
    waiting = set(triggered_nodes(saved.checkpoint["channel_values"]))
    subgraphs = {
        name: inner for name in waiting & graph.nodes.keys() for inner in internals.subgraphs_of(viewed.nodes[name])[:1]
    }
    if not subgraphs:
        return
    state = await viewed.aget_state(internals.with_checkpointer(saved.config, saver))
    for task in state.tasks:
        inner = subgraphs.get(task.name)
        if isinstance(inner, Pregel) and isinstance(task.state, dict) and task.id not in finished_tasks(saved):
            address = dict(task.state["configurable"])
            if inner.checkpointer is True:
                address["checkpoint_ns"] = kept_namespace(address["checkpoint_ns"])
            await _require(inner, inner, {"configurable": address}, saver)
