"""Stores a state update beside a checkpoint, and puts it into that checkpoint whenever it is read.

A new checkpoint would give the step's tasks new ids, and so lose their questions, answers and results.
"""

import uuid
from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from .internals import DELTA_COUNTERS, NO_WRITES, snapshot_delta_channels
from .link import Json

CHANNEL = "__cairn_mend__"


async def store(saver: Any, graph: Any, saved: CheckpointTuple, values: Json, after: Sequence[str]) -> None:
    """The values include what the step has written to their keys so far.

    `after` are the state functions whose result they mend. It is empty if they mend the stored state.
    """
    metadata: Json = {}
    # The earlier writes to a DeltaChannel no longer add up to its value.
    snapshot_delta_channels(graph, metadata, values)
    mend = {
        "values": values,
        "after": [*after],
        # Some checkpointers keep one value for each version of a channel.
        "version": saver.get_next_version(max(saved.checkpoint["channel_versions"].values(), default=None), None),
        "included": [[task, channel] for task, channel, _ in saved.pending_writes or () if channel in values],
        "counters": metadata.get(DELTA_COUNTERS),
    }
    await saver.aput_writes(saved.config, [(CHANNEL, mend)], str(uuid.uuid4()))


def _mends(saved: CheckpointTuple, after: Sequence[str]) -> list[Json]:
    found = [mend for _, to, mend in saved.pending_writes or () if to == CHANNEL and mend["after"] == [*after]]
    return sorted(found, key=lambda mend: mend["version"])


def values_after(saved: CheckpointTuple, functions: Sequence[str]) -> Json:
    """What has been mended in the result of these state functions, which is the next one's input."""
    return {key: value for mend in _mends(saved, functions) for key, value in mend["values"].items()}


def apply(saved: CheckpointTuple, after: Sequence[str] = ()) -> set[str]:
    """Changes a checkpoint that has just been loaded or upgraded. Returns the keys that have other values now."""
    writes, mends = saved.pending_writes or [], _mends(saved, after)
    for mend in mends:
        saved.checkpoint["channel_values"].update(mend["values"])
        saved.checkpoint["channel_versions"].update(dict.fromkeys(mend["values"], mend["version"]))
        included = [tuple(write) for write in mend["included"]]
        for number, (task, channel, _) in enumerate(writes):
            if (task, channel) in included:
                included.remove((task, channel))
                # The task stays finished, and later commands' writes keep their numbers.
                writes[number] = (task, NO_WRITES, None)
        if mend["counters"]:
            metadata: Any = saved.metadata
            metadata[DELTA_COUNTERS] = (metadata.get(DELTA_COUNTERS) or {}) | mend["counters"]
        writes[:] = [write for write in writes if write[2] is not mend]
    return {key for mend in mends for key in mend["values"]}
