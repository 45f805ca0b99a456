"""Reads a state that the graph's channels cannot load or add to, as after a change of a reducer or a channel."""

from collections.abc import Sequence
from typing import Any

from langgraph.channels import BaseChannel, LastValue
from langgraph.pregel import Pregel

from . import internals
from .internals import copy_with


def forgiving(graph: Any, refused: dict[str, Exception]) -> Any:
    """Keeps the channels of a graph's view, and of its subgraphs, from raising. `refused` gets their errors by key.

    It changes the view, to which the view's saver goes on adding the nodes that are gone.
    """
    nodes = {
        name: internals.without_validator(
            node, [forgiving(copy_with(sub), refused) if isinstance(sub, Pregel) else sub for sub in subgraphs]
        )
        for name, node in graph.nodes.items()
        if (subgraphs := internals.subgraphs_of(node))
    }
    keys = internals.state_keys(graph)
    channels = {
        key: _forgiving_channel(key, channel, refused)
        for key in ([keys] if isinstance(keys, str) else keys)
        if isinstance(channel := graph.channels.get(key), BaseChannel)
    }
    graph.nodes, graph.channels = graph.nodes | nodes, graph.channels | channels
    return graph


def _forgiving_channel(key: str, channel: Any, refused: dict[str, Exception]) -> Any:
    strict: Any = type(channel)

    # A subclass, because the library goes by a channel's class. A channel makes its copies from its own.
    class Forgiving(strict):  # type: ignore[misc]
        __slots__ = ()

        def from_checkpoint(self, stored: Any) -> Any:
            """A value that does not load is shown as it is stored."""
            try:
                loaded = super().from_checkpoint(stored)
                if loaded.is_available():
                    loaded.get()
                return loaded
            except Exception as error:
                refused[key] = error
                return _AsStored(object).from_checkpoint(stored)

        def update(self, values: Sequence[Any]) -> Any:
            """A write that is refused is left out. Its task's result still shows it."""
            try:
                return super().update(values)
            except Exception as error:
                refused[key] = error
                return False

        def replay_writes(self, writes: Sequence[Any]) -> None:
            """A DeltaChannel that cannot add up its parts shows them as a list."""
            start = self.get()
            try:
                super().replay_writes(writes)
            except Exception as error:
                refused[key] = error
                super().update([{internals.OVERWRITE: [start] * bool(start) + [value for *_, value in writes]}])

    made = channel.copy()
    made.__class__ = Forgiving
    return made


class _AsStored(LastValue[Any]):
    def update(self, values: Sequence[Any]) -> bool:
        return False
