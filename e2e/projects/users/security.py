"""A token is a name and the shape of the store handler for that user, as in ada/prefix."""

import json
from dataclasses import dataclass

from langgraph_sdk import Auth

auth = Auth()


@dataclass
class Member:
    identity: str
    shape: str
    api_token: str
    edits: dict

    def home(self):
        return (self.identity,)


@auth.authenticate
async def authenticate(authorization, headers):
    name, _, shape = authorization.removeprefix("Bearer ").partition("/")
    return Member(name, shape, f"hush-{name}", json.loads(headers.get(b"x-edits", b"{}")))


@auth.on.store
async def guard(ctx, value):
    user, namespace = ctx.user, value["namespace"] or ()
    match user.shape:
        case "prefix":
            value["namespace"] = user.home() + namespace
        case "prefix_once" if namespace[:1] != user.home():
            value["namespace"] = user.home() + namespace
        case "prefix_if_any" if namespace:
            value["namespace"] = user.home() + namespace
        case "read_only":
            assert ctx.action in ("get", "search")
            value["namespace"] = user.home() + namespace
        case "prefix_and_refuse":
            value["namespace"] = user.home() + namespace
            raise Auth.exceptions.HTTPException(403)
        case "second":
            value["namespace"] = namespace and namespace[:1] + user.home() + namespace[1:]
        case "refuse":
            return False
        case "own_only":
            assert namespace[0] == user.identity
        case "filter":
            return {"owner": user.identity}
        case "owner":
            value.setdefault("metadata", {})["owner"] = user.identity
            return {"owner": user.identity}
        case "broken":
            raise LookupError("the directory is down")
        case "edit":
            value.update(user.edits)
    return None
