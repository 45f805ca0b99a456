"""Applies a state update within the step that a thread waits in, if a new checkpoint could not mend the thread."""

import copy
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, LastValue, UntrackedValue
from pydantic import ValidationError

from . import internals, mends
from .fitting import Step, read_step
from .internals import COMMAND_TASK, INTERRUPT, NO_WRITES, OVERWRITE
from .link import Json
from .missing_nodes import finished_tasks
from .renames import kept_namespace
from .rerouting import conflict_with
from .state_schema import check_values
from .state_upgrade import unknown_values


async def mend(graph: Any, root: RunnableConfig, update: Json, config: RunnableConfig) -> RunnableConfig | None:
    """Returns the checkpoint that it has mended, or None if the update is an ordinary one. Edges get the config."""
    updates, at = [item for superstep in update["supersteps"] for item in superstep], update["checkpoint"]
    changes = updates[0].get("values") if len(updates) == 1 and not updates[0].get("as_node") else None
    if not changes or not isinstance(changes, dict) or isinstance(internals.state_keys(graph), str):
        return None
    head = await read_step(graph, root, graph.checkpointer)
    step = head and next((step for step in head.walk() if _is_at(step, at)), None)
    if head is None or step is None:
        return None
    upgrade_fails = graph.checkpointer.upgrading.has_failed
    other_code = head.saved.metadata.get("graph_fingerprint", update["fingerprint"]) != update["fingerprint"]
    is_stuck = _cannot_go_on(head, other_code=other_code, upgrade_fails=upgrade_fails)
    if not is_stuck and not (other_code and _is_under_way(head)):
        return None
    unfit = {key for found in step.walk() for key in _unfit_keys(found)}
    # A task that is not given the state can go on with any, so only an update of the refused key is a repair.
    if not is_stuck and unfit.isdisjoint(changes):
        return None
    # Nothing is written until every graph has accepted its values.
    planned = [(found, values) for found, values in _plan(step, changes, {}) if values]
    if not planned:
        raise ValueError(f"the state has no key {next(iter(changes))!r}")
    for found, values in planned:
        # Nothing tells which value a state function fails on.
        user = await conflict_with(found, values, config, only_repairs=upgrade_fails or values.keys() <= unfit)
        if user and not is_stuck:
            # The key may be one that the older code had too, and that was left for a client to set.
            return None
        if user:
            raise ValueError(
                f"the update changes what {user} has used: leave that value out of the mend,"
                " or name a node in as_node to drop the waiting tasks and go on after that node"
            )
    for found, values in planned:
        await mends.store(graph.checkpointer, found.graph, found.saved, values, found.functions)
    return step.snapshot.config


def _is_at(step: Step, at: Json) -> bool:
    namespace = at.get("checkpoint_ns") or ""
    if step.graph.checkpointer is True:
        namespace = kept_namespace(namespace)
    return step.namespace == namespace and at.get("checkpoint_id") in (None, "", step.saved.checkpoint["id"])


def _cannot_go_on(head: Step, *, other_code: bool, upgrade_fails: bool) -> bool:
    """A state that its own code has spoilt needs no mend, if the step has nothing to lose."""
    refused = any(step.problem for step in head.walk())
    return head.does_not_load or (refused and other_code) or ((refused or upgrade_fails) and _is_under_way(head))


def _unfit_keys(step: Step) -> set[str]:
    """The keys whose values a channel or a schema refuses, and those that a schema requires and the state lacks."""
    errors = [step.problem]
    try:
        check_values(step.graph, step.snapshot.values, step.graph.channels)
    except Exception as error:  # a validator may raise anything
        errors.append(error)
    problems = [problem for error in errors if isinstance(error, ValidationError) for problem in error.errors()]
    return {*step.refused, *(str(problem["loc"][0]) for problem in problems if problem["loc"])}


def _is_under_way(step: Step) -> bool:
    """Tells whether a new checkpoint would lose a question, a task's result or a subgraph's steps."""
    finished = finished_tasks(step.saved) - {COMMAND_TASK}
    asked = any(channel == INTERRUPT for _, channel, _ in step.saved.pending_writes or ())
    return any(task.id not in finished for task in step.snapshot.tasks) and bool(asked or finished or step.inner)


def _plan(step: Step, changes: Json, inherited: Json) -> Iterator[tuple[Step, Json]]:
    """Yields each graph's new values. A waiting subgraph has its own copy of the state, which needs them too."""
    old = step.snapshot.values
    values = {key: value for key, value in inherited.items() if _has_key(step, key)}
    values |= {key: _changed(step, key, change) for key, change in changes.items() if _has_key(step, key)}
    for key, value in values.items():
        _require_loading(step.graph.channels[key], key, value)
    check_values(step.graph, old | values, values)
    # A state function may fail on a value that the schema no longer has.
    values |= {key: changes[key] for key in changes.keys() & unknown_values(step.graph, step.saved).keys()}
    yield step, values
    for inner in step.inner:
        own = inner.snapshot.values
        # A value that the subgraph has changed is its own.
        shared = {key: value for key, value in values.items() if key not in own or own[key] == old.get(key)}
        unknown = {key: change for key, change in changes.items() if not _has_key(step, key)}
        yield from _plan(inner, unknown, shared if inner.is_node else {})


def _has_key(step: Step, key: str) -> bool:
    channel = step.graph.channels.get(key)
    is_stored = isinstance(channel, BaseChannel) and not isinstance(channel, UntrackedValue)
    return is_stored and key in internals.state_keys(step.graph)


def _changed(step: Step, key: str, change: Any) -> Any:
    channel, old = step.graph.channels[key], step.snapshot.values
    if isinstance(change, dict) and change.keys() == {OVERWRITE}:
        return change[OVERWRITE]
    if isinstance(channel, LastValue):
        return change
    advice = f'to replace the value of {key!r}, send {{"{OVERWRITE}": ...}}'
    if key in step.refused:
        raise ValueError(f"nothing can be added to what is stored: {advice}")
    if _has_output_in(step, key):
        raise ValueError(f"a finished node's output would be added again on a replay: leave {key!r} out, or {advice}")
    # A reducer may alter what it is given.
    channel = channel.from_checkpoint(copy.deepcopy(old[key])) if key in old else copy.deepcopy(channel)
    try:
        channel.update([copy.deepcopy(change)])
    except (TypeError, AttributeError) as error:
        raise TypeError(f"{error}: {advice}") from error
    return channel.get()


def _has_output_in(step: Step, key: str) -> bool:
    """Tells whether a value may hold what a task of this step has written. A state function may move that anywhere."""
    finished = finished_tasks(step.saved) - {COMMAND_TASK}
    written = [channel for task, channel, _ in step.saved.pending_writes or () if task in finished]
    return key in written or bool(step.functions and NO_WRITES in written and step.snapshot.values.get(key))


def _require_loading(channel: Any, key: str, value: Any) -> None:
    try:
        if (loaded := channel.from_checkpoint(value)).is_available():
            loaded.get()
    except Exception as error:
        raise ValueError(f"the channel of {key!r} cannot hold a value of type {type(value).__name__}") from error
