"""Works out from a call's request what the library will keep of the checkpoint that it starts from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langgraph.constants import END

from . import internals
from .link import Json


class Start(NamedTuple):
    """How a call treats the root checkpoint that it starts from."""

    # It is empty for the head, and None if the call only reads.
    id: str | None = None
    # Whether the library will use the output of the tasks that have finished there, and the input that waits there.
    keeps_tasks: bool = True
    keeps_input: bool = True
    # Whether a function's failure fails the call. Otherwise the state is used as it was stored.
    strict: bool = False
    # The keys and values that an update sets. It may mend a value that the schema lacks.
    given: Sequence[tuple[str, Any]] = ()
    # Whether the waiting nodes get the state as it is, with nothing that the call adds.
    adds_nothing: bool = False


def start_of(access: str, use: Json) -> Start:
    if access == "threads.update":
        updates: list[Json] = next(iter(use["supersteps"]), [])
        given = [pair for item in updates if isinstance(item.get("values"), dict) for pair in item["values"].items()]
        ends = any(item.get("as_node") == END for item in updates)
        return Start(use["checkpoint"].get("checkpoint_id") or "", ends, keeps_input=False, given=given)
    if access != "threads.create_run":
        checks = bool(use.get("require_nodes"))
        return Start(strict=checks, adds_nothing=checks)
    named, command = use["start"]["configurable"].get("checkpoint_id") or "", use["command"]
    goes_on = command is not None or use["input"] is None
    answers_head = bool(command and command.get("resume") is not None and use["at_head"])
    replays = bool(named) and not (answers_head and internals.keeps_finished_tasks())
    adds_nothing = goes_on and not (command and command.get("update"))
    return Start(named, goes_on and not replays, goes_on, strict=True, adds_nothing=adds_nothing)
