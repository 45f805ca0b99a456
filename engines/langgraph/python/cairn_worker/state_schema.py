"""Decides when a state's schema is enforced.

The library validates a pydantic state whenever it works out which nodes come next. It does that to read a thread too,
and to drop the old tasks before new input. One value of the wrong type would thus make a thread unreadable for good.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import Command, StateUpdate
from pydantic import ValidationError

from . import internals
from .internals import copy_with, validator_of, with_validator
from .renames import path_of


def without_validation(graph: Any) -> Any:
    """A copy of the graph, with its subgraphs, that hands no state to a schema. It is not for running nodes."""
    nodes = {}
    for name, node in graph.nodes.items():
        subgraphs = internals.subgraphs_of(node)
        if validator_of(node) is not None or subgraphs:
            subgraphs = [without_validation(inner) if isinstance(inner, Pregel) else inner for inner in subgraphs]
            nodes[name] = internals.without_validator(node, subgraphs)
    return copy_with(graph, nodes=graph.nodes | nodes)


def validating_after_input(graph: Any, *, keeps_state: bool = True) -> Any:
    """A copy of the graph that enforces its schema only once new input has arrived, which may repair the state.

    The same goes for subgraphs that keep their state between calls.
    """
    for name, node in graph.nodes.items():
        if isinstance(subgraph := internals.runnable_of(node), Pregel):
            inner = validating_after_input(subgraph, keeps_state=subgraph.checkpointer is True)
            if inner is not subgraph:
                graph = copy_with(graph, nodes=graph.nodes | {name: internals.with_subgraph(node, inner)})
    validators = {name: found for name, node in graph.nodes.items() if (found := validator_of(node)) is not None}
    if not keeps_state or not validators or START not in graph.nodes:
        return graph
    arrived = False

    def arrive(graph_input: Any) -> Any:
        nonlocal arrived
        arrived = True
        return graph_input

    def deferring(validate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def mapper(values: Any) -> Any:
            try:
                return validate(values)
            except Exception:
                if arrived:
                    raise
                return values

        return mapper

    nodes = {name: with_validator(graph.nodes[name], deferring(validate)) for name, validate in validators.items()}
    return copy_with(graph, nodes=graph.nodes | nodes | {START: with_validator(graph.nodes[START], arrive)})


async def update_state(graph: Any, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> Any:
    """Applies updates to any state, even one that the schema refuses, and raises if the schema refuses the result."""
    written = await without_validation(graph).abulk_update_state(config, supersteps)
    keys = {key for superstep in supersteps for update in superstep for key in _keys_of(update.values)}
    # This read validates the input of the nodes that come next. There may be none, so the changed keys are checked too.
    values = (await graph.aget_state(written)).values
    if namespace := written["configurable"].get("checkpoint_ns"):
        path = "|".join(path_of(namespace))
        graph = dict(graph.get_subgraphs(namespace=path, recurse=True)).get(path)
    check_values(graph, values, keys)
    return written


def is_validated(graph: Any) -> bool:
    return hasattr(getattr(getattr(graph, "builder", None), "state_schema", None), "__pydantic_validator__")


def check_changes(graph: Any, values: dict[str, Any], changes: Any, *, whole: bool = False) -> None:
    """Raises what a reducer or the schema would, if an input or an update were applied to these values.

    With `whole`, the schema's complaints about keys that do not change count too.
    """
    values = dict(values)
    for key, change in changes.items() if isinstance(changes, dict) else changes:
        if key in graph.builder.channels:
            channel = graph.channels[key].from_checkpoint(values[key]) if key in values else graph.channels[key].copy()
            # A reducer may alter what it is given.
            channel.update([copy.deepcopy(change)])
            values[key] = channel.get()
    check_values(graph, values, graph.channels if whole else dict(changes))


def check_values(graph: Any, values: Any, keys: Collection[str]) -> None:
    """Raises the schema's error if it is about one of the keys. A state may still lack fields that nodes will fill."""
    if not keys or not is_validated(graph):
        return
    schema = graph.builder.state_schema
    fields = internals.schema_keys(graph.builder, schema)
    try:
        schema(**{key: value for key, value in values.items() if key in fields})
    except ValidationError as error:
        if any(not problem["loc"] or problem["loc"][0] in keys for problem in error.errors()):
            raise


def _keys_of(change: Any) -> set[str]:
    if isinstance(change, Command):
        return set(dict(change.update or {}))
    return set(change) if isinstance(change, dict) else set()
