"""Everything is its maker's, unless the request's x-rules header says otherwise for an event.

A rule has `return` for the handler's result, `set` for edits by dotted path, and `status` for a refusal.
A file NAME.THREAD_ID in GATES refuses that read.
"""

import json
import os
from pathlib import Path

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
def authenticate(authorization, headers):
    token = (authorization or "").removeprefix("Bearer ")
    if not token:
        raise Auth.exceptions.HTTPException(detail="the token is not valid")
    name = token.partition("-")[0]
    rules = json.loads(headers.get(b"x-rules", b"{}"))
    return {"identity": name, "permissions": ["cairn:admin"] * (name == "root"), "rules": rules, "key": f"vault-{name}"}


@auth.on
async def decide(ctx, value):
    if ctx.user.identity == "root":
        return True
    rule, mine = ctx.user.rules.get(f"{ctx.resource}.{ctx.action}", {}), {"owner": ctx.user.identity}
    if ctx.action == "read" and (Path(os.environ["GATES"]) / f"{ctx.user.identity}.{value.get('thread_id')}").exists():
        return False
    if "status" in rule:
        raise Auth.exceptions.HTTPException(rule["status"], "the handler says no")
    if ctx.action.startswith("create"):
        value["metadata"].update(mine)
    for path, new in rule.get("set", {}).items():
        *parents, last = path.split(".")
        place = value
        for parent in parents:
            place = place[parent]
        if new is None:
            place.pop(last, None)
        else:
            place[last] = new
    return rule.get("return", mine)
