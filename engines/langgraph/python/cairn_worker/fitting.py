"""Finds out whether the step that a thread waits in fits the graph, in the root and in each subgraph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot
from pydantic import ValidationError

from . import internals
from .encoding import text_of
from .forgiving import forgiving
from .link import Json, ServerError
from .missing_nodes import finished_tasks
from .state_schema import without_validation
from .views import view


class UnfitStateError(ValueError):
    """Only the name of the cause's class is quoted, unless the cause is written for whoever sends the values."""

    def __init__(self, step: "Step") -> None:
        cause = step.problem
        if step.refused:
            key, cause = next(iter(step.refused.items()))
            detail = f"{key}: its channel or reducer raised {type(cause).__name__} on the stored value"
        elif isinstance(cause, ValidationError):
            detail = "; ".join(f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in cause.errors())
        else:
            public = cause is not None and isinstance(cause, TypeError | ValueError)
            detail = text_of(cause) if cause and public else f"its schema raised {type(cause).__name__}"
        where = f"the subgraph {step.namespace!r}" if step.namespace else "the graph"
        super().__init__(
            f"the thread's state does not fit {where} ({detail}): mend it with a state update that has no as_node"
        )


@dataclass
class Step:
    """The newest checkpoint of a graph, with those of the subgraphs that wait there."""

    graph: Any
    saved: CheckpointTuple
    snapshot: StateSnapshot
    # Whether the graph is a node of its parent, and so shares the keys that both have.
    is_node: bool
    # What reading the checkpoint raises, and what its channels do, by key.
    problem: Exception | None
    refused: dict[str, Exception]
    # The state functions whose result has taken the place of the stored state.
    functions: Sequence[str] = ()
    inner: list["Step"] = field(default_factory=list)

    @property
    def namespace(self) -> str:
        return str(self.saved.config["configurable"]["checkpoint_ns"])

    @property
    def does_not_load(self) -> bool:
        return bool(self.refused) and not self.saved.pending_writes

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.inner:
            yield from step.walk()


async def read_step(graph: Any, config: RunnableConfig, saver: Any, *, is_node: bool = False) -> Step | None:
    is_root = not config["configurable"]["checkpoint_ns"]
    viewed, lent = view(graph) if is_root else without_validation(graph), internals.with_checkpointer(config, saver)
    refused: dict[str, Exception] = {}
    snapshot = await forgiving(viewed, refused).aget_state(config if is_root else lent)
    saved = await saver.aget_tuple(snapshot.config)
    if saved is None:
        return None
    step = Step(graph, saved, snapshot, is_node, next(iter(refused.values()), None), refused)
    step.functions = saver.upgrading.results.get((step.namespace, saved.checkpoint["id"]), ())
    if not refused and _has_validators(graph):
        try:
            await graph.aget_state(lent)
        except ServerError:
            raise
        except Exception as error:
            step.problem = error
    for task in snapshot.tasks:
        if not isinstance(task.state, dict) or task.id in finished_tasks(saved):
            continue
        node = graph.nodes[task.name]
        inner = internals.subgraphs_of(node)[0]
        if isinstance(inner, Pregel) and inner.checkpointer is not False:
            found = await read_step(
                inner, cast(RunnableConfig, task.state), saver, is_node=inner is internals.runnable_of(node)
            )
            step.inner += [found] if found else []
    return step


def _has_validators(graph: Any) -> bool:
    return any(internals.validator_of(node) is not None for node in graph.nodes.values())


def _validates_in_subgraph(graph: Any) -> bool:
    inner = [found for node in graph.nodes.values() for found in internals.subgraphs_of(node)]
    return any(isinstance(sub, Pregel) and (_has_validators(sub) or _validates_in_subgraph(sub)) for sub in inner)


async def require_fitting_subgraphs(graph: Any, run: Json) -> None:
    """Refuses an answer in advance. The library would store it, begin the subgraph's node, and fail the thread."""
    if _validates_in_subgraph(graph) and (root := await read_step(graph, run["start"], graph.checkpointer)):
        for step in root.walk():
            if step.problem and step is not root:
                raise UnfitStateError(step) from step.problem


async def explain(graph: Any, run: Json, error: Exception) -> None:
    """For an attempt that began no node. Raises an error that says what to do, if the stored state was the cause."""
    if isinstance(error, ServerError | UnfitStateError):
        return
    command = run["command"] or {}
    only_answers = command.get("resume") is not None and not command.get("update")
    try:
        root = await read_step(graph, run["start"], graph.checkpointer)
    except Exception:
        return
    for step in root.walk() if root else ():
        if type(step.problem) is type(error) and (only_answers or step.does_not_load):
            raise UnfitStateError(step) from error
