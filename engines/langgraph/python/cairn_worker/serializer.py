"""The library's serializer, set up as langgraph.json asks."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol

from .encoding import mend_text
from .link import Json
from .message_cache import ChatEncoder, ExtensionHook, validating_once
from .user import User


def make_serializer(settings: Json) -> SerializerProtocol:
    def allowed(modules: Any) -> Any:
        return [tuple(parts) for parts in modules] if isinstance(modules, list) else modules or None

    _wrap_packing()
    _wrap_unpacking()
    lists = {key: allowed(value) for key, value in settings.items() if key.startswith("allowed_")}
    return jsonplus.JsonPlusSerializer(pickle_fallback=settings["pickle_fallback"], **lists)


def _wrap_packing() -> None:
    """Wraps the function that packs each nested object, for two things that the library has no setting for.

    It stores half a surrogate pair as "?", which passes for real text and differs from what was streamed. And it
    encodes every message of a chat again at each step.
    """
    library = vars(jsonplus)
    if not {"_msgpack_enc", "_msgpack_default", "_option"} <= library.keys():
        return
    pack, convert = library["_msgpack_enc"], library["_msgpack_default"]

    def default(value: Any) -> Any:
        # A graph may put its user into the state, which must load without this worker's classes.
        return dict(value) if type(value) is User else convert(value)

    library["_msgpack_default"] = default
    strict = library["_option"] & ~getattr(ormsgpack, "OPT_REPLACE_SURROGATES", 0)

    def pack_items(items: list[Any]) -> bytes:
        return ormsgpack.packb(items, default=default, option=strict)[len(_array_header(len(items))) :]

    chats = ChatEncoder(pack_items, lambda parts, count: ormsgpack.Fragment(b"".join((_array_header(count), *parts))))
    can_splice = hasattr(ormsgpack, "Fragment")

    def spliced(data: Any) -> Any:
        if type(data) is not tuple:
            return chats.splice(data, 1)
        # An object comes as its module, its class and its arguments. Prebuilt agents put their state into a Send's.
        return chats.splice(data, 4) if len(data) == 3 and type(data[1]) is str and data[1] == "Send" else data

    def pack_marked(data: Any) -> Any:
        try:
            return ormsgpack.packb(spliced(data) if can_splice else data, default=default, option=strict)
        except ormsgpack.MsgpackEncodeError as error:
            if "surrogates" not in str(error):
                raise
        try:
            return pack(_marked(data))
        except RecursionError:
            return pack(data)

    library["_msgpack_enc"] = pack_marked


def _array_header(length: int) -> bytes:
    if length < 16:
        return bytes([0x90 | length])
    return b"\xdc" + length.to_bytes(2) if length < 1 << 16 else b"\xdd" + length.to_bytes(4)


def _wrap_unpacking() -> None:
    """The library makes a hook for each allowlist. Releases from before allowlists have a single one."""
    library = vars(jsonplus)
    if (create := library.get("_create_msgpack_ext_hook")) is not None:
        library["_create_msgpack_ext_hook"] = lambda *args, **named: _at_every_depth(create(*args, **named))
    elif "_msgpack_ext_hook" in library:
        library["_msgpack_ext_hook"] = validating_once(library["_msgpack_ext_hook"])


def _at_every_depth(hook: ExtensionHook) -> ExtensionHook:
    """The hook calls itself for what is inside an object, such as the state in a Send."""
    wrapped = validating_once(hook)
    for name, cell in zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True):
        if name == hook.__name__:
            cell.cell_contents = wrapped
    return wrapped


def _marked(value: Any) -> Any:
    if type(value) is str:
        return mend_text(value)
    if isinstance(value, dict):
        return {_marked(key): _marked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_marked, value))
    return value
