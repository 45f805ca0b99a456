"""A token is a user's name. Threads are their owner's, except that the user "teamed" is filtered by a team."""

from typing import Any

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers: dict[bytes, bytes]) -> Any:
    name = headers.get(b"authorization", b"ada").decode()
    return {"identity": name, "permissions": ["cairn:admin"], "tenant": name.partition("@")[2]}


@auth.on.threads
async def own_threads(ctx: Any, value: Any) -> Any:
    own = {"team": "red"} if ctx.user.identity == "teamed" else {"owner": ctx.user.identity}
    value.setdefault("metadata", {}).update(own)
    return own
