"""The checkpointer of one run. It also tracks the earlier attempts, the positions of tasks and the last step."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.config import get_config

from . import internals, library_checks
from .encoding import encode
from .internals import COMMAND_TASK, ERROR, INTERRUPT, NOT_OUTPUT, RESUME
from .link import Call, Json, Message
from .missing_nodes import finished_tasks, gotos
from .saver import Saver


class RunSaver(Saver):
    def __init__(self, call: Call, serde: SerializerProtocol, run: Json) -> None:
        super().__init__(call, serde, wait=run["durability"] == "sync", secret_keys=run["secret_keys"])
        self._saves_on_exit: bool = run["durability"] == "exit"
        self._first_run_id: str = run["first_run_id"]
        self._thread_id: str = run["config"]["configurable"]["thread_id"]
        # The checkpoints that earlier attempts of this run committed.
        self.recovered = frozenset(run.get("recovery", {}).get("checkpoints", ()))
        # The tasks whose output is in a checkpoint that this saver has read.
        self.finished_tasks: set[str] = set()
        self._places: dict[str, tuple[Any, Any]] = {}
        self._last: dict[str, CheckpointTuple] = {}
        self._with_writes: set[str] = set()
        self._final: CheckpointTuple | None = None
        self._reopened: dict[str, str] = {}
        self._asked: set[str] | None = None

    def task_key(self) -> str:
        """The same on every retry of the calling task, even if the checkpoint that started it was lost."""
        metadata = get_config()["metadata"]
        callers = metadata["langgraph_checkpoint_ns"].split("|")[:-1]
        path = metadata["langgraph_path"]
        while len(path) > 2 and isinstance(path[1], tuple):  # a @task's path names its callers already
            path, callers = path[1], callers[:-1]
        # A caller's name holds its task id, which changes with a lost checkpoint. Its step and path do not.
        places = [self._places.get("|".join(callers[: depth + 1]), name) for depth, name in enumerate(callers)]
        return hashlib.sha256(encode([self._first_run_id, places, _place(metadata)])).hexdigest()[:32]

    def finish(self) -> None:
        """Call it after a clean end. The last root checkpoint is then read from memory, unless a task ran on it."""
        self._asked = None
        last = self._last.get(self._thread_id)
        if last is not None and last.checkpoint["id"] not in self._with_writes:
            self._final = last

    def reopen(self, tasks: dict[str, str]) -> None:
        """Lets this run answer again the questions of failed tasks, given by id with their namespaces.

        Such a task keeps the answer that it failed on. The library would use that one, and ignore the new one.
        """
        if tasks and library_checks.interrupt_ids_differ:
            self._reopened = tasks

    def hide_abandoned(self, asked: set[str]) -> None:
        """After a goto, hides all root interrupts but these. The library would count a lost node's as pending."""
        self._asked = asked

    async def stale_interrupts(self, root: RunnableConfig) -> set[str]:
        """The ids of the interrupts within a root checkpoint's step that a subgraph or a @task has gone past."""
        query = {"id": root["configurable"]["checkpoint_id"], "not_output": NOT_OUTPUT}
        reply = await self._call.aask("stale_interrupts", query)
        return {name for _, _, value in self._writes(reply.args, reply) for name in interrupt_ids(value)}

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        configurable = config["configurable"]
        if self._final and not configurable.get("checkpoint_ns") and not configurable.get("checkpoint_id"):
            return self._final
        return await super().aget_tuple(config)

    def _tuples(self, config: RunnableConfig, reply: Message) -> Iterator[CheckpointTuple]:
        """A subgraph starts by getting or listing its checkpoints, with the metadata of the task that calls it."""
        metadata = config.get("metadata", {})
        if "langgraph_checkpoint_ns" in metadata:
            self._places[metadata["langgraph_checkpoint_ns"]] = _place(metadata)
        for saved in super()._tuples(config, reply):
            self.finished_tasks |= finished_tasks(saved)
            yield saved

    def _got(self, config: RunnableConfig, reply: Message) -> CheckpointTuple | None:
        saved = super()._got(config, reply)
        if saved is not None and self._asked is not None:
            saved = self._ready_for_answers(saved)
        if saved is None or not self.recovered:
            return saved
        parents = config["configurable"].get("checkpoint_map") or {}
        if not self.recovered.isdisjoint(parents.values()) and saved.metadata.get("parents") != parents:
            # This checkpoint is from an earlier call of a subgraph that keeps its state. Resuming would drop the input.
            internals.clear_resuming(config)
        elif saved.checkpoint["id"] in self.recovered:
            # A retry is not an approval, so it must stop where the earlier attempt stopped.
            internals.hold_breakpoints(saved.checkpoint)
        return saved

    def _ready_for_answers(self, saved: CheckpointTuple) -> CheckpointTuple:
        stored = saved.pending_writes or []
        asked = {task: interrupt_ids(value) for task, channel, value in stored if channel == INTERRUPT}
        redirected = bool(gotos(saved)) and not saved.config["configurable"]["checkpoint_ns"]
        writes = []
        for task, channel, value in stored:
            if channel == INTERRUPT and redirected and asked[task].isdisjoint(self._asked or ()):
                continue
            reopened = channel == RESUME and task in self._reopened and isinstance(value, list)
            kept = _answers_before_pending(value, self._reopened[task], asked.get(task, set())) if reopened else value
            writes.append((task, channel, kept))
        return saved._replace(pending_writes=writes)

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> tuple[CheckpointTuple, Future[Message]]:
        saved, commit = super()._put(config, checkpoint, metadata, new_versions)
        if not saved.config["configurable"]["checkpoint_ns"]:
            self._last[saved.config["configurable"]["thread_id"]] = saved
        return saved, commit

    def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Future[Message]:
        self._with_writes.add(config["configurable"]["checkpoint_id"])
        if {ERROR, RESUME} <= {channel for channel, _ in writes} and not library_checks.interrupt_ids_differ:
            # Nothing could later tell the answer that the task failed on from its earlier ones, which are stored.
            writes = [write for write in writes if write[0] != RESUME]
        if self._saves_on_exit and task_id != COMMAND_TASK and task_id in self.finished_tasks:
            # An older library stores all of a step's writes again, at other indexes, so they would be applied twice.
            writes = [write for write in writes if write[0] in (ERROR, INTERRUPT)]
        return super()._put_writes(config, writes, task_id, task_path)


def interrupt_ids(interrupts: Any) -> set[str]:
    return {item.id for item in (interrupts if isinstance(interrupts, list | tuple) else [interrupts])}


def _answers_before_pending(answers: list[Any], namespace: str, asked: set[str]) -> list[Any]:
    """A task's answers, up to its last question. An interrupt's id is made of the number of answers before it."""
    for count in range(len(answers)):
        if internals.interrupt_id(namespace, count) in asked:
            return answers[:count]
    return answers


def _place(metadata: Json) -> tuple[Any, Any]:
    return metadata.get("langgraph_step"), metadata.get("langgraph_path")
