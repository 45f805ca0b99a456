"""Turns whatever a graph produces into JSON that every client can parse."""

import base64
import dataclasses
import datetime
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from typing import Any

from langgraph.types import Interrupt, Send
from pydantic import BaseModel

from .fast_json import library as _json
from .message_cache import ChatEncoder

_OPTIONS = _json.OPT_NON_STR_KEYS | _json.OPT_PASSTHROUGH_DATACLASS | _json.OPT_SERIALIZE_NUMPY
_MAX_DEPTH = 220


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
        return {"node": value.node, "input": value.arg}
    if isinstance(value, type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, tuple | Set | deque):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, BaseException):
        return describe_error(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, float):
        return float(value)
    if isinstance(value, re.Pattern):
        return value.pattern
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    # An object's default text is an address, which would make equal states differ.
    text = text_of(value)
    return f"<{type(value).__name__}>" if text == object.__repr__(value) else text


def _sanitized(value: Any, ancestors: tuple[int, ...]) -> Any:
    """Rewrites what the fast encoder refuses: surrogates, huge integers, odd keys and cycles."""
    if isinstance(value, str):
        return replace_surrogates(value)
    if value is None or type(value) in (bool, float):
        return value
    if isinstance(value, int):
        digits = f"{Decimal(value):f}"
        # Parsers refuse a number that no double can hold.
        return digits if abs(value) > sys.float_info.max else _json.Fragment(digits)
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
