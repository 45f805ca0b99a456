"""Makes a graph show what its thread really waits for, where the library would show a finished thread or raise."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START

from .internals import TRIGGER, placeholder_node
from .missing_nodes import gotos, lost_nodes
from .state_schema import without_validation


def view(graph: Any) -> Any:
    """A copy of the graph for reading. It also shows a state that the schema refuses, and nodes that are gone."""
    viewed = without_validation(graph)
    if START in graph.nodes:
        viewed.checkpointer = _ViewSaver(graph, viewed)
    return viewed


class _ViewSaver(BaseCheckpointSaver[Any]):
    """Fits each root checkpoint and the viewing graph to one another, as the checkpoint is read."""

    def __init__(self, graph: Any, viewed: Any) -> None:
        super().__init__(serde=graph.checkpointer.serde)
        self._saver: BaseCheckpointSaver[Any] = graph.checkpointer
        self._graph, self._viewed = graph, viewed

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = await self._saver.aget_tuple(config)
        return saved and self._fit(saved)

    async def alist(self, config: RunnableConfig | None, **query: Any) -> AsyncIterator[CheckpointTuple]:
        async for saved in self._saver.alist(config, **query):
            yield self._fit(saved)

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Mapping[str, Any]:
        return await self._saver.aget_delta_channel_history(config=config, channels=channels)

    def _fit(self, saved: CheckpointTuple) -> CheckpointTuple:
        if saved.config["configurable"].get("checkpoint_ns"):
            return saved
        for name in lost_nodes(self._graph, saved):
            self._add_placeholder(name, saved)
        return self._with_gotos(saved)

    def _add_placeholder(self, name: str, saved: CheckpointTuple) -> None:
        """A task's id comes from its node's name and triggers, so the placeholder finds the lost node's interrupts."""
        node, triggers = placeholder_node(self._graph, name, saved.checkpoint["channel_versions"])
        self._viewed.nodes = self._viewed.nodes | {name: node}
        self._viewed.channels = dict.fromkeys(triggers, self._graph.channels[START]) | self._viewed.channels

    def _with_gotos(self, saved: CheckpointTuple) -> CheckpointTuple:
        """The library lists a checkpoint's tasks before it applies a stored goto, and so misses that node's pause."""
        if not (targets := gotos(saved)):
            return saved
        values = {
            name: value for name, value in saved.checkpoint["channel_values"].items() if name in self._graph.channels
        }
        versions = dict(saved.checkpoint["channel_versions"])
        version = self._saver.get_next_version(max(versions.values(), default=None), None)
        for name, writes in targets.items():
            if name in self._viewed.channels:
                channel = self._viewed.channels[name].copy()
                channel.update(writes[-1:] if name.startswith(TRIGGER) else writes)
                values[name], versions[name] = channel.checkpoint(), version
        return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values, "channel_versions": versions})
