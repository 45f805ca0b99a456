"""Tries a thread's stored values on a graph's channels and schemas, for `cairn check`."""

import contextlib
import copy
import dataclasses
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import ormsgpack
from langgraph.channels import BinaryOperatorAggregate, Topic, UntrackedValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import START
from langgraph.types import Send, StateSnapshot
from pydantic import BaseModel, ValidationError

from . import internals
from .encoding import text_of
from .internals import JOIN, TRIGGER
from .link import Json, Message, ServerError

# Objects of these modules load whatever a project does. Skipping them saves decoding a chat again.
LIBRARY_MODULES = ("langchain_core.", "langgraph.", "builtins", "datetime", "uuid")


def problem(cause: str, name: str, detail: str, *, silent: bool = False) -> Json:
    return {"cause": cause, "name": name, "detail": detail, "silent": silent}


def problem_from(cause: str, error: Exception, name: str = "") -> Json:
    if isinstance(error, ServerError):
        raise error
    if type(error).__name__ == "UpgradeError":
        return problem("failed_upgrade", "", str(error))
    return problem(cause, name, f"{type(error).__name__}: {text_of(error)}")


def refusals(cause: str, error: Exception, *, complete: bool = True) -> list[Json]:
    """Returns a problem for each key that a schema refuses. Unless the values are complete, they may lack keys."""
    if isinstance(error, ValidationError):
        # These messages leave out the values, which may be private.
        return [
            problem(cause, str(found["loc"][0]) if found["loc"] else "", found["msg"])
            for found in error.errors()
            if complete or found["type"] != "missing" or len(found["loc"]) > 1
        ]
    lacks_argument = isinstance(error, TypeError) and "required" in str(error)  # as a dataclass says it
    return [] if lacks_argument and not complete else [problem_from(cause, error)]


def changed_channels(graph: Any, saved: CheckpointTuple) -> Iterator[Json]:
    """A checkpoint does not say which kind of channel stored a value, so this goes by the value's form."""
    for name, value in saved.checkpoint["channel_values"].items():
        channel = graph.channels.get(name)
        if channel is None:
            continue
        if name.startswith((TRIGGER, JOIN)):
            was_deferred = isinstance(value, list | tuple)
            was_due = was_deferred and name.startswith(TRIGGER) and value[1]
            if was_deferred != internals.is_deferred(channel) and not was_due:
                yield problem("changed_channel", name, "its node's `defer` has changed", silent=was_deferred)
        elif isinstance(channel, UntrackedValue):
            yield problem("changed_channel", name, "it is untracked now, so its value would be dropped", silent=True)
        elif not _can_add_to(channel, value):
            yield problem("changed_channel", name, f"its reducer cannot add to a stored {type(value).__name__}")


def _can_add_to(channel: Any, value: Any) -> bool:
    if isinstance(channel, Topic):
        return isinstance(value, list | tuple)
    if not isinstance(channel, BinaryOperatorAggregate) or not channel.is_available():
        return True
    empty, loaded = channel.get(), channel.from_checkpoint(value)
    if not isinstance(empty, list | dict | set | str | int | float) or isinstance(loaded.get(), type(empty)):
        return True
    try:
        channel.from_checkpoint(copy.deepcopy(value)).update([copy.copy(empty)])
    except Exception:
        return False
    return True


def unfit_values(
    graph: Any, saved: CheckpointTuple, snapshot: StateSnapshot, stored: Message, serde: SerializerProtocol
) -> Iterator[Json]:
    """`stored` is the server's reply with the checkpoint's bytes."""
    values = snapshot.values
    if isinstance(values, dict) and not isinstance(internals.state_keys(graph), str):
        yield from _lost_histories(graph, saved, values)
        values = dict(values)
        yield from _validate(graph, saved, snapshot, values)
    sends = saved.checkpoint["channel_values"].get(internals.SENDS)
    for name, raw, detail in _unloadable(stored, serde):
        # An upgrade may have replaced it, or a schema may have made the right object of it.
        if _contains([values, sends], raw):
            yield problem("missing_class", name, detail, silent=True)


def _lost_histories(graph: Any, saved: CheckpointTuple, values: Json) -> Iterator[Json]:
    """A DeltaChannel is rebuilt from earlier checkpoints, which most other channels cannot do."""
    stored = saved.checkpoint["channel_values"]
    for name in saved.checkpoint["channel_versions"]:
        if name not in graph.channels or internals.is_delta_channel(graph.channels[name]):
            continue
        unread = name in internals.delta_channels(saved.metadata) and name not in stored and not values.get(name)
        if unread or internals.is_delta_snapshot(values.get(name)):
            yield problem("changed_channel", name, "it was a DeltaChannel, so its value would be lost", silent=True)


def _validate(graph: Any, saved: CheckpointTuple, snapshot: StateSnapshot, values: Json) -> Iterator[Json]:
    """Tries each node's schema, and puts what that makes of the values in their place.

    A state may lack keys that a later node needs. It may not lack those of a node that is due or has run before.
    """
    met = {task.name for task in snapshot.tasks if task.path[0] == internals.PULL}
    met |= internals.newest_versions_seen(saved.checkpoint).keys()
    if START in snapshot.next:
        met.clear()  # The input has yet to be applied.
    given, tried = dict(values), set()
    for name in sorted(graph.nodes, key=lambda node: node not in met):
        validate = internals.validator_of(graph.nodes[name])
        if validate is None or validate in tried or name == START:
            continue
        tried.add(validate)
        keys = internals.input_keys_of(graph.nodes[name])
        # The library supplies managed values, such as the number of steps that remain.
        managed = {key: 0 for key in keys if key in graph.builder.managed}
        try:
            made = validate(managed | {key: given[key] for key in keys if key in given})
        except Exception as error:
            yield from refusals("refused_state", error, complete=name in met)
        else:
            values.update({key: getattr(made, key, given[key]) for key in keys if key in given})


def _unloadable(stored: Message, serde: SerializerProtocol) -> list[tuple[str, Any, str]]:
    """Finds the objects that do not load as their class. The library silently gives their plain data instead."""
    found = []

    def visit(code: int, data: bytes) -> None:
        match ormsgpack.unpackb(data, ext_hook=visit, option=ormsgpack.OPT_NON_STR_KEYS):
            case [str(module), str(name), _, *_] if not module.startswith(LIBRARY_MODULES):
                loaded = serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
                if (detail := _defect(module, name, loaded)) is not None:
                    found.append((f"{module}.{name}", loaded, detail))

    for row in stored.args:
        for value in (*row["values"].values(), *(write["value"] for write in row["writes"])):
            if value["type"] == "msgpack":
                with contextlib.suppress(ormsgpack.MsgpackDecodeError):  # not every extension holds msgpack
                    ormsgpack.unpackb(stored.blobs[value["blob"]], ext_hook=visit, option=ormsgpack.OPT_NON_STR_KEYS)
    return found


def _defect(module: str, name: str, loaded: Any) -> str | None:
    if type(loaded).__name__ != name:
        kind = getattr(sys.modules.get(module), name, None)
        # The name may be an alias of the class, or a function that makes its objects.
        is_plain = type(loaded).__module__ == "builtins"
        if is_plain and not (inspect.isclass(kind) and isinstance(loaded, kind)):
            return f"it loads as a plain {type(loaded).__name__}"
    if isinstance(loaded, BaseModel) and (lacking := type(loaded).model_fields.keys() - vars(loaded).keys()):
        return f"it loads without its required field {min(lacking)}"
    return None


def _contains(value: Any, wanted: Any) -> bool:
    with contextlib.suppress(Exception):  # an object's own comparison may raise anything
        if type(value) is type(wanted) and value == wanted:
            return True
    if isinstance(value, Send):
        value = [value.arg]
    elif isinstance(value, BaseModel):
        value = vars(value)
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = [*value.values()]
    return isinstance(value, list | tuple | set | frozenset) and any(_contains(item, wanted) for item in value)
