"""Translates a checkpoint to the present names of its graph's nodes.

A task's id is hashed from its node's name, and the ids of its questions, @tasks and subgraphs from that. So a task that
waits in a translated checkpoint has the new name, but is given the id and the namespace that the old name made.
"""

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Send

from .internals import JOIN, SENDS, TRIGGER, VERSIONS_SEEN, triggered_nodes

# A join of many renamed nodes could have been spelled in very many ways. The likeliest come first.
MAX_SPELLINGS = 256


class Rename(NamedTuple):
    # The nodes that lead to the one subgraph in which it holds. Without any, it holds in every graph.
    path: tuple[str, ...]
    old: str
    new: str

    def holds_at(self, path: Sequence[str], known: Sequence["Rename"]) -> bool:
        """The nodes along the path may have been renamed too."""

        def names(node: str) -> set[str]:
            return {node, *(rename.new for rename in known if rename.old == node)}

        if not self.path:
            return True
        return len(path) == len(self.path) and all(names(a) & names(b) for a, b in zip(path, self.path, strict=True))


def parse_renames(renamed_nodes: Mapping[str, str]) -> list[Rename]:
    return [Rename(tuple(key.split(":")[:-1]), key.rpartition(":")[2], new) for key, new in renamed_nodes.items()]


def path_of(namespace: str) -> list[str]:
    """Drops a namespace's task ids, and the numbers by which a task's several subgraphs are told apart."""
    return [part.partition(":")[0] for part in namespace.split("|") if part and not part.isdigit()]


def kept_namespace(namespace: str) -> str:
    """Returns where a subgraph that keeps its state between calls has it: without task ids, but with the numbers."""
    return "|".join(part.partition(":")[0] for part in namespace.split("|"))


def present_names(
    nodes: Collection[str], path: Sequence[str], declared: Sequence[Rename], recorded: Sequence[Rename]
) -> dict[str, str]:
    """Maps the other names of a graph's nodes to their present ones. Renames that later code recorded are undone."""
    known = [*declared, *recorded]
    names = {}
    # A rename for one subgraph counts for more than one for all.
    for rename in sorted(declared, key=lambda rename: len(rename.path)):
        if rename.new in nodes and rename.old not in nodes and rename.holds_at(path, known):
            names[rename.old] = rename.new
    undone: dict[str, set[str]] = {}
    for rename in recorded:
        node = rename.old if rename.old in nodes else names.get(rename.old)
        if node and rename.new not in nodes and rename.holds_at(path, known):
            undone.setdefault(rename.new, set()).add(node)
    # If later code has merged two nodes, nothing tells which of them is meant.
    return names | {name: found.pop() for name, found in undone.items() if len(found) == 1 and name not in names}


def respelled(channel: str, names: Mapping[str, str]) -> str:
    if channel.startswith(TRIGGER):
        node = channel.removeprefix(TRIGGER)
        return TRIGGER + names.get(node, node)
    if channel.startswith(JOIN):
        *sources, node = (names.get(name, name) for name in _nodes_in(channel))
        return f"{JOIN}{'+'.join(sources)}:{node}"
    return channel


def _nodes_in(channel: str) -> list[str]:
    if channel.startswith(JOIN):
        sources, _, node = channel.removeprefix(JOIN).rpartition(":")
        return [*sources.split("+"), node]
    return [channel.removeprefix(TRIGGER)] if channel.startswith(TRIGGER) else []


def _respelled_value(channel: str, value: Any, names: Mapping[str, str]) -> Any:
    """Takes the value of a channel, or a write to it. A barrier holds names, and a Send has one."""
    if channel != SENDS and not channel.startswith(JOIN):
        return value
    if isinstance(value, list | tuple | set):
        return type(value)(_respelled_value(channel, item, names) for item in value)
    if isinstance(value, Send) and value.node in names:
        value = copy.copy(value)
        value.node = names[value.node]
    return names.get(value, value) if isinstance(value, str) else value


def _respell_versions(versions: dict[str, Any], names: Mapping[str, str]) -> None:
    for channel in [*versions]:
        if (renamed := respelled(channel, names)) != channel:
            version = versions.pop(channel)
            # Not an assignment, which held breakpoints would ignore.
            versions.update({renamed: max(version, versions.get(renamed, version))})


class Translation:
    """Translates one checkpoint in place, and remembers how it may have spelled its nodes."""

    def __init__(
        self, saved: CheckpointTuple, names: Mapping[str, str], declared: Collection[str], own: Sequence[Rename]
    ):
        """`declared` has the names that came before the present ones, and `own` the renames that the writer had."""
        values = saved.checkpoint["channel_values"]
        self.namespace: str = saved.config["configurable"]["checkpoint_ns"]
        self.task_ids = {task for task, _, _ in saved.pending_writes or ()}
        self._waiting = set(triggered_nodes(values))
        self._used = {node for channel in saved.checkpoint["channel_versions"] for node in _nodes_in(channel)}
        self._sent = [getattr(send, "node", None) for send in values.get(SENDS) or ()]
        self._declared, self._own = declared, own
        # Two nodes that were merged into one cannot both go on under it. The second counts as lost.
        started = [*triggered_nodes({name: value for name, value in values.items() if name != SENDS})]
        self.names = dict(names)
        self.merged: dict[str, str] = {}
        for node in started:
            if node in names and any(self.names.get(other, other) == names[node] for other in started if other != node):
                self.merged[node] = self.names.pop(node)
        self._translate(saved)

    def _translate(self, saved: CheckpointTuple) -> None:
        checkpoint: Any = saved.checkpoint
        names, values, seen = self.names, checkpoint["channel_values"], checkpoint[VERSIONS_SEEN]
        for channel in [*values]:
            if channel == SENDS or channel.startswith((TRIGGER, JOIN)):
                value = _respelled_value(channel, values.pop(channel), names)
                values[respelled(channel, names)] = value
        _respell_versions(checkpoint["channel_versions"], names)
        for node in [*seen]:
            _respell_versions(seen[node], names)
        for node in seen.keys() & names.keys():
            merged = seen.setdefault(names[node], {})
            merged |= {channel: max(at, merged.get(channel, at)) for channel, at in seen.pop(node).items()}
        if checkpoint.get("updated_channels"):
            checkpoint["updated_channels"] = [respelled(channel, names) for channel in checkpoint["updated_channels"]]
        if writes := saved.pending_writes:
            writes[:] = [(task, respelled(to, names), _respelled_value(to, value, names)) for task, to, value in writes]

    def spellings(self, node: str, triggers: Sequence[str], send: int | None) -> Iterator[dict[str, str]]:
        """Yields, likeliest first, the names that the code which began a task may have had for the nodes in its id."""
        nodes = sorted({node, *(name for channel in triggers for name in _nodes_in(channel))})
        sent = self._sent[send] if send is not None and send < len(self._sent) else None

        def likelihood(name: str) -> tuple[bool, ...]:
            return (
                name == sent,
                name in self._waiting,
                name in self._used,
                any(name == rename.new for rename in self._own),
                all(name != rename.old for rename in self._own),
                name in self._declared,
            )

        choices = [
            sorted([name, *(other for other in self.names if self.names[other] == name)], key=likelihood, reverse=True)
            for name in nodes
        ]
        for chosen in itertools.islice(itertools.product(*choices), MAX_SPELLINGS):
            yield {name: other for name, other in zip(nodes, chosen, strict=True) if name != other}
