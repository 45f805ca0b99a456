"""The ways in which projects write their handlers. AUTH_SHAPE chooses one."""

import os

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    name = (authorization or "").removeprefix("Bearer ")
    if not name:
        raise Auth.exceptions.HTTPException(401)
    return {"identity": name, "api_token": f"{name}-secret-token"}


async def only_own(ctx, value):
    return {"owner": ctx.user.identity}


async def stamp(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity


async def own(ctx, value):
    await stamp(ctx, value)
    return await only_own(ctx, value)


async def pin_tenant(ctx, value):
    value["kwargs"]["config"]["configurable"]["tenant"] = ctx.user.identity
    return await own(ctx, value)


async def own_or_shared(ctx, value):
    return {"$or": [await only_own(ctx, value), {"readers": {"$contains": ctx.user.identity}}]}


async def refuse(ctx, value):
    raise Auth.exceptions.HTTPException(403)


async def prefix(ctx, value):
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))


async def own_namespace_only(ctx, value):
    assert value["namespace"]
    assert value["namespace"][0] == ctx.user.identity


on, threads, assistants, crons = auth.on, auth.on.threads, auth.on.assistants, auth.on.crons
creates = [threads.create, threads.create_run, assistants.create, crons.create]
reads = [threads.read, assistants.read, crons.read]
searches = [threads.search, assistants.search, crons.search]
SHAPES = {
    "no_handlers": {},
    "one_owner_filter": {own: [on]},
    # As open_deep_research has it.
    "create_run_without_filter": {
        stamp: [threads.create, threads.create_run, assistants.create],
        only_own: [
            *(threads.read, threads.update, threads.delete, threads.search),
            *(assistants.read, assistants.update, assistants.delete, assistants.search),
        ],
        own_namespace_only: [on.store],
    },
    "no_create_run_handler": {
        own: [threads.create, assistants, crons],
        only_own: [threads.read, threads.update, threads.delete, threads.search],
    },
    "creates_only_stamp": {stamp: creates, only_own: [on]},
    "only_reads_filter": {stamp: creates, only_own: reads},
    "reads_and_searches_filter": {stamp: creates, only_own: reads + searches},
    "only_threads": {own: [threads]},
    "refused_by_default": {refuse: [on], own: [threads.create, threads.create_run, threads.read, assistants]},
    "shared_with_readers": {own: [on], own_or_shared: [threads.read, threads.search]},
    "pinned_tenant": {own: [on], pin_tenant: [threads.create_run]},
    "store_rewriting": {own: [on], prefix: [on.store]},
    "store_refusal": {own: [on], refuse: [on.store]},
}
for handler, events in SHAPES[os.environ["AUTH_SHAPE"]].items():
    for register in events:
        register(handler)
