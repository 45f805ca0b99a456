"""A token is its user's name, until a file of that name revokes it. Users see their own threads."""

import os
from pathlib import Path

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
def authenticate(authorization):
    name = (authorization or "").removeprefix("Bearer ")
    if not name or (Path(os.environ["GATES"]) / name).exists():
        raise Auth.exceptions.HTTPException(status_code=401, detail="who are you?")
    return name


@auth.on.threads
async def own_threads(ctx, value):
    if ctx.user.identity == "banned":
        return False
    if ctx.user.identity == "intern" and value.get("kwargs", {}).get("command"):
        raise Auth.exceptions.HTTPException(status_code=403, detail="interns approve nothing")
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
