"""Finds out whether other values would have given a step other tasks. A mend keeps the tasks, so it must not."""

import copy
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.types import Send
from pydantic import BaseModel, ValidationError

from . import internals
from .fitting import Step
from .internals import PULL, SENDS, VERSIONS_SEEN
from .link import Json, ServerError
from .missing_nodes import finished_tasks


async def conflict_with(step: Step, values: Json, config: RunnableConfig, *, only_repairs: bool) -> str | None:
    """Names what has used the values that these replace. Only a repair is trusted if an edge cannot be asked."""
    old, graph = step.snapshot.values, step.graph
    changed = [key for key, value in values.items() if key not in old or old[key] != value]
    if not changed:
        return None
    sends = [send for send in step.saved.checkpoint["channel_values"].get(SENDS) or () if isinstance(send, Send)]
    for send in sends:
        given = send.arg if isinstance(send.arg, dict) else getattr(send.arg, "__dict__", {})
        if any(key in given and key in old and given[key] == old[key] for key in changed):
            return f"a Send to {send.node!r}"
    waiting = [*sends, *(task.name for task in step.snapshot.tasks if task.path[0] == PULL)]
    finished = {task.name for task in step.snapshot.tasks if task.id in finished_tasks(step.saved)}
    for node in sorted({*cast(Json, step.saved.checkpoint)[VERSIONS_SEEN], *finished}):
        choices, always = internals.choices_at(graph, node), internals.edges_from(graph, node)
        chosen = [to for to in waiting if (None in choices or getattr(to, "node", to) in choices) and to not in always]
        if not (chosen or node in finished):
            continue
        before, after = [await _targets(graph, node, state, config) for state in (old, old | values)]
        if after is None:
            if before is not None or not only_repairs:
                return f"the conditional edge after {node!r}"
        elif after != before and (node in finished or not _same_items(after, chosen)):
            return f"the conditional edge after {node!r}"
    return None


async def _targets(graph: Any, node: str, values: Json, config: RunnableConfig) -> list[Any] | None:
    """Returns None if one of the node's conditional edges raises, as it may on a state that does not fit."""
    targets = []
    try:
        for choose, ends, schema in internals.routers_at(graph, node):
            keys = internals.schema_keys(graph.builder, schema)
            state = _as_schema(schema, copy.deepcopy({key: value for key, value in values.items() if key in keys}))
            result = await choose.ainvoke(state, config)
            for to in result if isinstance(result, list | tuple) else [result]:
                targets.append(ends[to] if ends and not isinstance(to, Send) else to)
    except ServerError:
        raise
    except Exception:
        return None
    return [to for to in targets if to != END]


def _as_schema(schema: Any, values: Json) -> Any:
    try:
        return schema(**values)
    except ValidationError:
        if not issubclass(schema, BaseModel):
            raise
        return schema.model_construct(**values)


def _same_items(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(one.count(item) == other.count(item) for item in one)
