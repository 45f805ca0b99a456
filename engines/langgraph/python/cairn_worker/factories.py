"""Calls the functions that make a project's graphs, store and checkpointer, whatever their signatures."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from pydantic import BaseModel

from . import acting, internals
from .link import Json

_RUNTIME = re.compile(r"\b(Server|_Execution|_Read)?Runtime\b")


class Factory:
    """A function that makes a graph from a config, a ServerRuntime, both or neither."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters = [
            parameter
            for parameter in _signature(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        scope = _scope_of(function)
        kinds = {parameter.name: [*_alternatives(parameter.annotation, scope)] for parameter in self._parameters}
        bound = function.keywords if isinstance(function, functools.partial) else {}
        self._roles = _roles([parameter for parameter in self._parameters if parameter.name not in bound], kinds)
        self.context_schema = None
        if runtime := self._roles.get("runtime"):
            _check_server_runtimes()
            arguments = [argument for kind in kinds[runtime] for argument in typing.get_args(kind)]
            schemas = [schema for argument in arguments for schema in _alternatives(argument, scope)]
            self.context_schema = next(filter(inspect.isclass, schemas), None)
        self._defaults: Json = {"tags": [], "metadata": {}, "callbacks": None}
        with internals.optional(internals.RECURSION_LIMIT, "a factory's config may lack a recursion_limit"):
            self._defaults["recursion_limit"] = internals.default_recursion_limit()

    async def open(self, use: Json, access: str, store: BaseStore, saver: Any, stack: contextlib.AsyncExitStack) -> Any:
        """Returns what the function makes. A context that it opens lasts as long as the stack."""
        config: Any = copy.deepcopy(self._defaults | use["config"])
        settings = acting.with_user_defaults(config.get("configurable", {}))
        settings[internals.RUNTIME_KEY] = Runtime(context=use.get("context"), store=store)
        given: Json = {"config": config | {"configurable": settings | {internals.CHECKPOINTER_KEY: saver}}}
        if "runtime" in self._roles:
            given["runtime"] = self._runtime(use, access, store)
        named = {name: given[role] for role, name in self._roles.items()}
        positional = [
            named.pop(parameter.name, parameter.default)
            for parameter in self._parameters
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        # For get_config() and get_store(). A graph that the factory runs must not inherit the checkpointer.
        token = var_child_runnable_config.set(config | {"configurable": settings})
        try:
            return await enter(self._function(*positional, **named), stack)
        finally:
            var_child_runnable_config.reset(token)

    def _runtime(self, use: Json, access: str, store: BaseStore) -> Any:
        common = {"access_context": access, "store": store, "user": acting.user_of(use)}
        if access != "threads.create_run":
            return internals.read_runtime(**common)
        context = copy.deepcopy(use["context"]) or {}
        if self.context_schema is not None:
            context = context_for(self.context_schema, context)
        return internals.execution_runtime(**common, context=context)


async def enter(made: Any, stack: contextlib.AsyncExitStack) -> Any:
    """Takes what a function has returned, and gives what it stands for: it awaits it, or enters it."""
    if inspect.isawaitable(made):
        made = await made
    if inspect.isasyncgen(made):
        return await stack.enter_async_context(contextlib.asynccontextmanager(lambda: made)())
    if inspect.isgenerator(made):
        return stack.enter_context(contextlib.contextmanager(lambda: made)())
    if isinstance(made, contextlib.AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if isinstance(made, contextlib.AbstractContextManager):
        return stack.enter_context(made)
    return made


def context_for(schema: Any, context: Json) -> Any:
    """Fits a run's context to the graph's schema. It may hold keys meant for `configurable`, which mirrors it."""
    if not inspect.isclass(schema):
        return context or None if schema is None else context
    if dataclasses.is_dataclass(schema):
        known = {field.name for field in dataclasses.fields(schema) if field.init}
        context = {key: value for key, value in context.items() if key in known}
    elif not issubclass(schema, BaseModel):
        return context
    try:
        return schema(**context)
    except (TypeError, ValueError):
        if context:
            raise
        return None


def _roles(parameters: list[inspect.Parameter], kinds: Mapping[str, list[Any]]) -> dict[str, str]:
    """Names the parameters that take the config and the runtime. An annotation counts for more than a name."""
    roles: dict[str, str] = {}
    for parameter in parameters:
        name = parameter.name
        hint = " ".join(kind if isinstance(kind, str) else getattr(kind, "__name__", "") for kind in kinds[name])
        is_config = "Config" in hint or any(map(_is_mapping, kinds[name]))
        if _RUNTIME.search(hint) or (name == "runtime" and not is_config):
            role = "runtime"
        elif "RunnableConfig" in hint or name == "config" or parameter.default is parameter.empty:
            role = "config"
        else:
            continue
        if roles.setdefault(role, name) != name:
            raise TypeError(f"a factory may take a config and a ServerRuntime; {name!r} is a second {role}")
    others = [parameter for parameter in parameters if parameter.name not in roles.values()]
    if len(others) == 1 and _could_take_config(others[0], kinds[others[0].name]):
        roles.setdefault("config", others[0].name)
    return roles


def _could_take_config(parameter: inspect.Parameter, kinds: list[Any]) -> bool:
    """The official server gives the config to a lone parameter. Cairn does, unless it is for something else."""
    if parameter.name in ("checkpointer", "store") or not isinstance(parameter.default, Mapping | None):
        return False
    return not kinds or any(isinstance(kind, str) or _is_mapping(kind) for kind in kinds)


def _is_mapping(kind: Any) -> bool:
    kind = typing.get_origin(kind) or kind
    return inspect.isclass(kind) and issubclass(kind, Mapping)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    # Evaluating the annotations would fail on a name that is imported only under TYPE_CHECKING.
    return inspect.signature(function, annotation_format=importlib.import_module("annotationlib").Format.FORWARDREF)


def _scope_of(function: Any) -> Json:
    """The names for a factory's annotations. The first ones are often imported only under TYPE_CHECKING."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    own = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    stand_in = types.new_class("ServerRuntime", (typing.Generic[typing.AnyStr],))  # type: ignore[index]
    return {**vars(typing), "ServerRuntime": stand_in, "RunnableConfig": RunnableConfig, **own}


def _alternatives(annotation: Any, scope: Json) -> Iterator[Any]:
    """Yields the types that an annotation allows, other than None and Any. One that cannot be evaluated stays text."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, str):
        try:
            yield from _alternatives(eval(annotation, scope), scope)
        except Exception:  # an annotation may be any expression
            yield annotation
    elif origin in (typing.Union, types.UnionType, typing.Annotated):
        for argument in arguments[:1] if origin is typing.Annotated else arguments:
            yield from _alternatives(argument, scope)
    elif type(annotation).__name__ == "TypeAliasType" and annotation.__name__ != "ServerRuntime":
        yield from _alternatives(annotation.__value__, scope)
    elif annotation not in (inspect.Parameter.empty, None, type(None), Any, object):
        yield annotation


def _check_server_runtimes() -> None:
    with internals.required(internals.SERVER_RUNTIMES, "that a factory gets its ServerRuntime", "langgraph-sdk"):
        common = {"store": None, "user": None}
        reading = internals.read_runtime(access_context="threads.read", **common)
        running = internals.execution_runtime(access_context="threads.create_run", context="check", **common)
        internals.expect(reading.execution_runtime is None and running.execution_runtime.context == "check")
