"""Works out the state that a checkpoint holds, and puts another in its place without changing its tasks."""

import asyncio
import contextlib
import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START
from langgraph.types import StateSnapshot
from pydantic import ValidationError

from . import internals
from .internals import COMMAND_TASK, NO_WRITES, SENDS, is_state_key
from .link import Json, ServerError
from .state_schema import without_validation


class UpgradeError(Exception):
    """The server recognizes this class by its name and its message by its form, and leaves the thread unchanged."""


@contextlib.contextmanager
def blamed_on(reference: str, thread: str) -> Iterator[None]:
    try:
        yield
    except (ServerError, UpgradeError):
        raise
    except Exception as error:
        raise UpgradeError(f"upgrade {reference} failed on thread {thread}: {type(error).__name__}: {error}") from error


async def call_function(function: Callable[[Json], Any], values: Json) -> Json:
    # As with a node, one that blocks must not hold up the event loop.
    result = function(values) if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function, values)
    if inspect.isawaitable(result):
        result = await result
    if not isinstance(result, dict):
        raise TypeError(f"it returned a {type(result).__name__}, not a dict of the whole new state")
    return result


class Folded(NamedTuple):
    """What is part of a state already, and must not be applied to it again."""

    tasks: Sequence[str] = ()
    # How many of the writes that commands have made. Later commands add to those.
    commands: int = 0
    # The input that waits at __start__.
    input: bool = False


def foldable(saved: CheckpointTuple, *, tasks: bool, with_input: bool) -> Folded:
    writers = [task for task, channel, _ in saved.pending_writes or () if is_state_key(channel)]
    finished = sorted(set(writers) - {COMMAND_TASK}) if tasks else []
    given = saved.checkpoint["channel_values"].get(START)
    return Folded(finished, writers.count(COMMAND_TASK), with_input and isinstance(given, dict) and bool(given))


def _folded_places(saved: CheckpointTuple, folded: Folded) -> list[int]:
    """The positions of the folded writes among the checkpoint's, with the commands' first."""
    writes = [(at, task) for at, (task, to, _) in enumerate(saved.pending_writes or ()) if is_state_key(to)]
    commands = [at for at, task in writes if task == COMMAND_TASK][: folded.commands]
    return commands + [at for at, task in writes if task in folded.tasks]


def unknown_values(graph: Any, saved: CheckpointTuple) -> Json:
    """The stored values whose keys the graph's schema lacks."""
    values = saved.checkpoint["channel_values"]
    return {key: value for key, value in values.items() if is_state_key(key) and key not in graph.channels}


def plain_keys(graph: Any) -> list[str]:
    """The keys that have no reducer."""
    keys = internals.state_keys(graph) if internals.has_keyed_state(graph) else ()
    return [key for key in keys if isinstance(graph.channels[key], LastValue)]


def overwrite(values: Json, writes: Iterable[tuple[str, Any]], plain: Collection[str]) -> tuple[Json, list[str]]:
    """Takes writes to keys that the schema lacks. Returns the new values, and the keys that may need a reducer."""
    written: Json = {}
    unclear = []
    for key, value in writes:
        old = written.get(key, values.get(key))
        if key in plain or old is None or (isinstance(old, str | list | dict) and not old):
            written[key] = value
        else:
            unclear.append(key)
    return written, unclear


async def values_of(
    graph: Any, saved: CheckpointTuple, folded: Folded, plain: Collection[str], saver: BaseCheckpointSaver[Any]
) -> Json:
    """Returns a copy of the state, with the keys that the schema lacks."""
    stored, writes = saved.checkpoint["channel_values"], saved.pending_writes or []
    kept = [writes[at] for at in _folded_places(saved, folded)]
    if folded.input and not folded.tasks:
        kept += [(COMMAND_TASK, key, value) for key, value in stored[START].items()]
    known = [write for write in kept if write[1] in graph.channels]
    values = dict((await snapshot_of(graph, saved._replace(pending_writes=known), saver)).values)

    unknown = {key: internals.plain_value(value) for key, value in unknown_values(graph, saved).items()}
    versions = saved.checkpoint["channel_versions"]
    for key in internals.delta_channels(saved.metadata):
        if key in versions and key not in graph.channels and key not in stored:
            raise ValueError(f"the DeltaChannel {key!r} cannot be read without its reducer: keep it in the schema")
    written, unclear = overwrite(unknown, [(key, value) for _, key, value in kept if key not in graph.channels], plain)
    if unclear:
        raise ValueError(f"a write to {unclear[0]!r} may need its reducer: keep the key in the schema")
    return values | copy.deepcopy(unknown | written)


async def require_keys(graph: Any, saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]) -> None:
    """Raises if the state lacks a key that a waiting node requires. Any other key may yet be filled by a node."""
    triggers = {name: value for name, value in saved.checkpoint["channel_values"].items() if name != SENDS}
    nodes = [graph.nodes[name] for name in internals.triggered_nodes(triggers) if name in graph.nodes]
    if not (nodes := [node for node in nodes if internals.validator_of(node)]):
        return
    values = (await snapshot_of(graph, saved, saver)).values
    for node in nodes:
        validate: Any = internals.validator_of(node)
        try:
            validate({key: values[key] for key in internals.input_keys_of(node) if key in values})
        except ValidationError as error:
            if missing := [problem["loc"][0] for problem in error.errors() if problem["type"] == "missing"]:
                raise ValueError(f"its result lacks {missing[0]!r}, which the schema requires") from error


async def snapshot_of(graph: Any, saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]) -> StateSnapshot:
    """Has the library read a copy of a checkpoint, because reducers may alter what they are given."""
    checkpoint: Any = {**saved.checkpoint}
    copied = copy.deepcopy(saved._replace(checkpoint=checkpoint))
    reader = internals.copy_with(without_validation(graph), checkpointer=_OneCheckpoint(copied, saver))
    snapshot: StateSnapshot = await reader.aget_state(internals.with_checkpointer(_ANY_HEAD, reader.checkpointer))
    return snapshot


_ANY_HEAD = {"configurable": {"thread_id": "", "checkpoint_ns": ""}}


class _OneCheckpoint(BaseCheckpointSaver[Any]):
    def __init__(self, saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=saver.serde)
        self._saved, self._saver = saved, saver

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple:
        return self._saved

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Mapping[str, Any]:
        return await self._saver.aget_delta_channel_history(config=self._saved.config, channels=channels)


def stored_form(graph: Any, values: Json) -> Json:
    """Returns what a checkpoint would hold for the values whose keys the schema has."""
    keys = internals.state_keys(graph)
    return {key: _held_by(graph.channels[key], value) for key, value in values.items() if key in keys}


def _held_by(channel: Any, value: Any) -> Any:
    """Most channels store their value as it is. Any other is given it as its only write."""
    with contextlib.suppress(Exception):  # a channel may raise anything for what it did not store
        if (held := channel.from_checkpoint(value).get()) is value or held == value:
            return value
    empty = channel.copy()
    empty.update([value])
    return empty.checkpoint()


def replace_state(graph: Any, saved: CheckpointTuple, values: Json, folded: Folded, saver: Any) -> None:
    """Takes values in their stored form."""
    checkpoint, writes = saved.checkpoint, saved.pending_writes or []
    for at in _folded_places(saved, folded):
        # The task still counts as finished, and a later command's writes keep their indexes.
        writes[at] = (writes[at][0], NO_WRITES, None)
    if folded.input:
        checkpoint["channel_values"][START] = {}
    for key in filter(is_state_key, [*checkpoint["channel_versions"]]):
        checkpoint["channel_values"].pop(key, None)
        if key not in values:
            del checkpoint["channel_versions"][key]
    set_values(saved, values, saver)
    internals.snapshot_delta_channels(graph, saved.metadata, values)


def set_values(saved: CheckpointTuple, values: Json, saver: Any) -> None:
    """The new versions make the next checkpoint store the values, even in a checkpointer that keeps them by version."""
    versions = saved.checkpoint["channel_versions"]
    versions |= dict.fromkeys(values, saver.get_next_version(max(versions.values(), default=None), None))
    saved.checkpoint["channel_values"] |= values


def with_shared_changes(values: Json, shared: Collection[str], before: Json, after: Json) -> Json:
    """Gives a waiting subgraph the root's new values of the keys that they share. It would hand the old ones back."""
    absent = object()
    result = dict(values)
    for key in sorted(shared):
        old, new = before.get(key, absent), after.get(key, absent)
        if old == new:
            continue
        if values.get(key, old) != old:
            raise ValueError(f"it changes {key!r}, of which a waiting subgraph with another schema has its own value")
        result[key] = new
    return {key: value for key, value in result.items() if value is not absent}
