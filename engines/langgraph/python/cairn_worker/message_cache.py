"""Caches the encoding and decoding of messages, which a long chat would otherwise repeat at every step.

Results are kept by the messages' whole content, never by their identity. So a message that was changed in place is
simply another message, and the tables hold nothing that a graph could reach.
"""

import contextlib
import contextvars
import operator
from collections.abc import Callable, Iterator
from typing import Any

import ormsgpack
from langchain_core import messages as library
from langchain_core.messages import BaseMessage

from .internals import ExtensionHook
from .memo import Memo

# Subclasses are not cached, because their serializers and validators may depend on more than the fields.
_CLASSES: tuple[type[BaseMessage], ...] = (
    library.AIMessage,
    library.AIMessageChunk,
    library.ChatMessage,
    library.HumanMessage,
    library.SystemMessage,
    library.ToolMessage,
)
_NUMBERS: dict[type, int] = {kind: number for number, kind in enumerate(_CLASSES)}
# With these, packing refuses all but exact dicts, lists and scalars, and keeps 1, 1.0 and True apart.
_ONLY_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# Messages are looked up this many at a time, which is several times faster than one by one.
BLOCK = 32
# For a larger message most of the time goes into copying bytes, which a cache does not save.
MAX_MESSAGE_BYTES = 32 << 10
# A wider container is data of some other kind, and not worth searching for chats.
MAX_STATE_WIDTH = 64

_pack, _unpack, _set = ormsgpack.packb, ormsgpack.unpackb, object.__setattr__
_fields_of, _extra_of = operator.attrgetter("__dict__"), operator.attrgetter("__pydantic_extra__")


def _content_of(block: list[Any]) -> bytes | None:
    try:
        numbers = [*map(_NUMBERS.__getitem__, map(type, block))]
        content = _pack([numbers, [*map(_fields_of, block)], [*map(_extra_of, block)]], option=_ONLY_PLAIN)
    except (KeyError, AttributeError, TypeError):
        return None
    return content if len(content) <= BLOCK * MAX_MESSAGE_BYTES else None


class ChatEncoder:
    """Encodes lists of messages in one format."""

    def __init__(self, encode_items: Callable[[list[Any]], bytes], join: Callable[[list[bytes], int], Any]) -> None:
        """`join` gets what `encode_items` made of a list's parts, and its length. It gives the list's stand-in."""
        self._encode_items = encode_items
        self._join = join
        self._memo: Memo[bytes] = Memo()

    def splice(self, value: Any, depth: int) -> Any:
        """Returns the value with a stand-in for each long chat that is at most `depth` containers down."""
        kind = type(value)
        if kind is list and len(value) >= BLOCK and isinstance(value[-1], BaseMessage):
            chat = value.copy()
            return self._join([self._encoded(chat[at : at + BLOCK]) for at in range(0, len(chat), BLOCK)], len(chat))
        if depth == 0 or kind not in (dict, list, tuple) or len(value) > MAX_STATE_WIDTH:
            return value
        if kind is dict:
            return {key: self.splice(item, depth - 1) for key, item in value.copy().items()}
        return [self.splice(item, depth - 1) for item in value]

    def _encoded(self, block: list[Any]) -> bytes:
        if len(block) < BLOCK or (content := _content_of(block)) is None:
            return self._encode_items(block)
        if (encoded := self._memo.get(content)) is None:
            try:
                numbers, fields, extras = _unpack(content)
            except ormsgpack.MsgpackDecodeError:
                return self._encode_items(block)
            # This encodes copies, because a node on another thread may be changing the messages.
            encoded = self._encode_items([*map(_build, map(_CLASSES.__getitem__, numbers), fields, extras)])
            self._memo.add(content, encoded)
        return encoded


# The stored messages that their class was seen to accept just as they are.
_accepted: Memo[type[BaseMessage]] = Memo()


class Sharing:
    """The messages that several checkpoints of one read have in common, each built once."""

    def __init__(self) -> None:
        self.messages: dict[bytes, BaseMessage] = {}
        self._contents: list[bytes] = []

    def add(self, key: bytes, message: BaseMessage) -> None:
        self.messages[key] = message
        self._contents.append(_pack(message.__dict__))

    def is_intact(self) -> bool:
        """False once the project's code, such as a reducer, has changed one."""
        messages = self.messages.values()
        try:
            contents = [_pack(message.__dict__, option=_ONLY_PLAIN) for message in messages]
        except ormsgpack.MsgpackEncodeError:
            return False
        return contents == self._contents and not any(map(_extra_of, messages))


_sharing: contextvars.ContextVar[Sharing | None] = contextvars.ContextVar("cairn_sharing", default=None)


@contextlib.contextmanager
def sharing_messages() -> Iterator[Sharing]:
    """Within it, the current task decodes equal messages to one object. Never use it for a run."""
    token = _sharing.set(sharing := Sharing())
    try:
        yield sharing
    finally:
        _sharing.reset(token)


def validating_once(decode: ExtensionHook) -> ExtensionHook:
    """Wraps the library's msgpack hook. It still builds new objects, from the bytes that it is given."""

    def hook(code: int, data: bytes) -> Any:
        if len(data) > MAX_MESSAGE_BYTES:
            return decode(code, data)
        key = b"%d:%b" % (code, data)
        if (sharing := _sharing.get()) is not None and (shared := sharing.messages.get(key)) is not None:
            return shared
        if (kind := _accepted.get(key)) is not None:
            value = _build(kind, _unpack(data)[2], {})
        else:
            value = decode(code, data)
            if type(value) not in _NUMBERS or not _is_as_stored(value, data):
                return value
            _accepted.add(key, type(value))
        if sharing is not None:
            sharing.add(key, value)
        return value

    return hook


def _is_as_stored(message: BaseMessage, data: bytes) -> bool:
    try:
        fields = _unpack(data)[2]
        same = _pack(fields) == _pack(message.__dict__, option=_ONLY_PLAIN)
    except (ormsgpack.MsgpackDecodeError, ormsgpack.MsgpackEncodeError):
        return False
    return (
        same
        and message.__pydantic_fields_set__ == fields.keys()
        and message.__pydantic_extra__ == {}
        and message.__pydantic_private__ is None
    )


def _build(kind: type[BaseMessage], fields: dict[str, Any], extra: dict[str, Any] | None) -> BaseMessage:
    """As unpickling does, with no validation."""
    message = object.__new__(kind)
    _set(message, "__dict__", fields)
    _set(message, "__pydantic_fields_set__", set(fields))
    _set(message, "__pydantic_extra__", extra)
    _set(message, "__pydantic_private__", None)
    return message
