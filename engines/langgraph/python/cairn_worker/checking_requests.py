"""Tries the context, the input and the command of a future run on its graph, for `cairn check`."""

from collections.abc import Iterator
from typing import Any

from langgraph.constants import END, START
from langgraph.graph import StateGraph

from . import internals, state_schema
from .checking_values import problem, refusals
from .encoding import encode
from .factories import context_for
from .link import Call, Json, Message
from .project import Project
from .state import to_command


async def check_request(project: Project, call: Call, args: Json) -> Message:
    problems = []
    async with project.graph(call, args, "assistants.read") as graph:
        for schema in (graph.context_schema, project.factory_context_schema(args["graph_id"])):
            try:
                context_for(schema, args["context"] or {})
            except Exception as error:
                problems += refusals("refused_context", error, complete=not args["partial"])
        if isinstance(getattr(graph, "builder", None), StateGraph):
            problems += _command_problems(graph, args["command"]) if args["command"] else _input_problems(graph, args)
    return Message(None, [encode({"problems": problems, "nodes": [*graph.nodes]})])


def _input_problems(graph: Any, args: Json) -> Iterator[Json]:
    if not isinstance(given := args["input"], dict) or isinstance(internals.state_keys(graph), str):
        return
    keys = internals.schema_keys(graph.builder, graph.builder.input_schema)
    yield from (problem("ignored_input", key, "", silent=True) for key in given if key not in keys)
    # The input must be whole if there is no other state, and the first nodes take the state's own schema.
    state = internals.schema_keys(graph.builder, graph.builder.state_schema)
    first = [graph.nodes[node] for node in internals.edges_from(graph, START) if node in graph.nodes]
    whole = args["stateless"] and any(internals.input_keys_of(node) == state for node in first)
    yield from _refused_changes(graph, {key: value for key, value in given.items() if key in keys}, whole=whole)


def _command_problems(graph: Any, fields: Json) -> Iterator[Json]:
    command: Any = to_command(fields)
    for target in command.goto:
        if (node := getattr(target, "node", target)) not in graph.nodes and node != END:
            yield problem("missing_node", node, "the command's goto names it")
    yield from _refused_changes(graph, command.update or {}, whole=False)


def _refused_changes(graph: Any, changes: Any, *, whole: bool) -> Iterator[Json]:
    try:
        state_schema.check_changes(graph, {}, changes, whole=whole)
    except Exception as error:
        yield from refusals("refused_input", error, complete=whole)
