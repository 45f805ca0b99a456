"""The library's serializer, set up as langgraph.json asks."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol

from .encoding import mend_text
from .link import Json


def make_serializer(settings: Json) -> SerializerProtocol:
    def allowed(modules: Any) -> Any:
        return [tuple(parts) for parts in modules] if isinstance(modules, list) else modules or None

    _mark_surrogates()
    lists = {key: allowed(value) for key, value in settings.items() if key.startswith("allowed_")}
    return jsonplus.JsonPlusSerializer(pickle_fallback=settings["pickle_fallback"], **lists)


def _mark_surrogates() -> None:
    """The library stores half a surrogate pair as "?", which passes for real text and differs from what was streamed.

    It has no setting for that, so this wraps the function that packs each nested object.
    """
    library = vars(jsonplus)
    if not {"_msgpack_enc", "_msgpack_default", "_option"} <= library.keys():
        return
    pack, default = library["_msgpack_enc"], library["_msgpack_default"]
    strict = library["_option"] & ~ormsgpack.OPT_REPLACE_SURROGATES

    def pack_marked(data: Any) -> Any:
        try:
            return ormsgpack.packb(data, default=default, option=strict)
        except ormsgpack.MsgpackEncodeError as error:
            if "surrogates" not in str(error):
                raise
        try:
            return pack(_marked(data))
        except RecursionError:
            return pack(data)

    library["_msgpack_enc"] = pack_marked


def _marked(value: Any) -> Any:
    if type(value) is str:
        return mend_text(value)
    if isinstance(value, dict):
        return {_marked(key): _marked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_marked, value))
    return value
