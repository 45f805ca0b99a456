"""Copies a thread, or part of it, with a checkpointer's required methods. Prune and rollback build on this."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from . import internals
from .own_saver import OwnSaver, address, parent_of, place_of

Place = tuple[str, str]
Writes = Sequence[tuple[str, str, Any]]


@dataclass
class Selection:
    # How many root checkpoints to keep, or 0 for all.
    keep: int
    without_runs: set[str]
    without_places: set[Place]
    # Writes to use in place of a checkpoint's own.
    writes: Mapping[Place, Writes]


@dataclass
class _Outline:
    parent: str
    metadata: Mapping[str, Any]
    channels: set[str]


async def copy(saver: OwnSaver, source: str, target: str, selection: Selection, *, unless_same: bool) -> bool:
    """Returns whether the copy differs from the source. It holds one checkpoint's values at a time."""
    outlines = {
        place_of(saved): _Outline(parent_of(saved), saved.metadata, set(saved.checkpoint["channel_values"]))
        async for saved in saver.search(address(source))
    }
    kept = _with_delta_ancestors(_select(outlines, selection), outlines)
    differs = len(kept) < len(outlines) or not kept.isdisjoint(selection.writes)
    if unless_same and not differs:
        return False
    stored: set[tuple[str, str, Any]] = set()
    for place in sorted(kept, key=lambda place: place[1]):
        if saved := await saver.get(address(source, *place)):
            await _put(saver, target, saved, selection.writes.get(place, saved.pending_writes or ()), stored)
    return differs


def _select(outlines: Mapping[Place, _Outline], selection: Selection) -> set[Place]:
    places = [
        place
        for place in sorted(outlines, key=lambda place: place[1], reverse=True)
        if place not in selection.without_places
        and outlines[place].metadata.get("run_id") not in selection.without_runs
    ]
    if not selection.keep:
        return set(places)
    roots = [checkpoint for namespace, checkpoint in places if not namespace][: selection.keep]
    kept, seen = {("", checkpoint) for checkpoint in roots}, {""}
    for namespace, checkpoint in places:
        root = (outlines[namespace, checkpoint].metadata.get("parents") or {}).get("")
        # A subgraph that keeps its state between calls has no task id in its namespace.
        is_persistent = namespace not in seen and (":" not in namespace or not root)
        if namespace and (root in roots or is_persistent):
            kept.add((namespace, checkpoint))
        seen.add(namespace)
    return kept


def _with_delta_ancestors(chosen: set[Place], outlines: Mapping[Place, _Outline]) -> set[Place]:
    """A DeltaChannel is rebuilt from its ancestors' writes, back to one that has its value."""
    traced: set[tuple[Place, str]] = set()
    for start in chosen:
        for channel in internals.delta_channels(outlines[start].metadata):
            place = start
            while place in outlines and (place, channel) not in traced:
                traced.add((place, channel))
                if channel not in outlines[place].channels:
                    place = place[0], outlines[place].parent
    return chosen | {place for place, _ in traced}


async def _put(
    saver: OwnSaver, thread: str, saved: CheckpointTuple, writes: Writes, stored: set[tuple[str, str, Any]]
) -> None:
    namespace, checkpoint_id = place_of(saved)
    # Many savers store a channel's value once for each version.
    versions = saved.checkpoint["channel_versions"]
    new = {name: version for name, version in versions.items() if (namespace, name, version) not in stored}
    stored.update((namespace, name, version) for name, version in new.items())
    await saver.call("put", address(thread, namespace, parent_of(saved)), saved.checkpoint, saved.metadata, new)
    by_task: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for task, channel, value in writes:
        by_task[task].append((channel, value))
    for rank, (task, outputs) in enumerate(by_task.items()):
        # A saver orders writes by their task's path, and does not give the path back.
        await saver.call("put_writes", address(thread, namespace, checkpoint_id), outputs, task, f"{rank:010d}")
