"""Checks that a run's resume value answers a pending interrupt, and fails the run if it does not."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot

from . import internals
from .internals import INTERRUPT
from .link import Json
from .missing_nodes import finished_tasks, start_of
from .run_saver import RunSaver, interrupt_ids
from .views import view

PAGE = 10
ANY_ID = re.compile("[0-9a-f]{32}")
# A JavaScript client that uses a missing id as a key sends one of these.
MISSING_IDS = ("undefined", "null")
# A shorter key could be part of an id by chance.
MIN_ID_LENGTH = 8


class UnknownInterruptError(Exception):
    """Has the name and the fields of the library's own error, which older versions do not have."""

    def __init__(self, message: str, interrupt_ids: list[str], pending_ids: list[str]) -> None:
        super().__init__(message)
        self.reason, self.interrupt_ids, self.pending_ids = "not_pending", interrupt_ids, pending_ids


async def check_answer(graph: Any, run: Json, resume: Any, saver: RunSaver) -> Any:
    """Returns the resume value to give the graph, and prepares the saver for it. Nothing has been written yet."""
    start, viewed = start_of(run["config"]), view(graph)
    at_head = await _is_head(start, saver)
    if at_head:
        start["configurable"].pop("checkpoint_id", None)
    snapshot = await _with_interrupted_subgraphs(viewed, start, viewed.checkpointer)
    if not run.get("recovery", {}).get("answered"):
        saver.reopen(dict(_failed_tasks(snapshot)))
    # After a goto, the interrupts of nodes that the graph no longer has are not pending.
    tasks = [task for task in snapshot.tasks if task.name in graph.nodes]
    saver.hide_abandoned({item.id for task in tasks for item in task.interrupts})
    waiting = {item.id for task in tasks if task.id not in saver.finished_tasks for item in task.interrupts}
    if waiting and run["answers_by_id"]:
        if not at_head and await _step_has_finished(snapshot, saver):
            waiting = set()
        elif any(map(_may_be_stale, tasks)):
            waiting -= await _stale_interrupts(snapshot, saver)
    pending = sorted(waiting)

    if not run["answers_by_id"]:
        if run["strict_resume"] and at_head and not pending:
            raise UnknownInterruptError("No interrupt is pending", [], [])
        if "recovery" not in run and isinstance(resume, dict) and any(_looks_like_id(key, pending) for key in resume):
            wrong = sorted(resume.keys() - waiting)
            raise UnknownInterruptError(
                f"no interrupt with the id {json.dumps(wrong[0])} is pending: copy ids exactly, and put no other"
                " key beside them. No answer was applied",
                wrong,
                pending,
            )
        return resume
    if "recovery" in run:
        # The first attempt was checked. The library would give an answer that it has used to the node's next question.
        return {name: answer for name, answer in resume.items() if name in pending or not at_head}
    if unknown := sorted(resume.keys() - waiting):
        raise UnknownInterruptError(
            f"interrupt {unknown[0]} is not pending: it has been answered, or was never asked. No answer was applied",
            unknown,
            pending,
        )
    return resume


def _looks_like_id(key: str, pending: list[str]) -> bool:
    """The library would take a map with a miscopied id for a bare answer, and hand all of it to the waiting node."""
    text = key.strip().lower()
    if text in MISSING_IDS or ANY_ID.fullmatch(text):
        return True
    # A UUID has as many digits as an id, so dashes are overlooked only for an id that is pending.
    digits = text.replace("-", "")
    return len(digits) >= MIN_ID_LENGTH and any(digits in name for name in pending)


async def _with_interrupted_subgraphs(graph: Any, config: Any, saver: Any) -> StateSnapshot:
    """Unlike the library's subgraphs=True, this reads only local subgraphs that have an interrupt."""
    snapshot: StateSnapshot = await graph.aget_state(internals.with_checkpointer(config, saver))
    tasks = list(snapshot.tasks)
    for number, task in enumerate(tasks):
        if not (task.interrupts and task.state):
            continue
        if isinstance(inner := internals.subgraphs_of(graph.nodes[task.name])[0], Pregel):
            tasks[number] = task._replace(state=await _with_interrupted_subgraphs(inner, task.state, saver))
    return snapshot._replace(tasks=tuple(tasks))


def _may_be_stale(task: PregelTask) -> bool:
    """A task holds a copy of the interrupt of its subgraph or @task, even after that has failed or been updated."""
    if task.error or not isinstance(inner := task.state, StateSnapshot):
        return bool(task.error)
    return (inner.metadata or {}).get("source") == "update" or any(map(_may_be_stale, inner.tasks))


async def _stale_interrupts(root: StateSnapshot, saver: RunSaver) -> set[str]:
    """The interrupts within the root's step whose own task has finished, or whose subgraph has a newer checkpoint."""
    found: set[str] = set()
    namespaces: set[str] = set()

    def note(saved: Any) -> None:
        namespace = saved.config["configurable"]["checkpoint_ns"]
        finished = finished_tasks(saved)
        for task, channel, value in saved.pending_writes:
            if channel == INTERRUPT and (task in finished or namespace in namespaces):
                found.update(interrupt_ids(value))
        namespaces.add(namespace)

    note(await saver.aget_tuple(root.config))
    at = root.config["configurable"]
    async for saved in _newest_first(saver, {"thread_id": at["thread_id"]}, {"parents": {"": at["checkpoint_id"]}}):
        note(saved)
    return found


def _failed_tasks(snapshot: StateSnapshot) -> Iterator[tuple[str, str]]:
    """The ids and namespaces of the tasks that have asked a question and have failed or been cancelled."""
    parent = snapshot.config["configurable"].get("checkpoint_ns")
    for task in snapshot.tasks:
        if task.error and task.interrupts:
            yield task.id, "|".join(filter(None, [parent, f"{task.name}:{task.id}"]))
        if isinstance(task.state, StateSnapshot):
            yield from _failed_tasks(task.state)


async def _is_head(start: RunnableConfig, saver: RunSaver) -> bool:
    at = start["configurable"]
    if "checkpoint_id" not in at:
        return True
    head = await saver.aget_tuple({"configurable": {"thread_id": at["thread_id"], "checkpoint_ns": ""}})
    return head is None or head.checkpoint["id"] == at["checkpoint_id"]


async def _step_has_finished(start: StateSnapshot, saver: RunSaver) -> bool:
    """Whether a run has finished the checkpoint's step. With exit durability, only the next checkpoint shows that."""
    at = start.config["configurable"]
    async for saved in _newest_first(saver, {"thread_id": at["thread_id"], "checkpoint_ns": ""}):
        if saved.checkpoint["id"] == at["checkpoint_id"]:
            break
        parent = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
        if parent == at["checkpoint_id"] and saved.metadata.get("source") == "loop":
            return True
    return False


async def _newest_first(saver: RunSaver, within: Json, metadata: Json | None = None) -> AsyncIterator[CheckpointTuple]:
    """Lists in pages, since each checkpoint comes with the whole state."""
    config: RunnableConfig = {"configurable": within}
    before = None
    while page := [saved async for saved in saver.alist(config, filter=metadata, before=before, limit=PAGE)]:
        for saved in page:
            yield saved
        before = page[-1].config
