"""Handlers that do what the request's x-rules header says, and write down what they were asked."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from langgraph_sdk import Auth, get_client

auth = Auth()


def note(**entry):
    with open(os.environ["AUTH_JOURNAL"], "a") as journal:
        print(json.dumps(entry | {"pid": os.getpid()}, default=lambda odd: f"{type(odd).__name__}:{odd}"), file=journal)


@dataclass
class Member:
    identity: str
    rules: dict

    def greeting(self):
        return "hello " + self.identity


@auth.authenticate
async def authenticate(request, path, method, path_params, query_params, headers, authorization, scope):
    rules = json.loads(headers.get(b"x-rules", b"{}"))
    name = (authorization or "").removeprefix("Bearer").strip()
    note(event="authenticate", name=name)
    match rules.get("authenticate"):
        case "describe":
            seen = [path, method, path_params, dict(query_params), scope["type"], request.url.path]
            seen += [request.headers["X-Other"], request.cookies, await request.json()]
            raise Auth.exceptions.HTTPException(418, json.dumps(seen), {"X-Reason": "teapot"})
        case "read the body":
            await request.body()
        case "raise":
            return {}[name]
        case "assert":
            assert not name, "not you"
        case "string":
            return name
        case "object":
            return Member(name, rules)
        case "nameless":
            return {"name": name}
        case "look up":
            name = (await get_client().store.get_item(["accounts"], name))["value"]["name"]
        case "exit once" if len(Path(os.environ["AUTH_JOURNAL"]).read_text().splitlines()) == 1:  # noqa: ASYNC240
            os._exit(1)
    if not name:
        raise Auth.exceptions.HTTPException()
    return {"identity": name, "rules": rules, "vault": {"token": "vault-" + name}}


def handler(label):
    async def handle(ctx, value):
        event = f"{ctx.resource}.{ctx.action}"
        note(event=event, handler=label, value=value, tuple=isinstance(value.get("namespace"), tuple))
        rule = getattr(ctx.user, "rules", {}).get(event, {})
        if "status" in rule:
            raise Auth.exceptions.HTTPException(rule["status"], "the handler says no")
        if "raise" in rule:
            raise ValueError(ctx.user["vault"]["token"])
        assert "assert" not in rule, "asserted"
        if "greet" in rule:
            value["metadata"]["greeting"] = ctx.user.greeting()
        if "metadata" in rule:
            value["metadata"].update(rule["metadata"])
        if "payload" in rule:
            value["payload"]["metadata"].update(rule["payload"])
        if "namespace" in rule:
            value["namespace"] = rule["namespace"]
        return rule.get("return")

    return handle


auth.on(handler("global"))
auth.on(actions="delete")(handler("action"))
auth.on.threads(handler("resource"))
auth.on.threads.create(handler("exact"))
