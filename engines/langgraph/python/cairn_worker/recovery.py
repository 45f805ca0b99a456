"""The parts of retrying a run that need the graph. The server decides the rest."""

import base64
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot

from . import internals
from .internals import SENDS
from .link import Json
from .project import Graph
from .run_saver import RunSaver, interrupt_ids


def without_used_answers(command: Json, recovery: Json, saver: RunSaver) -> Json:
    """Leaves a resume map only the answers that no task has taken. The library would use one again."""
    used: set[str] = set()
    for value in recovery["answered"]:
        interrupts = saver.serde.loads_typed((value["type"], base64.b64decode(value["data"])))
        used |= interrupt_ids(interrupts)
    if not used or not isinstance(command.get("resume"), dict):
        return command
    return command | {"resume": {key: answer for key, answer in command["resume"].items() if key not in used}}


async def pause_is_committed(graph: Graph, root: RunnableConfig, run: Json, saver: RunSaver) -> bool:
    head = await graph.aget_state(root, subgraphs=True)
    waiting = [task for task in head.tasks if task.id not in saver.finished_tasks]
    if waiting and all(task.id in run["recovery"]["paused_tasks"] and not _is_half_done(task) for task in waiting):
        return True
    return await _stopped_at_interrupt_after(graph, head, run["interrupt_after"], saver)


def _is_half_done(task: PregelTask) -> bool:
    """A subgraph counts as paused once one of its tasks has asked, even if another was stopped for a hand-over."""
    if not isinstance(inner := task.state, StateSnapshot):
        return False
    waiting = [task for task in inner.tasks if task.name in inner.next and not task.result and not task.error]
    return any(not task.interrupts or _is_half_done(task) for task in waiting)


async def _stopped_at_interrupt_after(graph: Any, head: StateSnapshot, requested: Any, saver: RunSaver) -> bool:
    """An interrupt_after breakpoint is not recorded, so this works out which nodes ran in the last step."""
    nodes = requested or graph.interrupt_after_nodes
    made_by_a_step = head.metadata is not None and head.metadata.get("source") == "loop"
    if nodes and made_by_a_step and head.config["configurable"]["checkpoint_id"] in saver.recovered:
        ran = await _nodes_of_last_step(graph, head, saver) - {"__start__"}
        if ran and (nodes == "*" or not ran.isdisjoint(nodes)):
            return True
    subgraphs = dict(graph.get_subgraphs())
    for task in head.tasks:
        inner = subgraphs.get(task.name)
        if not isinstance(inner, Pregel) or not isinstance(task.state, StateSnapshot):
            continue
        if task.id not in saver.finished_tasks and await _stopped_at_interrupt_after(inner, task.state, None, saver):
            return True
    return False


async def _nodes_of_last_step(graph: Any, head: Any, saver: RunSaver) -> set[str]:
    if head.parent_config:
        parent = await graph.aget_state(internals.with_checkpointer(head.parent_config, saver))
        if parent.metadata and parent.metadata["step"] == head.metadata["step"] - 1:
            return {task.name for task in parent.tasks}
    # With exit durability the step before was never saved. The last nodes are those that saw the newest version.
    saved: Any = await saver.aget_tuple(head.config)
    versions = saved.checkpoint["channel_versions"]
    if versions.get(SENDS) == max(versions.values()):
        # A Send's task records no version, so assume any node ran. An extra pause is safer than a missed one.
        return set(graph.nodes)
    newest = internals.newest_versions_seen(saved.checkpoint)
    seen = {node: version for node, version in newest.items() if node in graph.nodes}
    return {node for node, version in seen.items() if version == max(seen.values())}
