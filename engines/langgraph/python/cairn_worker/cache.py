"""What langgraph_sdk.cache asks of a server: cache_get, cache_set, swr and SWRResult."""

import asyncio
import dataclasses
import functools
import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, Generic, Literal, TypeVar

from .link import Call, Link, Message, parse_json

T = TypeVar("T")
MAX_CACHE_TTL = timedelta(days=1)

_server: Call
# The loads in progress, so that requests which come together share one. A task belongs to its event loop.
_loads: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Task[Any]] = {}


def install(link: Link) -> None:
    """Must come before the project's imports."""
    global _server
    _server = Call(link, 0)
    # An import finds a module that is listed here without looking for its package. So the project still
    # sees truly whether langgraph_api is installed, and if it is, none of it is loaded.
    sys.modules["langgraph_api.cache"] = sys.modules[__name__]


async def _get(key: str) -> Message:
    return await _server.aask("cache_get", {"key": key})


async def _set(key: str, value: Any, ttl: timedelta | None = None, replaces: str | None = None) -> None:
    from .fast_json import library  # this module loads before the worker knows that langgraph is there

    if not isinstance(ttl, timedelta | None):
        raise TypeError(f"ttl: expected a timedelta, got {type(ttl).__name__}")
    args = {"key": key, "ttl": max(ttl.total_seconds(), 0) if ttl else 0, "replaces": replaces}
    await _server.aask("cache_set", args, [library.dumps(value)])


def _key(kind: str, key: str) -> str:
    # Plain entries and those of swr are apart. Escaping keeps keys distinct that are not valid UTF-8.
    return f"{kind}:{key!s}".encode("unicode_escape").decode()


async def cache_get(key: str) -> Any:
    hit = await _get(_key("plain", key))
    return parse_json(hit.blobs[0]) if hit.blobs else None


async def cache_set(key: str, value: Any, ttl: timedelta | None = None) -> None:
    await _set(_key("plain", key), value, ttl)


@dataclasses.dataclass
class _Source(Generic[T]):
    """A key, with the way to load its value."""

    key: str
    loader: Callable[[], Awaitable[T]]
    model: Any

    def parse(self, stored: bytes) -> Any:
        return self.model.model_validate(parse_json(stored)) if self.model else parse_json(stored)

    async def store(self, value: Any, replaces: str | None = None) -> Any:
        """Returns the value. A dict becomes the model, as it does for later readers."""
        if self.model and isinstance(value, dict):
            value = self.model.model_validate(value)
        plain = value.model_dump(mode="json") if self.model and hasattr(value, "model_dump") else value
        # The entry outlasts max_age, which each reader applies for itself.
        await _set(self.key, plain, replaces=replaces)
        return value

    async def load(self, replaces: str | None = None) -> T:
        value: T = await self.store(await self.loader(), replaces)
        return value

    def shared_load(self, replaces: str | None) -> asyncio.Task[T]:
        place = (asyncio.get_running_loop(), self.key)
        if place not in _loads:
            _loads[place] = asyncio.create_task(self.load(replaces))
            _loads[place].add_done_callback(functools.partial(_load_ended, place))
        return _loads[place]


def _load_ended(place: tuple[asyncio.AbstractEventLoop, str], task: asyncio.Task[Any]) -> None:
    del _loads[place]
    if not task.cancelled():
        task.exception()  # or asyncio would log its text, if every caller has left


def _log_failure(task: asyncio.Task[Any]) -> None:
    """For a refresh in the background, whose error reaches no caller."""
    if not task.cancelled() and (error := task.exception()):
        # Neither the key nor the error's text is logged, since either may hold a token.
        logging.getLogger(__name__).warning("a loader of the cache raised %s", type(error).__name__)


@dataclasses.dataclass
class SWRResult(Generic[T]):
    value: T
    status: Literal["miss", "fresh", "stale", "expired"]
    _source: _Source[T] = dataclasses.field(repr=False)

    async def mutate(self, value: Any = ...) -> T:
        """Stores a value, or without one loads it again."""
        self.value = await (self._source.load() if value is ... else self._source.store(value))
        return self.value


async def swr(
    key: str,
    loader: Callable[[], Awaitable[T]],
    *,
    fresh_for: timedelta = timedelta(0),
    max_age: timedelta = MAX_CACHE_TTL,
    model: type[T] | None = None,
) -> SWRResult[T]:
    fresh_for, max_age = min(fresh_for, MAX_CACHE_TTL), min(max_age, MAX_CACHE_TTL)
    if max_age <= timedelta(0) or fresh_for > max_age:
        raise ValueError(f"max_age ({max_age}) must be positive, and at least fresh_for ({fresh_for})")
    source = _Source(_key("swr", key), loader, model)
    hit = await _get(source.key)
    if not hit.blobs:
        # Shielded, because other callers may wait for the same load.
        return SWRResult(await asyncio.shield(source.shared_load(None)), "miss", source)
    age, stored_at = timedelta(seconds=hit.args["age"]), hit.args["stored_at"]
    if age >= max_age:
        return SWRResult(await asyncio.shield(source.shared_load(stored_at)), "expired", source)
    if age >= fresh_for:
        refresh = source.shared_load(stored_at)
        # Many callers may find the same refresh under way, and it is to be logged once.
        refresh.remove_done_callback(_log_failure)
        refresh.add_done_callback(_log_failure)
    return SWRResult(source.parse(hit.blobs[0]), "fresh" if age < fresh_for else "stale", source)
