"""Runs the handlers of the project's Auth object. The server picks the handler and applies what it returns."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
import sys
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any

from langgraph_sdk import Auth

from . import auth_request, internals
from .encoding import encode
from .link import Call, Json, Message
from .user import CLASS_FIELD, User

USER_FIELDS = ("identity", "display_name", "is_authenticated", "permissions")
MAX_CACHED_USERS = 4096


class Handlers:
    def __init__(self, auth: object) -> None:
        if not isinstance(auth, Auth):
            raise TypeError(f"it is a {type(auth).__name__}, not a langgraph_sdk.Auth")
        _check_handler_lookup()
        authenticate, self.by_name = internals.auth_handlers(auth)
        if authenticate is None:
            raise TypeError("it has no @auth.authenticate handler, so it could let nobody in")
        self._authenticate: Callable[..., Any] = authenticate
        self._parameters = auth_request.parameters_of(self._authenticate)
        # Users that are objects of the project's own classes are kept here, because JSON would lose their methods.
        self._users: OrderedDict[str, object] = OrderedDict()

    async def authenticate(self, call: Call, args: Json) -> Message:
        given = args.get("state") or {}
        state = given.copy()

        async def find_user() -> Json:
            arguments = await auth_request.arguments(self._parameters, call, args, state)
            if inspect.iscoroutinefunction(self._authenticate):
                user = await self._authenticate(**arguments)
            else:
                user = await asyncio.to_thread(lambda: self._authenticate(**arguments))
            if inspect.isawaitable(user):
                user = await user
            if user is None or isinstance(user, str):
                return {"user": user}
            if isinstance(user, Mapping):
                return {"user": {name: value for name, value in user.items() if name != CLASS_FIELD}}
            handle = uuid.uuid4().hex
            self._users[handle] = user
            if len(self._users) > MAX_CACHED_USERS:
                self._users.popitem(last=False)
            kind = f"{type(user).__module__}:{type(user).__qualname__}"
            return {"user": _fields_of(user) | {CLASS_FIELD: kind}, "handle": handle}

        async def decide() -> Json:
            return await find_user() | {"state": auth_request.portable_state(state, given)}

        return await _answer(decide, failed_assertion=401)

    async def authorize(self, args: Json) -> Message:
        value = {key: _typed(key, member) for key, member in args["value"].items()}

        async def decide() -> Json:
            user: Any = User(args["user"])
            if args["handle"] in self._users:
                self._users.move_to_end(args["handle"])
                user = _OwnUser(self._users[args["handle"]], user)
            elif CLASS_FIELD in args["user"]:
                user = _RebuiltUser(args["user"])
            context = Auth.types.AuthContext(
                permissions=args["user"]["permissions"], user=user, resource=args["resource"], action=args["action"]
            )
            return {"result": await self.by_name[args["handler"]](ctx=context, value=value)}

        # The value is returned even with a refusal. A graph's store ignores refusals, but uses the rewritten value.
        return await _answer(decide, failed_assertion=403, value=value)


def _check_handler_lookup() -> None:
    """Registers a handler of each kind and looks for it. A handler that was not found would let every request pass."""

    def new_handler() -> Any:
        async def handler(ctx: Any, value: Any) -> None:
            pass

        return handler

    with internals.required(internals.AUTH_HANDLERS, "authorization", "langgraph-sdk"):
        auth, authenticate = Auth(), new_handler()
        auth.authenticate(authenticate)
        decorators: dict[str, Any] = {
            "*:*": auth.on,
            "threads:*": auth.on.threads,
            "threads:read": auth.on.threads.read,
            "store:*": auth.on.store,
            "crons:create": auth.on(resources="crons", actions="create"),
        }
        handlers = {name: new_handler() for name in decorators}
        for name, register in decorators.items():
            register(handlers[name])
        internals.expect(internals.auth_handlers(auth) == (authenticate, handlers))


class _OwnUser(User):
    """A user with the methods of the object that authenticate returned."""

    def __init__(self, original: object, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name) if hasattr(self._original, name) else super().__getattr__(name)


class _RebuiltUser(User):
    """A user whose object is gone, as in a run. The methods and properties of its class work on its fields."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        module, _, name = fields[CLASS_FIELD].partition(":")
        self._kind = functools.reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module)
        )

    def __getattr__(self, name: str) -> Any:
        if name in self or name.startswith("__") or not hasattr(self._kind, name):
            return super().__getattr__(name)
        member = inspect.getattr_static(self._kind, name)
        return member.__get__(self, self._kind) if hasattr(member, "__get__") else member


def _fields_of(user: Any) -> Json:
    if hasattr(user, "model_dump"):
        fields = user.model_dump()
    elif dataclasses.is_dataclass(user):
        fields = {field.name: getattr(user, field.name) for field in dataclasses.fields(user)}
    else:
        fields = getattr(user, "__dict__", {})
    public = {name: value for name, value in fields.items() if not name.startswith("_")}
    return public | {name: getattr(user, name) for name in USER_FIELDS if hasattr(user, name)}


def _typed(key: str, member: Any) -> Any:
    """Gives a member of an event's value the type that the SDK declares for it."""
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        match key:
            case "thread_id" | "run_id" | "assistant_id" | "cron_id":
                return uuid.UUID(member)
            case "ids":
                return [uuid.UUID(item) for item in member]
            case "namespace" | "suffix":
                return tuple(member)
            case "end_time":
                return datetime.fromisoformat(member)
    return member


async def _answer(
    decide: Callable[[], Awaitable[Json]], *, failed_assertion: int, value: Json | None = None
) -> Message:
    try:
        answer = await decide()
    except AssertionError as error:
        answer = {"refusal": {"status": failed_assertion, "detail": str(error) or "Forbidden"}}
    except Exception as error:
        # Only the HTTPException of the SDK, Starlette or FastAPI is a refusal. Another library's error with a
        # status describes a request that the handler made.
        if not any(kind.__name__ == "HTTPException" for kind in type(error).__mro__):
            raise
        answer = {"refusal": _refusal(error)}
    return Message(None, [encode(answer | {"value": value})])


def _refusal(error: Any) -> Json:
    detail = error.detail if isinstance(error.detail, str) else encode(error.detail).decode()
    headers = {str(name): str(value) for name, value in (error.headers or {}).items()}
    return {"status": int(error.status_code), "detail": detail, "headers": headers}
