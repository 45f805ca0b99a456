"""A graph's picture and schemas."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

from langgraph.pregel import Pregel
from pydantic import TypeAdapter, create_model

from .encoding import encode
from .link import Call, Json, Message
from .project import Graph, Project

log = logging.getLogger("cairn")


async def draw(project: Project, call: Call, args: Json) -> Message:
    async with project.graph(call, args, "assistants.read") as graph:
        picture = await graph.aget_graph(args["config"], xray=args["xray"])
        return Message(None, [encode(picture.to_json())])


async def schemas(project: Project, call: Call, args: Json) -> Message:
    async with project.graph(call, args, "assistants.read") as graph:
        return Message(None, [encode({"graph_id": args["graph_id"], **_schemas(graph)})])


async def subgraphs(project: Project, call: Call, args: Json) -> Message:
    async with project.graph(call, args, "assistants.read") as graph:
        found = graph.get_subgraphs(namespace=args["namespace"] or None, recurse=args["recurse"])
        return Message(None, [encode({name: _schemas(subgraph) for name, subgraph in found})])


def _schemas(graph: Any) -> Json:
    makers: dict[str, Callable[[], Any]] = {
        "input_schema": lambda: graph.get_input_jsonschema(),
        "output_schema": lambda: graph.get_output_jsonschema(),
        "state_schema": lambda: _state_schema(graph),
        # Older frontends build their settings forms from config_schema.
        "config_schema": lambda: graph.get_context_jsonschema(),
        "context_schema": lambda: graph.get_context_jsonschema(),
    }
    return {name: _or_none(name, make) if isinstance(graph, Pregel) else None for name, make in makers.items()}


def _or_none(name: str, make: Callable[[], Any]) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return make()
    except Exception as error:  # pydantic raises many kinds for types that have no schema
        log.debug("no %s: %s", name, error)
        return None


def _state_schema(graph: Graph) -> Json:
    if isinstance(graph.stream_channels_asis, str):
        return TypeAdapter(graph.channels[graph.stream_channels_asis].ValueType).json_schema()  # type: ignore[union-attr]
    fields: dict[str, Any] = {}
    for name in graph.stream_channels_list:
        kind = getattr(graph.channels[name], "UpdateType", Any)
        describable = _or_none(name, lambda kind=kind: TypeAdapter(kind).json_schema()) is not None  # type: ignore[misc]
        if not name.startswith("_"):
            fields[name] = (kind if describable else Any, None)
    schema: Json = create_model(graph.get_name("State"), **fields).model_json_schema()
    return schema
