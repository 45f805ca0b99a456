"""The library's serializer, set up as langgraph.json asks, and extended where the library has no setting."""

from collections.abc import Callable
from typing import Any

import ormsgpack
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol

from . import internals, message_cache
from .encoding import replace_surrogates
from .internals import expect, optional, undone_on_error
from .link import Json
from .user import User

PACKAGE = "langgraph-checkpoint"


def make_serializer(settings: Json) -> SerializerProtocol:
    def allowed(modules: Any) -> Any:
        return [tuple(parts) for parts in modules] if isinstance(modules, list) else modules or None

    lists = {key: allowed(value) for key, value in settings.items() if key.startswith("allowed_")}

    def make() -> SerializerProtocol:
        return jsonplus.JsonPlusSerializer(pickle_fallback=settings["pickle_fallback"], **lists)

    _extend_library(make)
    return make()


def _extend_library(make: Callable[[], SerializerProtocol]) -> None:
    """Installs each extension, tries it, and removes it again if it does not work."""

    def round_trip(value: Any) -> Any:
        return make().loads_typed(make().dumps_typed(value))

    chat = [HumanMessage("text", id=str(number)) for number in range(message_cache.BLOCK)]
    stored = make().dumps_typed(chat)

    with optional(internals.CONVERTER, "a graph cannot keep its user in the state", PACKAGE), undone_on_error(jsonplus):
        internals.wrap_converter(jsonplus, _converting_users)
        expect(type(round_trip(User({"identity": "check"}))) is dict)

    consequence = 'long chats are stored more slowly, and half a surrogate pair is not stored as "\\ufffd"'
    with optional(internals.PACKER, consequence, PACKAGE), undone_on_error(jsonplus):
        internals.wrap_packer(jsonplus, _caching_packer)
        expect(make().dumps_typed(chat) == stored and round_trip("\ud83d") == "\ufffd")

    with optional(internals.UNPACKER, "long chats load more slowly", PACKAGE), undone_on_error(jsonplus):
        internals.wrap_unpacker(jsonplus, message_cache.validating_once)
        with message_cache.sharing_messages() as shared:
            expect(make().loads_typed(stored) == chat and shared.messages)
        expect(make().loads_typed(stored) == chat)  # this time from the cache


def _converting_users(convert: internals.Converter) -> internals.Converter:
    """A graph may put its user into the state, which must load without this worker's classes."""
    return lambda value: dict(value) if type(value) is User else convert(value)


def _caching_packer(library: internals.Packer) -> Callable[[Any], bytes]:
    """Returns a packer that differs from the library's in two ways.

    The library stores half a surrogate pair as "?", which looks like real text and differs from what was streamed.
    And it encodes every message of a chat again at each step.
    """
    pack, convert, options = library
    strict = options & ~getattr(ormsgpack, "OPT_REPLACE_SURROGATES", 0)

    def pack_items(items: list[Any]) -> bytes:
        return ormsgpack.packb(items, default=convert, option=strict)[len(_array_header(len(items))) :]

    def join(parts: list[bytes], count: int) -> Any:
        return ormsgpack.Fragment(b"".join((_array_header(count), *parts)))

    chats = message_cache.ChatEncoder(pack_items, join)
    can_splice = hasattr(ormsgpack, "Fragment")

    def spliced(data: Any) -> Any:
        if type(data) is not tuple:
            return chats.splice(data, 1)
        # An object comes as its module, its class and its arguments. Prebuilt agents put their state into a Send's.
        return chats.splice(data, 4) if len(data) == 3 and type(data[1]) is str and data[1] == "Send" else data

    def pack_cached(data: Any) -> bytes:
        try:
            return ormsgpack.packb(spliced(data) if can_splice else data, default=convert, option=strict)
        except ormsgpack.MsgpackEncodeError as error:
            if "surrogates" not in str(error):
                raise
        try:
            return pack(_without_surrogates(data))
        except RecursionError:
            return pack(data)

    return pack_cached


def _array_header(length: int) -> bytes:
    if length < 16:
        return bytes([0x90 | length])
    return b"\xdc" + length.to_bytes(2) if length < 1 << 16 else b"\xdd" + length.to_bytes(4)


def _without_surrogates(value: Any) -> Any:
    if type(value) is str:
        return replace_surrogates(value)
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_surrogates, value))
    return value
