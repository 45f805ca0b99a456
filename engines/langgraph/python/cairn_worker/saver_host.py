"""Serves the project's own checkpointer to the server. Checkpoints travel as the JSON of its Go types."""

import base64
import contextlib
import uuid
from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from . import saver_copy
from .encoding import encode
from .link import Json, Message
from .own_saver import OwnSaver, address, parent_of, place_of

# How many checkpoints are remembered, so that their children need not read them.
MAX_CACHED_HEADS = 32


class SaverHost:
    def __init__(self, saver: OwnSaver, serde: SerializerProtocol) -> None:
        self.saver = saver
        self._serde = serde
        self._heads: dict[tuple[str, str], Checkpoint] = {}

    async def serve(self, request: Json) -> Message:
        return Message(None, [encode(await getattr(self, request["method"])(**request["with"]))])

    async def get(self, thread: str, namespace: str, checkpoint_id: str) -> Json | None:
        saved = await self.saver.get(address(thread, namespace, checkpoint_id))
        return self._row(saved) if saved else None

    async def search(self, thread: str, query: Json) -> list[Json]:
        found = self.saver.search(
            address(thread, query["Namespace"], query["ID"]),
            filter=query["Metadata"] or None,
            before=address(thread, query["Namespace"], query["Before"]) if query["Before"] else None,
            limit=query["Limit"] or None,
        )
        return [self._row(saved) async for saved in found]

    async def history(self, thread: str, namespace: str, checkpoint_id: str, channels: list[str]) -> Json:
        config = address(thread, namespace, checkpoint_id)
        histories = await self.saver.call("get_delta_channel_history", config=config, channels=channels)
        return {
            channel: {"Writes": self._dump_writes(history["writes"])}
            | ({"Seed": self._dump(history["seed"])} if "seed" in history else {})
            for channel, history in histories.items()
        }

    async def put(self, thread: str, row: Json, unchanged: list[str] | None) -> None:
        config = address(thread, row["Namespace"], row["ParentID"])
        parent = self._heads.pop((thread, row["Namespace"]), None)
        if parent is None or parent["id"] != row["ParentID"]:
            saved = await self.saver.get(config) if row["ParentID"] else None
            parent = saved.checkpoint if saved else None
        inherited, old_versions = (parent["channel_values"], parent["channel_versions"]) if parent else ({}, {})
        if missing := set(unchanged or ()) - inherited.keys():
            raise ValueError(f"checkpoint {row['ParentID']} no longer has {', '.join(sorted(missing))}")

        checkpoint = self._load(row["Body"])
        checkpoint["channel_values"] = {name: inherited[name] for name in unchanged or ()}
        checkpoint["channel_values"] |= {name: self._load(value) for name, value in row["Channels"].items()}
        new_versions = {
            name: version
            for name, version in checkpoint["channel_versions"].items()
            # A DeltaChannel's snapshot gives a value to a version that had none.
            if old_versions.get(name) != version or name in row["Channels"]
        }
        await self.saver.call("put", config, checkpoint, row["Metadata"] or {}, new_versions)
        self._heads[thread, row["Namespace"]] = checkpoint
        if len(self._heads) > MAX_CACHED_HEADS:
            del self._heads[next(iter(self._heads))]

    async def put_writes(self, thread: str, namespace: str, checkpoint_id: str, rows: list[Json]) -> None:
        writes = [(channel, value) for _, channel, value in self._load_writes(rows)]
        config = address(thread, namespace, checkpoint_id)
        await self.saver.call("put_writes", config, writes, rows[0]["TaskID"], rows[0]["TaskPath"])

    async def native(self, name: str, args: list[Any], named: Json | None = None) -> None:
        self._heads.clear()
        await self.saver.call(name, *args, **named or {})

    async def copy(self, source: str, target: str, selection: Json, unless_same: bool = False) -> bool:
        chosen = saver_copy.Selection(
            keep=selection.get("keep", 0),
            without_runs=set(selection.get("without", ())),
            without_places={(place["Namespace"], place["ID"]) for place in selection.get("dropping", ())},
            writes={
                (note["Namespace"], note["ID"]): self._load_writes(note["Writes"] or ())
                for note in selection.get("restore", ())
            },
        )
        return await saver_copy.copy(self.saver, source, target, chosen, unless_same=unless_same)

    def _row(self, saved: CheckpointTuple) -> Json:
        namespace, checkpoint_id = place_of(saved)
        row = {
            "Namespace": namespace,
            "ID": checkpoint_id,
            "ParentID": parent_of(saved),
            "Body": self._dump({key: value for key, value in saved.checkpoint.items() if key != "channel_values"}),
            "Metadata": saved.metadata,
            "Channels": {name: self._dump(value) for name, value in saved.checkpoint["channel_values"].items()},
            "Writes": self._dump_writes(saved.pending_writes or ()),
        }
        with contextlib.suppress(ValueError):
            row["Run"] = str(uuid.UUID(str(saved.metadata.get("run_id"))))
        return row

    def _dump_writes(self, writes: saver_copy.Writes) -> list[Json]:
        return [{"TaskID": task, "Channel": channel, "Value": self._dump(value)} for task, channel, value in writes]

    def _load_writes(self, rows: Sequence[Json]) -> saver_copy.Writes:
        return [(row["TaskID"], row["Channel"], self._load(row["Value"])) for row in rows]

    def _dump(self, value: Any) -> Json:
        kind, data = self._serde.dumps_typed(value)
        return {"Type": kind, "Data": base64.b64encode(data).decode()}

    def _load(self, value: Json) -> Any:
        return self._serde.loads_typed((value["Type"], base64.b64decode(value["Data"] or "")))
