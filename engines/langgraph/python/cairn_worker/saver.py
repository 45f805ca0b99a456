"""The checkpointer that graphs are given. It serializes; the server does the rest."""

import asyncio
import builtins
import secrets
import threading
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from . import internals, mends
from .encoding import encode
from .link import Call, Json, Message, parse_json
from .threads import run_blocking

if TYPE_CHECKING:
    from .upgrading import Upgrading

# A window is this many writes or bytes. With async durability a graph runs at most two windows ahead of the database.
WINDOW_WRITES = 16
WINDOW_BYTES = 16 << 20
UNRECORDED_KEYS = ("langgraph_auth_", "langgraph_request_id")
# The library's savers leave these out. The official server keeps them for a subgraph, where they name its caller.
CALLER_KEYS = ("langgraph_step", "langgraph_node", "langgraph_triggers", "langgraph_path", "langgraph_checkpoint_ns")

_IDLE: Future[Message] = Future()
_IDLE.set_result(Message(None))


@dataclass
class _Progress:
    """The saver's mutable state. It is a separate object so that the library's copies of the saver share it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    # Per thread and namespace: the checkpoint last seen, and the versions of its channels that have values.
    heads: dict[tuple[str, str], tuple[str, ChannelVersions]] = field(default_factory=dict)
    # Per thread and namespace: the nodes that the checkpoint's Sends go to, by the paths of their tasks.
    sent: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    transcripts: dict[str, list[Any]] = field(default_factory=dict)
    # Set once the call's graph is known.
    upgrading: "Upgrading | None" = None
    # Per checkpoint: the keys that have been mended, whose stored values its children must not inherit.
    mended: dict[str, set[str]] = field(default_factory=dict)
    # The commits of the last full window, and of the one before it.
    window: Future[Message] = _IDLE
    previous_window: Future[Message] = _IDLE
    writes_in_window: int = 0
    bytes_in_window: int = 0


class Saver(BaseCheckpointSaver[Any]):
    # Set if the project's own checkpointer uses strings as versions. It may need them to tell forks' values apart.
    text_versions = False

    def __init__(
        self, call: Call, serde: SerializerProtocol, *, wait: bool = False, secret_keys: Sequence[str] = ()
    ) -> None:
        super().__init__(serde=serde)
        self._call = call
        self._wait = wait
        self._secret_keys = frozenset(secret_keys)
        self._progress = _Progress()

    def __deepcopy__(self, memo: object) -> "Saver":
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        if isinstance(current, str) or (current is None and self.text_versions):
            return f"{int((current or '0').partition('.')[0]) + 1:032}.{secrets.randbelow(10**16):016}"
        return (current or 0) + 1

    def upgrade_with(self, upgrading: "Upgrading") -> None:
        self._progress.upgrading = upgrading

    @property
    def upgrading(self) -> "Upgrading":
        """Every call that is about a thread has one."""
        return cast("Upgrading", self._progress.upgrading)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = _address(config)
        if (upgrading := self._progress.upgrading) and upgrading.former_namespaces(at):
            run_blocking(upgrading.bring_kept_state(at))
        saved = self._got(config, self._call.ask("get", at).result())
        return saved and self._upgraded(saved, is_head=not at["id"])

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = _address(config)
        if (upgrading := self._progress.upgrading) and upgrading.former_namespaces(at):
            await upgrading.bring_kept_state(at)
        saved = self._got(config, await self._call.aask("get", at))
        return saved and await self._aupgraded(saved, is_head=not at["id"])

    async def aget_stored(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Returns a checkpoint without its upgrades."""
        return next(self._tuples(config, await self._call.aask("get", _address(config))), None)

    def _upgraded(self, saved: CheckpointTuple, *, is_head: bool = False) -> CheckpointTuple:
        upgrading = self._progress.upgrading
        if upgrading is None or upgrading.is_plain(saved):
            return saved
        return run_blocking(upgrading.loaded(saved, is_head=is_head))

    async def _aupgraded(self, saved: CheckpointTuple, *, is_head: bool = False) -> CheckpointTuple:
        upgrading = self._progress.upgrading
        if upgrading is None or upgrading.is_plain(saved):
            return saved
        return await upgrading.loaded(saved, is_head=is_head)

    def _got(self, config: RunnableConfig, reply: Message) -> CheckpointTuple | None:
        saved = next(self._tuples(config, reply), None)
        if saved is not None:
            self._remember(saved.config, saved.checkpoint)
        return saved

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for within in self._threads_to_list(config):
            reply = self._call.ask("list", *list_request(within, filter, before, limit)).result()
            yield from map(self._upgraded, self._tuples(within, reply))
            if limit is not None and (limit := limit - len(reply.args)) <= 0:
                return

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async for within in self._athreads_to_list(config):
            reply = await self._call.aask("list", *list_request(within, filter, before, limit))
            for saved in self._tuples(within, reply):
                yield await self._aupgraded(saved)
            if limit is not None and (limit := limit - len(reply.args)) <= 0:
                return

    def _threads_to_list(self, config: RunnableConfig | None) -> Iterator[RunnableConfig]:
        """Yields the config if it names a thread, and otherwise a copy for every thread, oldest first."""
        if config and _names_thread(config):
            yield config
            return
        after = 0
        while page := self._call.ask("threads", {"after": after}).result().args:
            yield from (_in_thread(config, thread["id"]) for thread in page)
            after = page[-1]["key"]

    async def _athreads_to_list(self, config: RunnableConfig | None) -> AsyncIterator[RunnableConfig]:
        if config and _names_thread(config):
            yield config
            return
        after = 0
        while page := (await self._call.aask("threads", {"after": after})).args:
            for thread in page:
                yield _in_thread(config, thread["id"])
            after = page[-1]["key"]

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Mapping[str, Any]:
        return self._histories(self._call.ask("history", _address(config) | {"channels": [*channels]}).result())

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Mapping[str, Any]:
        return self._histories(await self._call.aask("history", _address(config) | {"channels": [*channels]}))

    def _histories(self, reply: Message) -> Json:
        return {
            channel: {"writes": self._writes(history["writes"], reply)}
            | ({"seed": self._load(history["seed"], reply)} if "seed" in history else {})
            for channel, history in reply.args.items()
        }

    def _tuples(self, config: RunnableConfig, reply: Message) -> Iterator[CheckpointTuple]:
        for row in reply.args:
            thread = config["configurable"]["thread_id"]
            checkpoint = self._load(row["body"], reply)
            if row["body"]["type"] == "json" and checkpoint["ts"].endswith("Z"):
                # They would load, but with their Sends, sets and interrupts as plain dicts.
                raise TypeError("the thread's checkpoints are of a JavaScript graph; another language cannot read them")
            checkpoint["channel_values"] = {name: self._load(value, reply) for name, value in row["values"].items()}
            saved = CheckpointTuple(
                _config(thread, row["namespace"], row["id"]),
                checkpoint,
                parse_json(reply.blobs[row["metadata"]]),
                _config(thread, row["namespace"], row["parent"]) if row["parent"] else None,
                self._writes(row["writes"], reply),
            )
            if mended := mends.apply(saved):
                self._progress.mended[row["id"]] = mended
            yield saved

    def _writes(self, rows: Sequence[Json], reply: Message) -> builtins.list[tuple[str, str, Any]]:
        return [(row["task"], row["channel"], self._load(row["value"], reply)) for row in rows]

    def _load(self, value: Json, reply: Message) -> Any:
        return self.serde.loads_typed((value["type"], reply.blobs[value["blob"]]))

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved, commit = self._put(config, checkpoint, metadata, new_versions)
        commit.result()
        return saved.config

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved, commit = self._put(config, checkpoint, metadata, new_versions)
        await _finished(commit)
        return saved.config

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> tuple[CheckpointTuple, Future[Message]]:
        at = _address(config)
        head, versions = self._progress.heads.get((at["thread"], at["namespace"]), ("", {}))
        inherited = versions if head == at["id"] else {}
        channel_values = {
            name: internals.expand_transcript(value, self._progress.transcripts)
            for name, value in checkpoint["channel_values"].items()
        }
        metadata = self._recorded(config, metadata)
        if upgrading := self._progress.upgrading:
            self._put_notes(upgrading, at, None)
            upgrading.stamp(at, checkpoint, channel_values, metadata)

        blobs = [encode(metadata)]
        body = self._dump({key: value for key, value in checkpoint.items() if key != "channel_values"}, blobs)
        values, unchanged = {}, []
        for name, value in channel_values.items():
            if (
                name in inherited
                and name not in new_versions
                and inherited[name] == checkpoint["channel_versions"].get(name)
            ):
                unchanged.append(name)
            else:
                values[name] = self._dump(value, blobs)
        args = at | {"id": checkpoint["id"], "parent": at["id"], "body": body, "values": values, "unchanged": unchanged}

        saved = CheckpointTuple(
            _config(at["thread"], at["namespace"], checkpoint["id"]),
            cast(Checkpoint, {**checkpoint, "channel_values": channel_values}),
            metadata,
            _config(at["thread"], at["namespace"], at["id"]) if at["id"] else None,
            [],
        )
        self._remember(saved.config, saved.checkpoint)
        return saved, self._write("put", args, blobs, wait=self._wait)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._put_writes(config, writes, task_id, task_path).result()

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await _finished(self._put_writes(config, writes, task_id, task_path))

    def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Future[Message]:
        at = _address(config)
        if upgrading := self._progress.upgrading:
            self._put_notes(upgrading, at, [channel for channel, _ in writes])
        return self._send_writes(at, writes, task_id, task_path)

    def put_notes(self, config: RunnableConfig) -> None:
        """Stores the upgrades of the step at this checkpoint, without waiting for a write to it."""
        self._put_notes(self.upgrading, _address(config), ())

    def _put_notes(self, upgrading: "Upgrading", at: Json, channels: Sequence[str] | None) -> None:
        # Tasks write from several threads, and none may overtake a note.
        with upgrading.lock:
            for where, write in upgrading.notes_before(at, channels):
                self._send_writes(where, [write], str(uuid.uuid4()), "")

    def _send_writes(
        self, at: Json, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Future[Message]:
        # A timeline names nodes by their tasks' paths, and the library gives a Send's only a number.
        if node := self._progress.sent.get((at["thread"], at["namespace"]), {}).get(task_path):
            task_path += f", ~node, {node}"
        blobs: builtins.list[bytes] = []
        rows = [
            {
                "task": task_id,
                "path": task_path,
                "index": WRITES_IDX_MAP.get(channel, index),
                "channel": channel,
                "value": self._dump(value, blobs),
            }
            for index, (channel, value) in enumerate(writes)
        ]
        # The library does not wait for these. Their commit starts at once, and precedes the next checkpoint's.
        return self._write("put_writes", at | {"writes": rows}, blobs, wait=False)

    def _write(self, op: str, args: Json, blobs: Sequence[bytes], *, wait: bool) -> Future[Message]:
        """Sends a write and returns what to wait for. The server answers a write once it is committed."""
        progress = self._progress
        with progress.lock:
            progress.writes_in_window += 1
            progress.bytes_in_window += sum(map(len, blobs))
            if not wait and progress.writes_in_window < WINDOW_WRITES and progress.bytes_in_window < WINDOW_BYTES:
                self._call.tell(op, args, blobs)
            else:
                progress.writes_in_window = progress.bytes_in_window = 0
                progress.previous_window, progress.window = progress.window, self._call.ask(op, args, blobs)
            return progress.window if wait else progress.previous_window

    def _dump(self, value: Any, blobs: builtins.list[bytes]) -> Json:
        kind, data = self.serde.dumps_typed(value)
        blobs.append(data)
        return {"type": kind, "blob": len(blobs) - 1}

    def _recorded(self, config: RunnableConfig, metadata: CheckpointMetadata) -> CheckpointMetadata:
        """The library copies a run's configuration into metadata. Credentials must not go along."""
        configurable = {key: value for key, value in config["configurable"].items() if key not in self._secret_keys}
        merged = get_serializable_checkpoint_metadata({**config, "configurable": configurable}, metadata)
        recorded = {k: v for k, v in merged.items() if not k.startswith(UNRECORDED_KEYS)}
        if configurable.get("checkpoint_ns"):
            recorded |= {k: v for k, v in config.get("metadata", {}).items() if k in CALLER_KEYS}
        return cast(CheckpointMetadata, recorded)

    def _remember(self, config: RunnableConfig, checkpoint: Checkpoint) -> None:
        at = _address(config)
        stored = checkpoint["channel_values"].keys() - self._progress.mended.get(at["id"], ())
        versions = {k: v for k, v in checkpoint["channel_versions"].items() if k in stored}
        self._progress.heads[at["thread"], at["namespace"]] = (at["id"], versions)
        self._progress.sent[at["thread"], at["namespace"]] = internals.send_targets(checkpoint["channel_values"])

    # Whole threads

    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    async def adelete_thread(self, thread_id: str) -> None:
        await self.aprune([thread_id], strategy="delete")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise ValueError(f"strategy must be keep_latest or delete, not {strategy!r}")
        self._progress.heads.clear()
        for thread in thread_ids:
            self._call.ask("prune", {"thread": str(thread), "keep": int(strategy == "keep_latest")}).result()

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._call.ask("copy_thread", {"thread": str(source_thread_id), "target": str(target_thread_id)}).result()

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._progress.heads.clear()
        self._call.ask("delete_for_runs", {"runs": [str(run) for run in run_ids]}).result()

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)


def _names_thread(config: RunnableConfig) -> bool:
    return "thread_id" in config.get("configurable", {})


def _in_thread(config: RunnableConfig | None, thread: str) -> RunnableConfig:
    return {"configurable": {**(config or {}).get("configurable", {}), "thread_id": thread}}


def list_request(
    config: RunnableConfig, metadata: Json | None, before: RunnableConfig | None, limit: int | None
) -> Message:
    query = _address(config) | {
        "all_namespaces": config["configurable"].get("checkpoint_ns") is None,
        "before": (before or {}).get("configurable", {}).get("checkpoint_id"),
        "limit": limit,
    }
    return Message(query, [encode(metadata or {})])


def _address(config: RunnableConfig) -> Json:
    configurable = config["configurable"]
    return {
        "thread": str(configurable["thread_id"]),
        "namespace": configurable.get("checkpoint_ns") or "",
        "id": configurable.get("checkpoint_id") or "",
    }


def _config(thread: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


async def _finished(commit: Future[Message]) -> None:
    if commit.done():
        commit.result()
    else:
        await asyncio.wrap_future(commit)
