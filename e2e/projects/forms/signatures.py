"""Factories whose parameters are hard to tell apart. Each logs what it was given for its run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Annotated, Any

import langgraph_sdk.runtime as sdk
from graphs import logging
from langgraph.config import get_config, get_store

if TYPE_CHECKING:
    from decimal import Decimal

    from langchain_core.runnables import RunnableConfig
    from langgraph_sdk.runtime import ServerRuntime


@dataclasses.dataclass
class RuntimeSettings:
    tone: str = "plain"


Typed = sdk.ServerRuntime[RuntimeSettings]


def given(*arguments: Any) -> Any:
    def describe(argument: Any) -> Any:
        if isinstance(argument, dict):
            return "config" if "configurable" in argument else argument
        return repr(argument.context) if hasattr(argument, "context") else str(argument)

    return logging([describe(argument) for argument in arguments])


def postponed(server: sdk.ServerRuntime[RuntimeSettings]) -> Any:
    return given(server)


def type_checking(server: ServerRuntime[RuntimeSettings], settings: RunnableConfig) -> Decimal:
    return given(server, settings)


def unknown_context(server: ServerRuntime[Decimal]) -> Any:
    return given(server)


def optional(settings: Any = None, server: Annotated[Typed, "alias"] | None = None, /) -> Any:
    return given(settings, server)


def unannotated(runtime, *, config):
    return given(runtime, config)


def lone_default(settings=None):
    return given(settings)


def other_default(model: str = "small") -> Any:
    return given(model)


def config_with_runtime_in_its_type(config: RuntimeSettings) -> Any:
    return given(config)


def with_model(model: str, server: Typed, size: int) -> Any:
    return given(model, server, size)


partial = functools.partial(with_model, "large", size=3)


class Maker:
    async def __call__(self, server: Typed) -> AsyncIterator[Any]:
        yield given(server)


instance = Maker()


def logged(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda *arguments, **named: function(*arguments, **named))


decorated = logged(postponed)


async def ambient(config: RunnableConfig) -> Any:
    await get_store().aget(("factories",), "key")
    user = config["configurable"]["langgraph_auth_user"]
    return given(get_config()["configurable"]["tone"], user, config["tags"], config["recursion_limit"] > 0)


def request(config: RunnableConfig) -> Any:
    keys = ["__is_for_execution__", "__after_seconds__", "__request_start_time_ms__", "langgraph_request_id"]
    keys += ["langsmith-trace", "langsmith-project", "baggage"]
    return logging({key: config["configurable"].get(key) for key in keys}).compile().with_config(config)
