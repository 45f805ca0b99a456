"""What the server's Store needs of the project's code: its embeddings, or its own store."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, MatchCondition, Op, PutOp, SearchOp

from .encoding import encode
from .link import Call, Json, Message
from .project import Project


async def embed(project: Project, call: Call, args: Json) -> Message:
    if project.embeddings is None:
        raise LookupError("langgraph.json has no store.index")
    if args["query"]:
        vectors = await asyncio.gather(*map(project.embeddings.aembed_query, args["texts"]))
    else:
        vectors = await project.embeddings.aembed_documents(args["texts"])
    return Message(None, [encode([[float(number) for number in vector] for vector in vectors])])


async def use_custom_store(project: Project, call: Call, args: Json) -> Message:
    store = project.custom_store
    if store is None:
        raise LookupError("langgraph.json has no store.path")
    ops = [_operation(store, request) for request in args["ops"]]
    if args["writes"]:
        # This fails if the server has meanwhile given the batch to another worker.
        await asyncio.wrap_future(call.ask("begin_write", None))
    results = await store.abatch(ops)
    return Message(None, [encode([_answer(op, result) for op, result in zip(ops, results, strict=True)])])


def _operation(store: BaseStore, request: Json) -> Op:
    defaults = store.ttl_config or {}
    refresh = request.get("refresh_ttl", defaults.get("refresh_on_read", True))
    namespace, key = tuple(request.get("namespace", ())), request.get("key", "")
    limit, offset = request.get("limit", 0), request.get("offset", 0)
    match request["op"]:
        case "get":
            return GetOp(namespace, key, refresh)
        case "delete":
            return PutOp(namespace, key, None)
        case "put":
            if "ttl" in request and not store.supports_ttl:
                raise NotImplementedError(f"ttl: {type(store).__name__} does not support it")
            ttl = request.get("ttl", defaults.get("default_ttl"))
            return PutOp(namespace, key, request["value"], request.get("index"), ttl)
        case "search":
            prefix = tuple(request.get("namespace_prefix", ()))
            return SearchOp(prefix, request.get("filter"), limit, offset, request.get("query"), refresh)
        case _:
            conditions = [
                MatchCondition(c["match_type"], tuple(c["path"])) for c in request.get("match_conditions", ())
            ]
            return ListNamespacesOp(tuple(conditions), request.get("max_depth"), limit, offset)


def _answer(op: Op, result: Any) -> Json:
    if isinstance(op, SearchOp):
        return {"items": [_item(hit) | {"score": getattr(hit, "score", None)} for hit in result]}
    if isinstance(op, ListNamespacesOp):
        return {"namespaces": result}
    return {"item": _item(result)} if isinstance(op, GetOp) and result is not None else {}


def _item(item: Item) -> Json:
    def zoned(moment: datetime) -> datetime:
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    return {
        "namespace": item.namespace,
        "key": item.key,
        "value": item.value,
        "created_at": zoned(item.created_at),
        "updated_at": zoned(item.updated_at),
    }
