"""Runs the handlers of the project's Encryption object. The server decides what they are given."""

import base64
import copy
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

import langgraph_sdk

from . import internals
from .link import Json, Message, parse_json
from .user import User

Apply = Callable[[Any], Awaitable[Any]]


class _WrongResultError(Exception):
    """A handler returned what it must not. The text goes on from "the handler", and quotes no value."""


class _Result(NamedTuple):
    value: Any
    # What is to be stored from now on. It is the input, unless the handler gave a replacement.
    stored: Any


class EncryptionHandlers:
    def __init__(self, encryption: object) -> None:
        if not isinstance(encryption, langgraph_sdk.Encryption):
            raise TypeError(f"it is a {type(encryption).__name__}, not a langgraph_sdk.Encryption")
        with internals.required(internals.ENCRYPTION_HANDLERS, "encryption", "langgraph-sdk"):
            found = internals.encryption_handlers(encryption)
        self.by_name = {name: handler for name, handler in found.items() if handler is not None}
        for kind in ("blob", "json"):
            if f"encrypt.{kind}" in self.by_name and f"decrypt.{kind}" not in self.by_name:
                raise TypeError(f"it has an encrypt.{kind} handler and no decrypt.{kind}, so nothing could be read")
        if not self.by_name.keys() - {"context"}:
            raise TypeError("it has no handler that encrypts or decrypts")

    async def serve(self, args: Json) -> Message:
        """Answers with the result and perhaps a replacement as blobs, or with a mistake and no blob."""
        name, data = args["handler"], base64.b64decode(args["data"])
        handler = self.by_name[name]

        def context() -> Any:
            metadata = copy.deepcopy(args["context"])
            return langgraph_sdk.EncryptionContext(model=args.get("model"), field=args.get("field"), metadata=metadata)

        try:
            if name == "context":
                return Message(None, [_dumps(_expect(dict, await handler(User(parse_json(data)), context())))])
            if name.endswith(".blob"):
                blobs = _unpack(await handler(context(), data), data)
                changed = [blobs.value] if blobs.stored == data else blobs
                return Message(None, [_expect(bytes, blob) for blob in changed])
            given = parse_json(data)
            result = await _descend(lambda members: handler(context(), members), given, args.get("only_inside", ()))
            replaced = [] if _same(result.stored, given) else [_changes(given, result.stored)]
            return Message(None, [_changes(given, result.value), *replaced])
        except _WrongResultError as mistake:
            return Message(str(mistake))


async def _descend(apply: Apply, given: Any, only_inside: Collection[str] = ()) -> _Result:
    """Applies a JSON handler to an object, and then to the objects inside each member that it left as it was."""
    if isinstance(given, list):
        items = [await _descend(apply, item) for item in given]
        return _Result([item.value for item in items], [item.stored for item in items])
    if not isinstance(given, dict):
        return _Result(given, given)
    shown = {key: member for key, member in given.items() if key not in only_inside}
    # The handler gets a copy, since it may work in place.
    returned = await apply(copy.deepcopy(shown)) if shown else shown
    value, stored = (given | _with_keys_of(shown, made) for made in _unpack(returned, shown))
    for key, member in given.items():
        if isinstance(member, dict | list) and _same(value[key], member) and _same(stored[key], member):
            value[key], stored[key] = await _descend(apply, member)
    return _Result(value, stored)


def _unpack(returned: Any, given: Any) -> _Result:
    # Older versions of the SDK have no DecryptResult.
    result_class: Any = getattr(langgraph_sdk.encryption.types, "DecryptResult", ())
    if not isinstance(returned, result_class):
        return _Result(returned, given)
    return _Result(returned.plaintext, given if returned.replacement is None else returned.replacement)


def _with_keys_of(given: Json, made: Any) -> Json:
    if _expect(dict, made).keys() != given.keys():
        added, removed = sorted(map(str, made.keys() - given.keys())), sorted(given.keys() - made.keys())
        raise _WrongResultError(f"must keep the keys that it is given, but added {added} and removed {removed}")
    return {key: made[key] for key in given}


def _expect(kind: type, returned: Any) -> Any:
    if not isinstance(returned, kind):
        raise _WrongResultError(f"returned a {type(returned).__name__}, not a {kind.__name__}")
    return returned


def _same(made: Any, given: Any) -> bool:
    return type(made) is type(given) and bool(made == given)


def _changes(given: Json, made: Json) -> bytes:
    """The server keeps its own bytes for the other members, so that their numbers stay as they were written."""
    return _dumps({key: value for key, value in made.items() if not _same(value, given[key])})


def _dumps(value: Json) -> bytes:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise _WrongResultError(f"returned what is not JSON ({error})") from None
