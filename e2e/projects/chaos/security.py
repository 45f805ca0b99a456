"""Common rules that leave the rest to the server: runs get no filter, and the graph adds no user to its namespaces."""

from typing import Any

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None) -> str:
    if not authorization:
        raise Auth.exceptions.HTTPException(detail="who are you?")
    return authorization.removeprefix("Bearer ")


@auth.on.threads
async def own_threads(ctx: Auth.types.AuthContext, value: Any) -> dict[str, str]:
    mine = {"owner": ctx.user.identity}
    value.setdefault("metadata", {}).update(mine)
    return mine


@auth.on.threads.create_run
async def stamp_run(ctx: Auth.types.AuthContext, value: Any) -> None:
    value.setdefault("metadata", {})["owner"] = ctx.user.identity


@auth.on.store
async def own_namespace(ctx: Auth.types.AuthContext, value: Any) -> None:
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
