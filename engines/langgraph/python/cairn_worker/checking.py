"""Reports what a thread has stored and what the graph makes of it, for `cairn check`. The server judges that."""

import itertools
import logging
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from . import checking_values, internals, stored_tasks
from .checking_values import problem, problem_from
from .encoding import encode
from .internals import JOIN, NOT_OUTPUT, SENDS, TRIGGER, VERSIONS_SEEN, triggered_nodes
from .link import Call, Json, Message
from .missing_nodes import finished_tasks, lost_nodes
from .project import Project
from .renames import kept_namespace, parse_renames
from .saver import Saver
from .state_schema import without_validation
from .upgrading import RECORD
from .views import view


class _ReadingOnce(Call):
    """Gives every read of a checkpoint the first one's reply, so that a running thread seems to stand still."""

    def __init__(self, call: Call) -> None:
        vars(self).update(vars(call))
        self.replies: dict[tuple[str, str], Future[Message]] = {}

    def ask(self, op: str, args: Any, blobs: Sequence[bytes] = ()) -> Future[Message]:
        if op != "get" or args["id"]:
            return super().ask(op, args, blobs)
        place = args["thread"], args["namespace"]
        if place not in self.replies:
            self.replies[place] = super().ask(op, args, blobs)
        return self.replies[place]


async def check_thread(project: Project, call: Call, args: Json) -> Message:
    # The report says once what the library would say for each thread. A worker that checks does nothing else.
    logging.getLogger("langgraph").addFilter(_is_news)
    reads = _ReadingOnce(call)
    saver = Saver(reads, project.serde)
    async with project.graph(call, args, "threads.read", saver) as graph:
        walk = _Walk(args["start"]["configurable"]["thread_id"], graph.checkpointer, reads)
        return Message(None, [encode([step async for step in walk.steps(graph, "", [])])])


def _is_news(record: logging.LogRecord) -> bool:
    return not internals.is_about_unknown_name(str(record.msg))


class _Walk:
    """Goes through a thread's newest checkpoint, and those of the subgraphs that a run would go on with."""

    def __init__(self, thread: str, saver: Any, reads: _ReadingOnce) -> None:
        self._thread, self._saver, self._reads = thread, saver, reads

    def _config(self, namespace: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self._thread, "checkpoint_ns": namespace}}

    async def steps(self, graph: Any, namespace: str, path: list[str], *, called: bool = False) -> AsyncIterator[Json]:
        step: Json = {"namespace": namespace, "path": path, "called": called}
        try:
            if saved := await self._saver.aget_tuple(self._config(namespace)):
                stored_tasks.fit(graph, saved)
        except Exception as error:
            yield step | {"problems": [problem_from("unreadable_state", error)]}
            return
        if saved is None:
            return
        upgrading = self._saver.upgrading
        step |= _stored(graph, saved) | _shape(graph)
        step["carried"] = upgrading.carried_keys(saved)
        problems = step["problems"] = [*checking_values.changed_channels(graph, saved)]
        for key in upgrading.dropped_keys.get(namespace, ()):
            problems.append(problem("dropped_key", key, "a state function returns it", silent=True))
        try:
            snapshot = await self._snapshot(graph, namespace)
        except Exception as error:
            step["problems"] = problems or [problem_from("changed_channel", error)]
            yield step
            return
        stored = self._reads.replies[self._thread, namespace].result()
        problems += checking_values.unfit_values(graph, saved, snapshot, stored, self._saver.serde)

        step["tasks"] = [_task(task.id, task.name) for task in snapshot.tasks if task.name in graph.nodes]
        if not step["tasks"]:
            step["distinct"] = _distinct_nodes(await self._saver.aget_stored(self._config(namespace)))
        finished = finished_tasks(saved)
        tasks = [task for task in step["tasks"] if task["id"] not in finished]
        # A subgraph that keeps its state between calls has one to lose while no task is in it.
        resting = graph.nodes.keys() - {task["name"] for task in tasks}
        tasks += [_task("", name) for name in resting if _keeps_state(_subgraph(graph, name))]
        for task in tasks:
            async for inner in self._steps_within(graph, namespace, [*path, task["name"]], task):
                task["entered"] = True
                yield inner
        yield step

    async def _snapshot(self, graph: Any, namespace: str) -> StateSnapshot:
        config = self._config(namespace)
        if namespace:
            graph, config = without_validation(graph), internals.with_checkpointer(config, self._saver)
        else:
            graph = view(graph)
        snapshot: StateSnapshot = await graph.aget_state(config)
        return snapshot

    async def _steps_within(self, graph: Any, namespace: str, path: list[str], task: Json) -> AsyncIterator[Json]:
        if (inner := _subgraph(graph, task["name"])) is None:
            return
        first = f"{namespace}|{task['stored']}:{task['id']}".removeprefix("|")
        if _keeps_state(inner):
            first = kept_namespace(first)
        called = _is_called(graph, task["name"])
        # Each further call within one task has a number.
        for number in itertools.count() if called else [0]:
            within = f"{first}|{number}" if number else first
            steps = [step async for step in self.steps(inner, within, path, called=called)]
            if not steps:
                return
            for step in steps:
                yield step


def _task(task_id: str, name: str) -> Json:
    return {"id": task_id, "name": name, "stored": stored_tasks.stored_name(task_id, name)}


def _subgraph(graph: Any, node: str) -> Any:
    """Returns None unless the node has a local subgraph with checkpoints."""
    inner = next(iter(internals.subgraphs_of(graph.nodes[node])), None)
    return inner if isinstance(inner, Pregel) and inner.checkpointer is not False else None


def _keeps_state(subgraph: Any) -> bool:
    return subgraph is not None and subgraph.checkpointer is True


def _is_called(graph: Any, node: str) -> bool:
    return not isinstance(internals.runnable_of(graph.nodes[node]), Pregel)


def _shape(graph: Any) -> Json:
    nodes = {}
    for name in graph.nodes:
        always, choices = internals.edges_from(graph, name), internals.choices_at(graph, name)
        subgraph = "" if _subgraph(graph, name) is None else "called" if _is_called(graph, name) else "node"
        nodes[name] = {
            "always": always,
            "choices": [*filter(None, choices)],
            "open": None in choices,
            "subgraph": subgraph,
        }
    channels = [name for name, channel in graph.channels.items() if isinstance(channel, BaseChannel)]
    return {"nodes": nodes, "channels": channels}


def _stored(graph: Any, saved: CheckpointTuple) -> Json:
    values, written = saved.checkpoint["channel_values"], saved.checkpoint["channel_versions"]
    held = {*values, *internals.delta_channels(saved.metadata)}
    return {
        "id": saved.checkpoint["id"],
        "written": [*written],
        "held": [name for name in written if name in held],
        "ran": [
            node for node in cast(Json, saved.checkpoint)[VERSIONS_SEEN] if node == START or not node.startswith("__")
        ],
        "waiting": [*triggered_nodes(values)],
        "lost": lost_nodes(graph, saved),
        "arrived": {name: [*internals.arrivals(value)] for name, value in values.items() if name.startswith(JOIN)},
        "writes": [_write(*write) for write in saved.pending_writes or ()],
    }


def _distinct_nodes(stored: Any) -> list[str]:
    """Returns the nodes that have run, by their stored names. One that its code had renamed may have run under two."""
    renames = parse_renames((stored.metadata.get(RECORD) or {}).get("renamed_nodes", {}))
    return [*stored.checkpoint[VERSIONS_SEEN].keys() - {rename.old for rename in renames}]


def _write(task: str, channel: str, value: Any) -> Json:
    write: Json = {"task": task, "channel": channel, "output": channel not in NOT_OUTPUT}
    if channel.startswith(JOIN):
        write["source"] = value
    elif channel == SENDS or channel.startswith(TRIGGER):
        write["triggers"] = [*triggered_nodes({channel: [value]})]
    return write
