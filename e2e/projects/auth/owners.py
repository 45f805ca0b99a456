"""The usual rules: everything is its maker's, and each user has a namespace in the store."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None):
    name, _, rest = (authorization or "").removeprefix("Bearer ").partition("-")
    if rest != "key-0123456789abcdef":
        raise Auth.exceptions.HTTPException(detail="who are you?")
    return {"identity": name, "permissions": ["cairn:admin"] * (name == "root"), "api_token": authorization}


@auth.on
async def own(ctx, value):
    if ctx.user.identity == "root":
        return True
    mine = {"owner": ctx.user.identity}
    value.setdefault("metadata", {}).update(mine)
    return mine


@auth.on.store
async def own_namespace(ctx, value):
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
