"""Sends the server the requests that have passed the app's middleware, and the middleware the server's responses."""

import asyncio
import contextlib
import contextvars
import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, Protocol
from urllib.parse import quote

from .acting import acting_for
from .auth_request import portable_state
from .link import Json, Message
from .user import User

Receive = Callable[[], Awaitable[Json]]
Send = Callable[[Json], Awaitable[None]]
Asgi = Callable[[Json, Receive, Send], Awaitable[None]]

SCOPE_KEY = "cairn.forwarder"
SWITCHING_PROTOCOLS = 101
CLIENT_LEFT = 499
# For middleware that makes a new scope, whose request must not reach a route without being authenticated.
_current: contextvars.ContextVar["Forwarder | None"] = contextvars.ContextVar("forwarder", default=None)


class Ask(Protocol):
    """Gives None if the connection is over."""

    async def __call__(self, op: str, args: Any, blobs: Sequence[bytes] = ()) -> Message | None: ...


def behind_middleware(routes: Asgi) -> Asgi:
    """Wraps the app's routes, so that the server decides who answers once the middleware has had its say."""

    async def route(scope: Json, receive: Receive, send: Send) -> None:
        forwarder = scope.get(SCOPE_KEY) or _current.get()
        if forwarder is None:
            await routes(scope, receive, send)
        else:
            await forwarder.forward(scope, receive, send, routes)

    return route


def add_caller(scope: Json, caller: Json) -> None:
    if user := caller.get("user"):
        scope |= {"user": User(user), "auth": SimpleNamespace(scopes=user["permissions"])}
    scope.setdefault("state", {}).update(caller.get("state") or {})


def headers_as_text(headers: Iterable[tuple[bytes, bytes]] | None) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers or ()]


def headers_as_bytes(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def socket_event(event: Message) -> tuple[str, Json]:
    """Returns "message" or "close", and the members of the ASGI event."""
    if "code" in event.args:
        return "close", {"code": event.args["code"], "reason": event.args.get("reason", "")}
    data = b"".join(event.blobs)
    return "message", {"text": data.decode(errors="replace")} if event.args["text"] else {"bytes": data}


def socket_message(message: Json) -> tuple[Json, list[bytes]]:
    """Returns the arguments and the blobs that carry an ASGI event's message."""
    text = message.get("text")
    return {"text": text is not None}, [bytes(message["bytes"]) if text is None else text.encode()]


class Forwarder:
    """The way back to the server for one connection."""

    def __init__(self, ask: Ask, tell: Callable[[str, Any], None], prefix: str, lifespan_state: Json) -> None:
        self._ask, self._tell, self._prefix, self._lifespan_state = ask, tell, prefix, lifespan_state
        self._ids = itertools.count()

    def attach(self, scope: Json) -> None:
        scope[SCOPE_KEY] = self
        _current.set(self)

    async def forward(self, scope: Json, receive: Receive, send: Send, routes: Asgi) -> None:
        request = _Forwarded(self._ask, next(self._ids), receive, send)
        try:
            step = await request.feed(await self._ask("forward", self._head(scope) | request.id))
            if step is not None:
                add_caller(scope, step.args)
            if step is not None and step.args.get("own"):
                await _hand_back(step, scope, receive, send, routes)
            elif scope["type"] == "websocket":
                await request.relay_socket(step)
            else:
                await request.relay_response(step)
        except BaseException:
            self._tell("forward_end", request.id)
            raise

    def _head(self, scope: Json) -> Json:
        # Not raw_path: what is served must be the path that the middleware has judged.
        path = quote(scope["path"].removeprefix(self._prefix) or "/")
        query = scope.get("query_string", b"").decode("latin-1")
        return {
            "method": scope.get("method", "GET"),
            "target": f"{path}?{query}" if query else path,
            "headers": headers_as_text(scope["headers"]),
            "websocket": scope["type"] == "websocket",
            "state": portable_state(scope.get("state", {}), self._lifespan_state),
        }


async def _hand_back(step: Message, scope: Json, receive: Receive, send: Send, routes: Asgi) -> None:
    already_read = [{"type": "http.request", "body": body, "more_body": False} for body in step.blobs]

    async def receive_again() -> Json:
        return already_read.pop() if already_read else await receive()

    if "acting_for" in step.args:
        acting_for.set(step.args["acting_for"])
    scope.pop("path_params", None)  # they were for the path before the middleware
    outer = _current.set(None)  # a route may call its own app
    try:
        await routes(scope, receive_again, send)
    finally:
        _current.reset(outer)


class _Forwarded:
    """A request that the server is answering, step by step."""

    def __init__(self, ask: Ask, number: int, receive: Receive, send: Send) -> None:
        self.id = {"id": number}
        self._ask, self._receive, self._send = ask, receive, send

    async def feed(self, step: Message | None) -> Message | None:
        """Gives the server as much of the body as it asks for, and returns the step after that."""
        while step is not None and step.args.get("read"):
            part = await self._receive()
            if part["type"] != "http.request":
                return None
            more = bool(part.get("more_body"))
            step = await self._ask("forward_next", self.id | {"more": more}, [bytes(part.get("body", b""))])
        return step

    async def _next(self) -> Message | None:
        return await self.feed(await self._ask("forward_next", self.id))

    async def relay_response(self, step: Message | None) -> None:
        # Middleware expects a response even if the client has left.
        step = step or Message({"status": CLIENT_LEFT, "more": False})
        headers = headers_as_bytes(step.args.get("headers", ()))
        await self._send({"type": "http.response.start", "status": step.args["status"], "headers": headers})
        while step is not None:
            more = step.args["more"]
            await self._send({"type": "http.response.body", "body": b"".join(step.blobs), "more_body": more})
            step = await self._next() if more else None

    async def relay_socket(self, step: Message | None) -> None:
        await self._receive()  # websocket.connect
        if step is None or step.args["status"] != SWITCHING_PROTOCOLS:
            await self._send({"type": "websocket.close"})
            return
        await self._send({"type": "websocket.accept"})
        directions = [asyncio.create_task(self._to_server()), asyncio.create_task(self._to_client())]
        try:
            for ended in (await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            for direction in directions:
                direction.cancel()

    async def _to_server(self) -> None:
        while (message := await self._receive())["type"] == "websocket.receive":
            args, blobs = socket_message(message)
            await self._ask("forward_send", self.id | args, blobs)

    async def _to_client(self) -> None:
        while (step := await self._next()) is not None:
            kind, members = socket_event(step)
            if kind == "close":
                await self._send({"type": "websocket.close", **members})
                return
            with contextlib.suppress(ConnectionError):  # the other direction learns that the client has left
                await self._send({"type": "websocket.send", **members})
