"""Frames to and from the server. docs/architecture.md describes them."""

import asyncio
import contextlib
import itertools
import json
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple

_fast_dumps: Callable[[Any], bytes] | None = None
with contextlib.suppress(ImportError):  # the link must work without langgraph, to say that it is missing
    from .fast_json import library

    _fast_dumps = library.dumps

SIZE = struct.Struct(">I")
Json = dict[str, Any]


class Message(NamedTuple):
    args: Any
    blobs: Sequence[bytes] = ()


class ServerError(Exception):
    """The server could not do what the graph asked of it."""


class UnsupportedLibraryError(Exception):
    """A private name that one of Cairn's guarantees needs has changed in the project's version of a library."""


def parse_json(raw: bytes) -> Any:
    try:
        return json.loads(raw)
    except ValueError:
        # int() refuses more than a few thousand digits; Decimal does not.
        return json.loads(raw, parse_int=lambda digits: int(Decimal(digits)))


def _encode_header(header: Json) -> bytes:
    if _fast_dumps is not None:
        try:
            return _fast_dumps(header)
        except TypeError:
            pass  # it refuses surrogates and huge integers
    return json.dumps(header, separators=(",", ":")).encode()


class Link:
    """Usable from any thread. Replies arrive on the thread that reads, so waiting never needs an event loop."""

    def __init__(self, connection: socket.socket, incoming: BinaryIO) -> None:
        self._connection = connection
        self._incoming = incoming
        self._sending = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[Message]] = {}

    def send(self, header: Json, blobs: Sequence[bytes] = ()) -> None:
        if blobs:
            header["sizes"] = [len(blob) for blob in blobs]
        encoded = _encode_header(header)
        frame = b"".join((SIZE.pack(len(encoded)), encoded, *blobs))
        with self._sending:
            self._connection.sendall(frame)

    def ask(self, header: Json, blobs: Sequence[bytes]) -> Future[Message]:
        reply: Future[Message] = Future()
        reply.set_running_or_notify_cancel()  # the answer comes even if nobody waits for it any more
        header["id"] = next(self._ids)
        self._waiting[header["id"]] = reply
        self.send(header, blobs)
        return reply

    def requests(self) -> Iterator[Json]:
        """Yields the server's requests and hands out its replies, until the socket closes."""
        while len(prefix := self._incoming.read(SIZE.size)) == SIZE.size:
            header = parse_json(self._incoming.read(SIZE.unpack(prefix)[0]))
            blobs = [self._incoming.read(size) for size in header.get("sizes", ())]
            if "re" not in header:
                yield header
            elif "error" in header:
                error = header["error"]
                kind = ValueError if error["error"] == "ValueError" else ServerError
                self._waiting.pop(header["re"]).set_exception(kind(error["message"]))
            else:
                self._waiting.pop(header["re"]).set_result(Message(header.get("args"), blobs))


class Call:
    """One request from the server. The server handles the worker's own requests as part of it, under its lease."""

    def __init__(self, link: Link, call_id: int) -> None:
        self._link = link
        self._id = call_id
        # Set when the server shuts down, and wants the work to end where it loses nothing.
        self.draining = False

    def detached(self) -> "Call":
        """Returns a Call whose requests belong to no request of the server's."""
        return Call(self._link, 0)

    def tell(self, op: str, args: Any = None, blobs: Sequence[bytes] = ()) -> None:
        self._link.send({"call": self._id, "op": op, "args": args}, blobs)

    def ask(self, op: str, args: Any, blobs: Sequence[bytes] = ()) -> Future[Message]:
        return self._link.ask({"call": self._id, "op": op, "args": args}, blobs)

    async def aask(self, op: str, args: Any, blobs: Sequence[bytes] = ()) -> Message:
        return await asyncio.wrap_future(self.ask(op, args, blobs))
