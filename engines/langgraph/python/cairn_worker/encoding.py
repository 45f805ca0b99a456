"""Turns whatever a graph produces into JSON that every client can parse."""

import base64
import contextlib
import dataclasses
import datetime
import enum
import re
import sys
from collections import UserList, deque
from collections.abc import Callable, Mapping, Set, ValuesView
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from langgraph.types import Interrupt, Send
from pydantic import BaseModel

from .fast_json import library as _json
from .message_cache import ChatEncoder

_OPTIONS = _json.OPT_NON_STR_KEYS | _json.OPT_PASSTHROUGH_DATACLASS | _json.OPT_SERIALIZE_NUMPY
_MAX_DEPTH = 220
_LARGEST_DOUBLE = Decimal.from_float(sys.float_info.max)
# The methods by which pydantic 1, the Store's items, SDKs, pandas and arrays give their data.
_CONVERTERS = ("model_dump", "dict", "to_dict", "tolist")


def encode(value: Any) -> bytes:
    try:
        encoded: bytes = _json.dumps(value, default=_plain, option=_OPTIONS)
    except TypeError:
        encoded = _json.dumps(_sanitized(value, ()), default=_plain, option=_OPTIONS)
    return encoded


_chats = ChatEncoder(
    lambda items: _json.dumps(items, default=_plain, option=_OPTIONS)[1:-1],
    lambda parts, _: _json.Fragment(b"[%b]" % b",".join(parts)),
)


def encode_state(value: Any, depth: int = 1) -> bytes:
    """As encode does, but faster for what may hold a long chat, at most `depth` containers down."""
    try:
        encoded: bytes = _json.dumps(_chats.splice(value, depth), default=_plain, option=_OPTIONS)
    except TypeError:
        encoded = encode(value)
    return encoded


def text_of(value: Any, convert: Callable[[Any], str] = str) -> str:
    try:
        return convert(value)
    except Exception:  # a class's own __str__ or __repr__ may raise anything
        return f"<{type(value).__name__}>"


def replace_surrogates(text: str) -> str:
    """Joins the halves of surrogate pairs, and replaces a lone one with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def describe_error(error: BaseException) -> dict[str, Any]:
    described: dict[str, Any] = {"error": type(error).__name__, "message": text_of(error)}
    if described["error"] == "UnknownInterruptError":
        described |= {key: getattr(error, key, None) for key in ("reason", "interrupt_ids", "pending_ids")}
    return described


def error_fields(error: BaseException) -> dict[str, str]:
    """Describes an error for an event. The server uses the class to decide who sees the text, and then removes it."""
    return {"error": text_of(error), "error_class": type(error).__name__}


def _plain(value: Any) -> Any:
    """Converts the outermost level of an object to one of JSON's types."""
    if isinstance(value, BaseModel):
        try:
            return value.model_dump(warnings=False)
        except Exception:  # a field's own serializer may raise anything
            return dict(value)
    if isinstance(value, Interrupt):
        schema = getattr(value, "response_schema", None)
        return {"value": value.value, "id": value.id} | ({} if schema is None else {"response_schema": schema})
    if isinstance(value, Send):
        return {"node": value.node, "args": value.arg}
    if isinstance(value, type):
        return None
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, tuple | Set | deque | UserList | ValuesView):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, BaseException):
        return describe_error(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return _number(value) if value.is_finite() else None
    if isinstance(value, float):
        return float(value)
    if isinstance(value, re.Pattern):
        return value.pattern
    return _described(value)


def _described(value: Any) -> Any:
    """What an object says of itself. Its attributes are not read, since a client object's hold its credentials."""
    for method in _CONVERTERS:
        with contextlib.suppress(Exception):  # it may be missing, or a method of another meaning
            # numpy's longdouble gives itself.
            if hasattr(type(value), method) and type(converted := getattr(value, method)()) is not type(value):
                return converted
    if fields := getattr(type(value), "__attrs_attrs__", None):
        return {field.name: getattr(value, field.name, None) for field in fields if field.repr}
    # A path, a URL or an address has a text. A repr is for Python programmers, and often differs between equal states.
    has_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]) or isinstance(value, complex)
    return text_of(value) if has_text else None


def _number(value: Decimal) -> Any:
    """Keeps every digit. Parsers refuse a number that no double can hold, so that becomes a string."""
    return str(value) if value.copy_abs() > _LARGEST_DOUBLE else _json.Fragment(str(value))


def _sanitized(value: Any, ancestors: tuple[int, ...]) -> Any:
    """Rewrites what the fast encoder refuses: surrogates, huge integers, odd keys and cycles."""
    if isinstance(value, str):
        return replace_surrogates(value)
    if value is None or type(value) in (bool, float):
        return value
    if isinstance(value, int):
        return _number(Decimal(value))
    if id(value) in ancestors or len(ancestors) > _MAX_DEPTH:
        return None
    ancestors = (*ancestors, id(value))
    if isinstance(value, dict):
        return {_key(key): _sanitized(item, ancestors) for key, item in value.items()}
    if type(value) in (list, tuple) or isinstance(value, list):
        return [_sanitized(item, ancestors) for item in value]
    try:
        return _json.Fragment(_json.dumps(value, option=_OPTIONS))
    except TypeError:
        return _sanitized(_plain(value), ancestors)


def _key(key: Any) -> str:
    text: str = _sanitized(key, ()) if isinstance(key, str) else encode(key).decode().strip('"')
    return text
