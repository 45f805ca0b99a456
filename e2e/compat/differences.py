"""Compares what two servers answered, ids and times aside."""

import functools
import json
import re
from datetime import UTC, datetime

from compat.player import default_assistant
from compat.servers import FLOWS, PROTOCOL

ABSENT = object()
DEFAULT_ASSISTANTS = {default_assistant(graph): f"default {graph}" for graph in f"{FLOWS} {PROTOCOL}".split()}
MASKS = {
    "<id>": re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}"),
    "<time>": re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"),
    "<url>": re.compile(r"http://(127\.0\.0\.1|localhost):\d+"),
}
# Only the type of these is compared.
OPAQUE = {"event_id", "seq", "applied_through_seq", "timestamp", "__request_start_time_ms__"}
# These follow from the request, so they must be the same instant.
PLANNED = {"next_run_date", "end_time"}


def masked(value, labels, key=None):
    if key in OPAQUE:
        return f"<{type(value).__name__}>"
    if key in PLANNED and isinstance(value, str):
        return str(datetime.fromisoformat(value).astimezone(UTC))
    if isinstance(value, str):
        for identifier, label in labels.items():
            value = value.replace(identifier, f"<{label}>")
        for mask, pattern in MASKS.items():
            value = pattern.sub(mask, value)
        return value
    if isinstance(value, list):
        if key == "events":
            value = [event | {"id": "<id>"} if "id" in event else event for event in value]
        return [masked(item, labels) for item in value]
    if not isinstance(value, dict):
        return value
    entries = [(masked(name, labels), masked(item, labels, name)) for name, item in value.items()]
    result = {}
    for name, item in sorted(entries, key=lambda entry: (entry[0], shown(entry[1]))):
        while name in result:
            name += "'"
        result[name] = item
    return result


def shown(value):
    return "absent" if value is ABSENT else json.dumps(value, sort_keys=True, ensure_ascii=False)


def kind_of(event):
    """An event's name, with that of the event inside it if it has one."""
    name, data = event["event"], event.get("data")
    if isinstance(data, dict) and data.get("type") == "event":
        if name == "lifecycle":
            name = "|".join([name, *data["params"]["namespace"]])
        data = data["params"]["data"]
    inner = data.get("event") if isinstance(data, dict) else None
    return f"{name}:{inner}" if isinstance(inner, str) else name


def compare_events(theirs, ours):
    """Pairs as many events of a kind as their order allows, and of those the most alike."""

    @functools.cache
    def best(i, j):
        """The number of unpaired events from here on, and the differences."""
        one, other = (events[at] if at < len(events) else ABSENT for events, at in ((theirs, i), (ours, j)))
        ways = []
        if ABSENT not in (one, other) and kind_of(one) == kind_of(other):
            ways.append((one, other, 0, best(i + 1, j + 1)))
        if one is not ABSENT:
            ways.append((one, ABSENT, 1, best(i + 1, j)))
        if other is not ABSENT:
            ways.append((ABSENT, other, 1, best(i, j + 1)))
        outcomes = [
            (cost + unpaired, [*compare(left, right, f"events[{kind_of(right if left is ABSENT else left)}]"), *rest])
            for left, right, cost, (unpaired, rest) in ways
        ]
        return min(outcomes, key=lambda outcome: (outcome[0], len(outcome[1])), default=(0, []))

    return best(0, 0)[1]


def compare(theirs, ours, path):
    if path == "events" and ABSENT not in (theirs, ours):
        yield from compare_events(theirs, ours)
    elif isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs | ours):
            yield from compare(theirs.get(key, ABSENT), ours.get(key, ABSENT), f"{path}.{key}".lstrip("."))
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        nested = all(isinstance(item, dict | list) for item in theirs + ours)
        if nested:
            for one, other in zip(theirs, ours, strict=True):
                yield from compare(one, other, f"{path}[]")
        elif shown(theirs) != shown(ours):
            yield path, theirs, ours
    elif theirs != ours or isinstance(theirs, bool) != isinstance(ours, bool):
        yield path, theirs, ours


def differences(name, official, cairn):
    """Gives a line for each: `scenario/step path: the official value => Cairn's`."""
    theirs, ours = (masked(played["steps"], played["labels"] | DEFAULT_ASSISTANTS) for played in (official, cairn))
    lines = []
    for step in official["steps"] | cairn["steps"]:
        one, other = theirs.get(step, {}), ours.get(step, {})
        # Answers with different statuses have nothing else to compare.
        alike = one.get("status") == other.get("status")
        found = compare(one, other, "") if alike else [("status", one.get("status"), other.get("status"))]
        lines += [f"{name}/{step} {path}: {shown(left)} => {shown(right)}" for path, left, right in found]
    return list(dict.fromkeys(lines))
