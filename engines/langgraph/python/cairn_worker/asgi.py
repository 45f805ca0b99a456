"""Turns the server's calls into ASGI connections to the project's app."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from .acting import acting_for
from .app import ASGI, App
from .forwarding import Forwarder, add_caller, headers_as_bytes, headers_as_text, socket_event, socket_message
from .link import Call, Json, Message, ServerError

log = logging.getLogger("cairn")
CLOSED_ABNORMALLY = 1006
# The root path by which middleware on the Agent Server knows a graph's own requests.
RUN_ROOT = "/noauth"


class _Connection:
    def __init__(self, app: App, call: Call, args: Json) -> None:
        self._app, self._call, self._args = app, call, args
        # Set once the response is whole or the client has left.
        self._closed = asyncio.Event()
        self._failure: Exception | None = None

    async def serve(self) -> Message:
        acting_for.set(self._args["acting_for"])
        self._app.spawn(self._run())
        try:
            await self._closed.wait()
        finally:
            self._closed.set()
        if self._failure is not None:
            raise self._failure
        return Message(None)

    async def _run(self) -> None:
        try:
            self._app.offer_store()
            await self._app.asgi(self._scope(), self._receive, self._send)
        except BaseException as error:  # even sys.exit() must only fail its request
            if not self._closed.is_set():
                self._failure = error if isinstance(error, Exception) else RuntimeError(repr(error))
            elif type(error).__name__ not in ("ClientDisconnect", "WebSocketDisconnect"):
                log.exception("http.app raised %s at %s", type(error).__name__, self._args["path"])
        finally:
            self._closed.set()

    def _scope(self) -> Json:
        args = self._args
        host, _, port = args["client"].rpartition(":")
        root = prefix = args["prefix"]
        if args["from_run"]:
            root = RUN_ROOT + prefix
            prefix = prefix and root
        scope = {
            "asgi": ASGI,
            "http_version": "1.1",
            "root_path": root,
            "path": prefix + unquote(args["path"]),
            "raw_path": (prefix + args["path"]).encode(),
            "query_string": args["query"].encode("latin-1"),
            "headers": headers_as_bytes(args["headers"]),
            "client": (host.strip("[]"), int(port)) if port.isdigit() else None,
            "server": None,
            "state": self._app.state.copy(),
        }
        add_caller(scope, args)
        if args["forwards"]:
            scope["path_params"] = args.get("path_params", {})
            Forwarder(self._ask, self._call.tell, prefix, self._app.state).attach(scope)
        return scope

    async def _ask(self, op: str, args: Any, blobs: Sequence[bytes] = ()) -> Message | None:
        """Gives None if the connection is over."""
        if not self._closed.is_set():
            with contextlib.suppress(ServerError, ValueError):
                return await self._call.aask(op, args, blobs)
            self._closed.set()
        await asyncio.sleep(0)  # or an app that only sends would hold the event loop
        return None

    async def _receive(self) -> Json:
        raise NotImplementedError

    async def _send(self, message: Json) -> None:
        raise NotImplementedError


class Request(_Connection):
    _read = False

    def _scope(self) -> Json:
        return super()._scope() | {"type": "http", "scheme": "http", "method": self._args["method"]}

    async def _receive(self) -> Json:
        if not self._read:
            part = await self._ask("read", None) if self._args["has_body"] else Message(False)
            if part is not None:
                self._read = not part.args
                return {"type": "http.request", "body": b"".join(part.blobs), "more_body": part.args}
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Json) -> None:
        if message["type"] == "http.response.start":
            self._call.tell(
                "respond", {"status": message["status"], "headers": headers_as_text(message.get("headers"))}
            )
        elif message["type"] == "http.response.body":
            more = bool(message.get("more_body"))
            await self._ask("write", more, [bytes(message.get("body", b""))])
            if not more:
                self._closed.set()


class WebSocket(_Connection):
    _connected = False

    def _scope(self) -> Json:
        offered = ",".join(value for name, value in self._args["headers"] if name == "sec-websocket-protocol")
        subprotocols = offered.replace(",", " ").split()
        return super()._scope() | {"type": "websocket", "scheme": "ws", "subprotocols": subprotocols}

    async def _receive(self) -> Json:
        if not self._connected:
            self._connected = True
            return {"type": "websocket.connect"}
        event = await self._ask("receive", {}) or Message({"code": CLOSED_ABNORMALLY})
        kind, members = socket_event(event)
        return {"type": "websocket.disconnect" if kind == "close" else "websocket.receive", **members}

    async def _send(self, message: Json) -> None:
        if message["type"] == "websocket.accept":
            accepted = {"subprotocol": message.get("subprotocol"), "headers": headers_as_text(message.get("headers"))}
            await self._ask("accept", accepted)
        elif message["type"] == "websocket.close":
            await self._ask("close", {"code": message.get("code", 1000), "reason": message.get("reason")})
            self._closed.set()
        elif message["type"] == "websocket.send" and await self._ask("send", *socket_message(message)) is None:
            raise ConnectionError("the WebSocket is closed")
