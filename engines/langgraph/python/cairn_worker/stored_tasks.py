"""Has the library give the tasks of a translated checkpoint the ids and namespaces that they were stored under."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import StateSnapshot

from . import internals
from .internals import TaskMaker
from .link import Call, Json
from .renames import Translation, respelled

_active: contextvars.ContextVar["StoredTasks | None"] = contextvars.ContextVar("stored_tasks", default=None)


class Loaded(dict[str, Any]):
    """A checkpoint that upgrades apply to."""

    is_translated = False
    # What remains to be done for a subgraph's, once its graph is known.
    fit: Callable[[Any], None] | None = None


def fit(graph: Any, saved: CheckpointTuple) -> None:
    """Call it before looking at a subgraph's checkpoint. The library does as it uses one."""
    _fit(graph, saved.checkpoint)


def _fit(graph: Any, checkpoint: Any) -> None:
    if isinstance(checkpoint, Loaded) and (finish := checkpoint.fit):
        checkpoint.fit = None
        finish(graph)


class StoredTasks:
    """The translated checkpoints of one call."""

    def __init__(self, call: Call, present_path: Callable[[str], Sequence[str]]) -> None:
        self._call = call
        self.present_path = present_path
        self.translations: dict[str, Translation] = {}
        # The names that renamed tasks were stored under, by their ids.
        self.names: dict[str, str] = {}
        # By checkpoint id: the values that the schema lacks, in a state that has not been upgraded.
        self.unknown_values: dict[str, Json] = {}

    def activate(self) -> None:
        """It holds for the calling task and those that it starts."""
        _active.set(self)

    def make(self, maker: TaskMaker, translation: Translation) -> Any:
        """The likeliest spelling is right unless another gives an id that has writes."""
        if (node := maker.node()) is None:
            return None
        triggers = maker.triggers(node)
        spellings = [
            (names.get(node, node), [respelled(channel, names) for channel in triggers])
            for names in translation.spellings(node, triggers, maker.send)
        ]
        with_writes = (spelling for spelling in spellings if maker.id_as(node, *spelling) in translation.task_ids)
        name, triggers = next(with_writes, spellings[0])
        task = maker.make_as(node, name, triggers)
        if task is not None and name != node and task.id not in self.names:
            self.names[task.id] = name
            self._call.tell("aliases", {f"{translation.namespace}|{name}".removeprefix("|"): node})
        return task


def stored_name(task_id: str, name: str) -> str:
    """Returns the name that a task has in namespaces."""
    active = _active.get()
    return active.names.get(task_id, name) if active else name


def merged_into(saved: CheckpointTuple, node: str) -> str | None:
    """Returns a waiting node's present name, if another waiting node has taken that."""
    active = _active.get()
    translation = active.translations.get(saved.checkpoint["id"]) if active else None
    return translation.merged.get(node) if translation else None


def with_stored_names(snapshot: StateSnapshot) -> StateSnapshot:
    """For a history, in which the server renames the head's tasks alone."""
    names = {task.name: stored_name(task.id, task.name) for task in snapshot.tasks}
    if all(name == stored for name, stored in names.items()):
        return snapshot
    tasks = tuple(task._replace(name=stored_name(task.id, task.name)) for task in _with_namespaces(snapshot).tasks)
    return snapshot._replace(tasks=tasks, next=tuple(names.get(name, name) for name in snapshot.next))


def with_unknown_values(snapshot: StateSnapshot) -> StateSnapshot:
    """A state that has not been upgraded is shown as it was stored."""
    active = _active.get()
    unknown = active and active.unknown_values.get(snapshot.config["configurable"].get("checkpoint_id", ""))
    return snapshot._replace(values=snapshot.values | unknown) if unknown and snapshot.values is not None else snapshot


def _stored_address(config: Any) -> Any:
    """The library makes a subgraph's namespace from its task's present name."""
    if not isinstance(config, dict) or not (namespace := config.get("configurable", {}).get("checkpoint_ns")):
        return config
    parts = [part.partition(":") for part in namespace.split("|")]
    namespace = "|".join(stored_name(task_id, name) + colon + task_id for name, colon, task_id in parts)
    return {**config, "configurable": {**config["configurable"], "checkpoint_ns": namespace}}


def _with_namespaces(snapshot: StateSnapshot) -> StateSnapshot:
    return snapshot._replace(tasks=tuple(task._replace(state=_stored_address(task.state)) for task in snapshot.tasks))


def install() -> None:
    """Even a project that declares nothing needs it, for the threads of later code that it takes back."""

    def make_task(checkpoint_id: str) -> Callable[[TaskMaker], Any] | None:
        active = _active.get()
        if active is None or (translation := active.translations.get(checkpoint_id)) is None:
            return None
        return lambda maker: active.make(maker, translation)

    def reading(read: Callable[..., Any]) -> Callable[..., Any]:
        async def aget_state(graph: Any, config: Any, **options: Any) -> Any:
            if (active := _active.get()) is None:
                return await read(graph, config, **options)
            snapshot = await read(graph, _stored_address(config) if active.names else config, **options)
            return _with_namespaces(snapshot) if active.names else snapshot

        return aget_state

    def finding(find: Callable[..., Iterator[Any]]) -> Callable[..., Any]:
        def get_subgraphs(graph: Any, *, namespace: str | None = None, recurse: bool = False) -> Iterator[Any]:
            active = _active.get()
            present = "|".join(active.present_path(namespace)) if namespace and active else namespace
            if present == namespace:
                return find(graph, namespace=namespace, recurse=recurse)
            return ((namespace, inner) for _, inner in find(graph, namespace=present, recurse=recurse))

        return get_subgraphs

    internals.watch_loads(_fit)
    internals.replace_task_making(make_task)
    internals.wrap_graph_method("aget_state", reading)
    internals.wrap_graph_method("get_subgraphs", finding)
