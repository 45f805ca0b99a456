"""A graph's picture and schemas."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_type_hints

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from pydantic import Field, TypeAdapter, create_model

from . import internals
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
    if not isinstance(graph, Pregel):  # a RemoteGraph as a node
        return dict.fromkeys(("input_schema", "output_schema", "state_schema", "config_schema", "context_schema"))
    # The library's schemas are all or nothing, and on Python 3.11 nothing for a typing.TypedDict.
    builder: Any = getattr(graph, "builder", None)
    is_state_graph = isinstance(builder, StateGraph)
    inputs = internals.schema_keys(builder, builder.input_schema) if is_state_graph else graph.input_channels
    context = _or_none(graph.get_context_jsonschema) or _or_none(lambda: _context_schema(graph.context_schema))
    return {
        "input_schema": _or_none(graph.get_input_jsonschema) or _channels_schema(graph, "Input", inputs),
        "output_schema": _or_none(graph.get_output_jsonschema)
        or _channels_schema(graph, "Output", graph.output_channels),
        # As on the official server, each field of a state defaults to null.
        "state_schema": _channels_schema(graph, "State", internals.state_keys(graph), defaults=True),
        # Older frontends build their settings forms from config_schema.
        "config_schema": context or {},
        "context_schema": context,
    }


def _or_none(make: Callable[[], Any]) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return make()
    except Exception as error:  # pydantic raises many kinds for types that have no schema
        log.debug("no schema: %s", error)
        return None


def _channels_schema(graph: Graph, title: str, names: str | Sequence[str], defaults: bool = False) -> Any:
    def kind(name: str) -> Any:
        return getattr(graph.channels[name], "UpdateType", Any)

    if isinstance(names, str):
        return _type_schema(kind(names))
    return _or_none(lambda: _object_schema(graph.get_name(title), {name: kind(name) for name in names}, defaults))


def _context_schema(schema: Any) -> Json | None:
    return None if schema is None else _object_schema(schema.__name__, get_type_hints(schema))


def _type_schema(kind: Any) -> Any:
    return _or_none(lambda: TypeAdapter(kind).json_schema())


def _object_schema(title: str, kinds: Mapping[str, Any], defaults: bool = False) -> Json:
    """A field whose type has no schema may be anything."""
    # Aliases, because a key may be a name that pydantic keeps for itself.
    fields: dict[str, Any] = {
        f"field_{number}": (Any if _type_schema(kind) is None else kind, Field(None, alias=name))
        for number, (name, kind) in enumerate(kinds.items())
    }
    schema: Json = create_model(title, **fields).model_json_schema()
    if not defaults:
        for field in schema["properties"].values():
            del field["default"]
    return schema
