"""The store that graphs are given. The server's package `store` defines the JSON of its operations."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, cast

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from .acting import acting_for
from .encoding import encode
from .link import Call, Json, Message, parse_json

# The call that the current task works for. It is emptied when that ends, for the tasks that have inherited it too.
_current_call: contextvars.ContextVar[Sequence[Call]] = contextvars.ContextVar("current_call", default=())


class Store(BaseStore):
    supports_ttl = True

    def __init__(self, call: Call, ttl: Json) -> None:
        self._call = call
        self._made_for = acting_for.get()
        self.ttl_config = cast(TTLConfig, ttl)

    def __deepcopy__(self, memo: object) -> "Store":
        return self

    @contextlib.contextmanager
    def serving_call(self) -> Iterator[None]:
        """Within it, the current task's requests belong to this store's call, even those through an older store."""
        current = [self._call]
        _current_call.set(current)
        try:
            yield
        finally:
            current.clear()
        # Background tasks may use the store after a successful run. After a failure or a cancel they must not.
        self._call = self._call.detached()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        return _results(ops, self._ask(ops).result())

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        return _results(ops, await asyncio.wrap_future(self._ask(ops)))

    def _ask(self, ops: Sequence[Op]) -> Future[Message]:
        # A factory may have kept this store from an earlier run, which may have been another user's.
        call = next(iter(_current_call.get()), self._call)
        return call.ask("store", acting_for.get() or self._made_for, [encode([_request(op) for op in ops])])


def _request(op: Op) -> Json:
    if isinstance(op, GetOp):
        return {"op": "get", **op._asdict()}
    if isinstance(op, SearchOp):
        return {"op": "search", **op._asdict()}
    if isinstance(op, ListNamespacesOp):
        return {"op": "list_namespaces", **op._asdict()}
    if not isinstance(op, PutOp):
        raise TypeError(f"{type(op).__name__} is not an operation of a store")
    if op.value is None:
        return {"op": "delete", "namespace": op.namespace, "key": op.key}
    # BaseStore.put has applied the default TTL already.
    return {"op": "put", **op._asdict(), "no_expiry": op.ttl is None}


def _results(ops: Sequence[Op], reply: Message) -> list[Result]:
    return [_result(op, result) for op, result in zip(ops, parse_json(reply.blobs[0]), strict=True)]


def _result(op: Op, result: Json) -> Result:
    if isinstance(op, SearchOp):
        return [SearchItem(**_fields(hit), score=hit["score"]) for hit in result.get("items", ())]
    if isinstance(op, ListNamespacesOp):
        return [tuple(namespace) for namespace in result.get("namespaces", ())]
    return Item(**_fields(result["item"])) if "item" in result else None


def _fields(item: Json) -> dict[str, Any]:
    return {name: item[name] for name in ("namespace", "key", "value", "created_at", "updated_at")}
