"""Finds the interrupts that wait for a run's resume value. The server judges whether that value answers them."""

from collections.abc import Iterator
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot

from . import internals
from .link import Call, Json
from .run_saver import RunSaver
from .state import root_of
from .stored_tasks import stored_name
from .views import view


class UnknownInterruptError(Exception):
    """Has the name and the fields of the library's own error, which older versions do not have."""

    def __init__(self, message: str, interrupt_ids: list[str], pending_ids: list[str]) -> None:
        super().__init__(message)
        self.reason, self.interrupt_ids, self.pending_ids = "not_pending", interrupt_ids, pending_ids


async def check_answer(graph: Any, call: Call, run: Json, resume: Any, saver: RunSaver) -> Any:
    """Returns the resume value to give the graph, and prepares the saver for it. Nothing has been written yet."""
    start, viewed = root_of(run["config"]) if run["at_head"] else run["start"], view(graph)
    snapshot = await _with_interrupted_subgraphs(viewed, start, viewed.checkpointer)
    if not run.get("recovery", {}).get("answered"):
        saver.reopen(dict(_failed_tasks(snapshot)))
    # After a goto, the interrupts of nodes that the graph no longer has are not pending.
    tasks = [task for task in snapshot.tasks if task.name in graph.nodes]
    saver.hide_abandoned({item.id for task in tasks for item in task.interrupts})
    waiting = {item.id for task in tasks if task.id not in saver.finished_tasks for item in task.interrupts}
    if waiting and run["answers_by_id"] and any(map(_may_be_stale, tasks)):
        waiting -= await saver.stale_interrupts(snapshot.config)

    verdict = (await call.aask("check_answer", [*waiting])).args
    if refusal := verdict["refusal"]:
        raise UnknownInterruptError(refusal["message"], refusal["interrupt_ids"], verdict["pending"])
    if run["answers_by_id"] and "recovery" in run and run["at_head"]:
        # The library would give an answer that the first attempt has used to the node's next question.
        return {name: answer for name, answer in resume.items() if name in verdict["pending"]}
    return resume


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


def _failed_tasks(snapshot: StateSnapshot) -> Iterator[tuple[str, str]]:
    """The ids and namespaces of the tasks that have asked a question and have failed or been cancelled."""
    parent = snapshot.config["configurable"].get("checkpoint_ns")
    for task in snapshot.tasks:
        if task.error and task.interrupts:
            yield task.id, "|".join(filter(None, [parent, f"{stored_name(task.id, task.name)}:{task.id}"]))
        if isinstance(task.state, StateSnapshot):
            yield from _failed_tasks(task.state)
