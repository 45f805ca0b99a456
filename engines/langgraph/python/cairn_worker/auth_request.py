"""The arguments that an authenticate handler may ask for by name."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from .link import Call, Json, parse_json

NAMES = ("request", "path", "method", "path_params", "query_params", "headers", "authorization", "body", "scope")
Receive = Callable[[], Awaitable[Json]]


def parameters_of(handler: Callable[..., Any]) -> list[str]:
    names = []
    for name, parameter in inspect.signature(handler).parameters.items():
        if name in NAMES:
            names.append(name)
        elif parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            raise TypeError(f"its authenticate handler takes {name!r}; the arguments are {', '.join(NAMES)}")
    return names


async def arguments(names: list[str], call: Call, args: Json, state: Json) -> Json:
    async def receive() -> Json:
        return {"type": "http.request", "body": (await call.aask("body", None)).blobs[0], "more_body": False}

    scope: Json = _scope(args) | {"state": state}
    request = _request_class()(scope, receive)
    known = {
        "request": request,
        "path": args["path"],
        "method": args["method"],
        "path_params": args["path_params"],
        "query_params": request.query_params,
        "headers": dict(reversed(scope["headers"])),  # the first of a repeated header, as the server reads it
        "authorization": request.headers.get("authorization"),
        "scope": scope,
    }
    if "body" in names:
        try:
            known["body"] = parse_json(await request.body())
        except ValueError:
            known["body"] = {}
    return {name: known[name] for name in names}


def portable_state(state: Json, known: Json) -> Json:
    """Returns the new members of a request's state that JSON can carry between the app's process and the handlers'."""
    portable: Json = {}
    for name, value in state.items():
        if name not in known or known[name] is not value:
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                portable |= json.loads(json.dumps({name: value}, allow_nan=False))
    return portable


def _scope(args: Json) -> Json:
    url = urlsplit(args["url"])
    return {
        "type": "http",
        "http_version": "1.1",
        "method": args["method"],
        "scheme": url.scheme,
        "path": args["path"],
        "raw_path": quote(args["path"]).encode(),
        "root_path": "",
        "query_string": url.query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in args["headers"]],
        "path_params": args["path_params"],
        "client": None,
        "server": None,
    }


@functools.cache
def _request_class() -> Any:
    if importlib.util.find_spec("starlette") is None:
        return _Request
    return importlib.import_module("starlette.requests").Request


class _Headers(Mapping[str, str]):
    def __init__(self, raw: Iterable[tuple[bytes, bytes]]) -> None:
        self._values = {name.decode(): value.decode() for name, value in reversed(list(raw))}

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _URL(str):
    def __getattr__(self, part: str) -> Any:
        return getattr(urlsplit(str(self)), part)


class _Request:
    """What handlers use of Starlette's Request, for a project that does not have it installed."""

    def __init__(self, scope: Json, receive: Receive) -> None:
        self.scope, self._receive = scope, receive
        self.method, self.path_params, self.client = scope["method"], scope["path_params"], None
        self.headers = _Headers(scope["headers"])
        query = scope["query_string"].decode()
        self.query_params = dict(parse_qsl(query, keep_blank_values=True))
        self.url = _URL(f"http://{self.headers['host']}{scope['raw_path'].decode()}{'?' if query else ''}{query}")
        cookies = (cookie.partition("=") for cookie in self.headers.get("cookie", "").split(";"))
        self.cookies = {name.strip(): value.strip().strip('"') for name, equals, value in cookies if equals}

    async def body(self) -> bytes:
        return bytes((await self._receive())["body"])

    async def json(self) -> Any:
        return parse_json(await self.body())
