"""Installs what upgrades need in the library, and checks that a renamed node then keeps its question."""

import contextvars
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from langsmith import tracing_context

from . import internals, stored_tasks
from .link import Call
from .renames import Translation, path_of
from .stored_tasks import Loaded, StoredTasks


def install(*, needed: bool) -> None:
    """Only a project that declares upgrades spends time on the check."""
    if not needed:
        with internals.optional(internals.TASK_MAKING, "the renames of later code cannot be undone"):
            stored_tasks.install()
        return
    with internals.required(internals.TASK_MAKING, "that an upgraded thread keeps its questions"):
        stored_tasks.install()
        internals.watch_starts()
        with tracing_context(enabled=False):
            contextvars.copy_context().run(_check_rename)


class _SilentCall:
    def tell(self, *_: Any) -> None:
        pass


class _RenamingSaver(InMemorySaver):
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if (stored := super().get_tuple(config)) is None:
            return None
        checkpoint: Any = Loaded(stored.checkpoint)
        saved = stored._replace(checkpoint=checkpoint)

        starting = internals.starting_graph.get()

        def translate(graph: Any) -> None:
            internals.expect(graph is starting)
            tasks = StoredTasks(cast(Call, _SilentCall()), path_of)
            tasks.translations[checkpoint["id"]] = Translation(saved, {"old": "new"}, {"old"}, [])
            tasks.activate()

        checkpoint.fit = translate
        return saved


def _check_rename() -> None:
    saver = _RenamingSaver()
    config: RunnableConfig = {"configurable": {"thread_id": "check"}}

    def asking(name: str) -> Any:
        builder: Any = StateGraph(dict)
        return builder.add_node(name, lambda _: {"answer": interrupt("?")}).add_edge(START, name).compile(saver)

    asking("old").invoke({}, config)
    writes = cast(CheckpointTuple, saver.get_tuple(config)).pending_writes or []
    (question,) = next(value for _, channel, value in writes if channel == internals.INTERRUPT)
    updates = [*asking("new").stream(Command(resume={question.id: "yes"}), config, stream_mode="updates")]
    internals.expect(updates == [{"new": {"answer": "yes"}}])
