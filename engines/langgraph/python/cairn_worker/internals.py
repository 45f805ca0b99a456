"""Every use of a private or undocumented name of LangGraph, LangChain or the LangGraph SDK.

The project chooses the versions of these libraries, and any release may change such a name. So each one is checked as
the worker loads: in library_checks.py, or where the code that needs it is set up. A check runs within `required` or
`optional`, which say what happens if it fails.
"""

import contextlib
import contextvars
import copy
import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.langchain import LangChainTracer
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, Send

from .link import Json, UnsupportedLibraryError

log = logging.getLogger("cairn")

# What a failed check does


def expect(condition: object) -> None:
    """Fails a check. An assert statement would be skipped under PYTHONOPTIMIZE."""
    if not condition:
        raise LookupError("it is missing or behaves differently")


@contextlib.contextmanager
def required(name: str, guarantee: str, package: str = "langgraph") -> Iterator[None]:
    """Stops the worker's start if the block raises."""
    try:
        yield
    except UnsupportedLibraryError:
        raise
    except Exception as error:  # a changed library may raise anything
        raise UnsupportedLibraryError(
            f"{_describe(name, package, error)}. Without it Cairn cannot guarantee {guarantee}."
            f" Install an earlier {package}, or a newer Cairn"
        ) from error


@contextlib.contextmanager
def optional(name: str, consequence: str, package: str = "langgraph") -> Iterator[None]:
    """Logs a warning, and goes on, if the block raises."""
    try:
        yield
    except Exception as error:  # a changed library may raise anything
        log.warning("%s. Without it %s", _describe(name, package, error), consequence)


def _describe(name: str, package: str, error: Exception) -> str:
    version = importlib.metadata.version(package)
    return f"Cairn relies on {name}, which does not work in {package} {version} ({type(error).__name__}: {error})"


# Keys of a config

CHECKPOINTER_KEY = "__pregel_checkpointer"
RESUMING_KEY = "__pregel_resuming"
RUNTIME_KEY = "__pregel_runtime"
STRICT_RESUME_KEY = "__pregel_strict_resume"
BLOCK_EVENTS_KEY = "__pregel_stream_messages_v2"
RECURSION_LIMIT = "DEFAULT_RECURSION_LIMIT"


def default_recursion_limit() -> Any:
    return getattr(importlib.import_module("langgraph._internal._config"), RECURSION_LIMIT)


def without_call_settings(config: RunnableConfig | None) -> RunnableConfig | None:
    """A factory may bind its config to a graph that it keeps. The checkpointer in it only serves the first call."""
    if not config or "configurable" not in config:
        return config
    kept = {key: value for key, value in config["configurable"].items() if key not in (CHECKPOINTER_KEY, RUNTIME_KEY)}
    return {**config, "configurable": kept}


def with_checkpointer(config: Mapping[str, Any], saver: object) -> RunnableConfig:
    """Returns a config with which any graph, even a subgraph that has no checkpointer, reads from this one."""
    return {"configurable": {**config["configurable"], CHECKPOINTER_KEY: saver}}


def clear_resuming(config: RunnableConfig) -> None:
    """Makes the subgraph that is starting with this config apply its input, instead of resuming."""
    config["configurable"].pop(RESUMING_KEY, None)


# The contents of a checkpoint

ERROR = "__error__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
# A task that has written only these channels has not finished.
NOT_OUTPUT = (INTERRUPT, RESUME, ERROR, "__error_source_node__")
# The write of a task that has finished without any output.
NO_WRITES = "__no_writes__"
# The key of an update that replaces a value, whatever its reducer.
OVERWRITE = "__overwrite__"
SENDS = "__pregel_tasks"
TRIGGER = "branch:to:"
JOIN = "join:"
# The task id under which a command's writes are stored.
COMMAND_TASK = "00000000-0000-0000-0000-000000000000"
VERSIONS_SEEN = "versions_seen"
# The start of the path of a task that an edge has triggered.
PULL = "__pregel_pull"
# The key of a checkpoint's metadata that names the DeltaChannels which are rebuilt from its ancestors.
DELTA_COUNTERS = "counters_since_delta_snapshot"
SEND_PATH = "~__pregel_push, {:010d}, 0000000000"
INTERRUPT_ID = "Interrupt.from_ns"
TRANSCRIPT_WRITE = "_TranscriptWrite"


def triggered_nodes(channels: Mapping[str, Any]) -> Iterator[str]:
    """Yields the nodes that would run next, given a checkpoint's channel values."""
    for name, value in channels.items():
        if name.startswith(TRIGGER):
            yield name.removeprefix(TRIGGER)
        elif name.startswith(JOIN):
            sources, _, node = name.removeprefix(JOIN).rpartition(":")
            if arrivals(value) >= set(sources.split("+")):
                yield node
        elif name == SENDS:
            yield from (item.node for item in value if isinstance(item, Send))


def is_about_unknown_name(warning: str) -> bool:
    """The library warns each time that it loads a step which wrote to a channel, or sent to a node, that is gone."""
    return "wrote to unknown channel" in warning or "Ignoring unknown node name" in warning


def is_state_key(channel: str) -> bool:
    return not channel.startswith(("branch:", JOIN, "__pregel_")) and not channel[:2] == channel[-2:] == "__"


def arrivals(barrier: Any) -> set[str]:
    """Returns the nodes that have reached a join. A deferred node's barrier is stored together with a flag."""
    arrived = barrier[0] if isinstance(barrier, tuple | list) and barrier else barrier
    return arrived if isinstance(arrived, set) else set()


def send_targets(channels: Mapping[str, Any]) -> dict[str, str]:
    """Maps the task path of each of a checkpoint's Sends to its node."""
    return {SEND_PATH.format(index): getattr(send, "node", "") for index, send in enumerate(channels.get(SENDS) or ())}


class _IgnoringWrites(dict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        pass


def hold_breakpoints(checkpoint: Any) -> None:
    """Makes a run that resumes from this checkpoint stop at its breakpoints again.

    The library passes them by recording each channel's version as seen. This makes it lose those records.
    """
    seen = checkpoint[VERSIONS_SEEN]
    seen[INTERRUPT] = _IgnoringWrites(seen.get(INTERRUPT, {}))


def pass_unknown_channels(checkpoint: Any, channels: Mapping[str, Any]) -> None:
    """A resume marks only the graph's own channels as seen. The version of any other would hold every breakpoint."""
    if unknown := {name: at for name, at in checkpoint["channel_versions"].items() if name not in channels}:
        checkpoint[VERSIONS_SEEN].setdefault(INTERRUPT, {}).update(unknown)


def newest_versions_seen(checkpoint: Any) -> dict[str, Any]:
    """Maps each node that has run to the newest channel version that it saw."""
    return {node: max(versions.values()) for node, versions in checkpoint[VERSIONS_SEEN].items() if versions}


def delta_channels(metadata: Mapping[str, Any]) -> Iterable[str]:
    return metadata.get(DELTA_COUNTERS) or ()


def snapshot_delta_channels(graph: Any, metadata: Any, keys: Iterable[str]) -> None:
    """Makes the next checkpoint hold the whole values of these keys, instead of relying on its ancestors' writes."""
    channels = getattr(graph, "channels", {})
    due = {key: [count, 0] for key in keys if (count := getattr(channels.get(key), "snapshot_frequency", 0))}
    if due:
        metadata[DELTA_COUNTERS] = (metadata.get(DELTA_COUNTERS) or {}) | due


def plain_value(stored: Any) -> Any:
    """Unwraps a DeltaChannel's snapshot."""
    return stored.value if type(stored).__name__ == "_DeltaSnapshot" else stored


def interrupt_id(namespace: str, earlier_answers: int) -> str:
    """Returns the id of the interrupt that the task with this namespace raises after so many answers."""
    return Interrupt.from_ns(None, f"{namespace}|{earlier_answers}" if earlier_answers else namespace).id


def expand_transcript(value: Any, transcripts: dict[str, list[Any]]) -> Any:
    """Returns a channel's value, or the whole list if it is only the new entries of a TranscriptChannel.

    That channel also loads from a plain list. `transcripts` keeps the lists so far, by their ids.
    """
    if type(value).__name__ != TRANSCRIPT_WRITE:
        return value
    earlier = transcripts.get(value.transcript_id) or transcripts.get(value.parent_transcript_id, [])
    transcripts[value.transcript_id] = [*earlier[: value.base], *(entry.value for entry in value.entries)]
    return transcripts[value.transcript_id]


def transcript_channel() -> Any:
    """Returns the class TranscriptChannel, or None in a release that has none."""
    module = "langgraph.channels.transcript"
    return importlib.util.find_spec(module) and importlib.import_module(module).TranscriptChannel


def is_deferred(trigger: object) -> bool:
    return type(trigger).__name__.endswith("AfterFinish")


def is_delta_channel(channel: object) -> bool:
    return any(kind.__name__ == "DeltaChannel" for kind in type(channel).__mro__)


def is_delta_snapshot(value: object) -> bool:
    return type(value).__name__ == "_DeltaSnapshot"


# The loop that runs a graph

LAST_SAVE = "_put_checkpoint_fut"


class _NothingToSave:
    """A finished future, both for the synchronous loop and for the asynchronous one."""

    def result(self) -> None:
        pass

    def __await__(self) -> Iterator[None]:
        return iter(())


def allow_loops_without_checkpointer() -> None:
    """With sync durability a loop waits for its last save, and fails if it has no checkpointer and so made none."""
    setattr(importlib.import_module("langgraph.pregel._loop").PregelLoop, LAST_SAVE, _NothingToSave())


LOOP_CONTROL = "PregelLoop.tick and control"


def replace_loop_controls(kind: type, replace: Callable[[Any, Mapping[str, Any], list[str], bool], Any]) -> None:
    """Has a loop whose control is of this kind ask another, whether to stop before a step. Its nodes keep the first.

    `replace` gets the control, the graph's nodes, the names of the nodes that it runs within, and whether each of its
    steps is saved.
    """
    loop_class = importlib.import_module("langgraph.pregel._loop").PregelLoop
    tick = loop_class.tick

    def controlled_tick(loop: Any, *args: Any, **named: Any) -> Any:
        if isinstance(getattr(loop, "control", None), kind):
            path = [part.partition(":")[0] for part in loop.checkpoint_ns]
            saves_steps = loop.checkpointer is not None and loop.durability != "exit"
            loop.control = replace(loop.control, loop.nodes, path, saves_steps)
        return tick(loop, *args, **named)

    loop_class.tick = controlled_tick


@functools.cache
def keeps_finished_tasks() -> bool:
    """Older releases run finished tasks again in a subgraph, and when an answer names its checkpoint."""
    return hasattr(importlib.import_module("langgraph.pregel._loop").PregelLoop, "_reapplies_pending_writes")


# How the tasks of a checkpoint are made

TASK_MAKING = "prepare_single_task and Pregel._migrate_checkpoint"


def wrap_graph_method(name: str, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    method = getattr(Pregel, name)
    setattr(Pregel, name, functools.wraps(method)(wrap(method)))


def watch_loads(on_load: Callable[[Any, Any], None]) -> None:
    """Has every graph pass itself and each checkpoint that it has loaded to a function, which may change that."""

    def wrap(migrate: Callable[..., Any]) -> Callable[..., Any]:
        def migrate_checkpoint(graph: Any, checkpoint: Any) -> None:
            on_load(graph, checkpoint)
            migrate(graph, checkpoint)

        return migrate_checkpoint

    wrap_graph_method("_migrate_checkpoint", wrap)


# The graph that is loading the checkpoint from which it will run.
starting_graph: contextvars.ContextVar[Any] = contextvars.ContextVar("starting_graph", default=None)


def watch_starts() -> None:
    """Sets `starting_graph`. Unlike `watch_loads`, it tells the checkpointer, which can wait without blocking."""
    loops = importlib.import_module("langgraph.pregel._loop")
    enter, aenter = loops.SyncPregelLoop.__enter__, loops.AsyncPregelLoop.__aenter__

    @contextlib.contextmanager
    def starting(loop: Any) -> Iterator[None]:
        token = starting_graph.set(loop._migrate_checkpoint.__self__)
        try:
            yield
        finally:
            starting_graph.reset(token)

    def watched_enter(loop: Any) -> Any:
        with starting(loop):
            return enter(loop)

    async def watched_aenter(loop: Any) -> Any:
        with starting(loop):
            return await aenter(loop)

    loops.SyncPregelLoop.__enter__, loops.AsyncPregelLoop.__aenter__ = watched_enter, watched_aenter


class TaskMaker:
    """One request of the library's for a task. It can make the task as if its node and triggers had other names."""

    def __init__(self, prepare: Callable[..., Any], path: tuple[Any, ...], named: Json) -> None:
        self._prepare, self._path, self._named = prepare, path, named
        # The position of the task's Send, if it has one.
        self.send: int | None = path[1] if isinstance(path[1], int) else None

    def node(self) -> str | None:
        """Returns None if the checkpoint has no such task."""
        task = self._prepare(self._path, None, **self._named | _OUTLINE)
        return task.name if task else None

    def triggers(self, node: str) -> list[str]:
        return [*self._named["processes"][node].triggers] if self.send is None else []

    def id_as(self, node: str, name: str, triggers: Sequence[str]) -> str:
        task_id: str = self._prepare_as(node, name, triggers, _OUTLINE).id
        return task_id

    def make_as(self, node: str, name: str, triggers: Sequence[str]) -> Any:
        """The task has the id, namespace and path that the other names give, and the present ones in all else."""
        task = self._prepare_as(node, name, triggers, {})
        if not self._named["for_execution"]:
            return task._replace(name=node)
        present = tuple(sorted(self.triggers(node))) or task.triggers
        task.config["metadata"] |= {"langgraph_node": node, "langgraph_triggers": present}
        task.config["run_name"] = node
        return dataclasses.replace(task, name=node, triggers=present)

    def _prepare_as(self, node: str, name: str, triggers: Sequence[str], options: Json) -> Any:
        channels, process = dict(self._named["channels"]), self._named["processes"][node]
        if self.send is None:
            channels |= {other: channels[own] for own, other in zip(process.triggers, triggers, strict=True)}
            path, process = (self._path[0], name), _copy_node(process, triggers=triggers)
        else:
            path, sends = self._path, channels[SENDS].get()
            sends[self.send] = copy.copy(sends[self.send])
            sends[self.send].node = name
            channels[SENDS] = channels[SENDS].from_checkpoint(sends)
        # The task is known to be due, and the versions are kept under the present names.
        checkpoint = {**self._named["checkpoint"], VERSIONS_SEEN: {}}
        changed = {"checkpoint": checkpoint, "channels": channels, "processes": {name: process}}
        return self._prepare(path, None, **self._named | changed | options)


# A task that is made with these only has an id, a name and a path, and takes no answer.
_OUTLINE: Json = {"for_execution": False, "pending_writes": [], "input_cache": None}


def replace_task_making(replacement_for: Callable[[str], Callable[[TaskMaker], Any] | None]) -> None:
    """Lets a function make the tasks of nodes and Sends. `replacement_for` is given the checkpoint's id."""
    algorithm: Any = importlib.import_module("langgraph.pregel._algo")
    prepare = algorithm.prepare_single_task

    def prepare_single_task(path: tuple[Any, ...], checksum: str | None, **named: Any) -> Any:
        if len(path) == 2 and (make := replacement_for(named["checkpoint"]["id"])):
            return make(TaskMaker(prepare, path, named))
        return prepare(path, checksum, **named)

    algorithm.prepare_single_task = prepare_single_task


# A compiled graph and its nodes

NODE_FIELDS = ("mapper", "cache_policy", "subgraphs", "bound", "triggers", "channels", "node", "input_cache_key")
GRAPH_FIELDS = ("builder", "stream_channels_asis", "input_channels", "output_channels", "interrupt_after_nodes")
BUILDER_FIELDS = ("edges", "nodes", "managed", "branches", "schemas", "channels", "state_schema", "input_schema")
STEP_TAG = "graph:step:"
TRANSFORMERS = "stream_transformers"
TRANSFORMER_MUX = "langgraph.stream._mux"
Validator = Callable[[Any], Any]


def copy_with(original: Any, **fields: Any) -> Any:
    """Copies a graph or a node. The library's own copy methods would build and validate everything again."""
    changed = copy.copy(original)
    vars(changed).update(fields)
    return changed


def _copy_node(node: Any, **fields: Any) -> Any:
    # These are cached properties. Reading them first lets every copy share the results.
    _ = node.node, node.input_cache_key
    return copy_with(node, **fields)


def validator_of(node: Any) -> Validator | None:
    """Returns the function that turns the state's values into the object of the node's schema."""
    validator: Validator | None = node.mapper
    return validator


def with_validator(node: Any, validator: Validator) -> Any:
    return _copy_node(node, mapper=validator)


def without_validator(node: Any, subgraphs: list[Any]) -> Any:
    # A cache's key function expects the schema's object too.
    return _copy_node(node, mapper=None, cache_policy=None, subgraphs=subgraphs)


def subgraphs_of(node: Any) -> Sequence[Any]:
    subgraphs: Sequence[Any] = node.subgraphs
    return subgraphs


def runnable_of(node: Any) -> Any:
    return node.bound


def with_subgraph(node: Any, subgraph: Any) -> Any:
    return node.copy({"bound": subgraph, "subgraphs": [subgraph]})


def placeholder_node(graph: Any, name: str, channels: Iterable[str]) -> tuple[Any, list[str]]:
    """Returns a node that stands for one which the graph has lost, and those of the channels that trigger it."""
    triggers = [TRIGGER + name, *(key for key in channels if key.startswith(JOIN) and key.endswith(":" + name))]
    node = copy_with(graph.nodes[START], triggers=triggers, channels=[])
    vars(node).pop("input_cache_key", None)
    return node, triggers


def state_keys(graph: Any) -> str | Sequence[str]:
    """Returns the channels that make up the state. A string means that the state is that channel's value."""
    keys: str | Sequence[str] = graph.stream_channels_asis
    return keys


def has_keyed_state(graph: Any) -> bool:
    return hasattr(graph, "builder") and not isinstance(state_keys(graph), str)


def schema_keys(builder: Any, schema: Any) -> list[str]:
    return [*builder.schemas[schema]]


def input_keys_of(node: Any) -> list[str]:
    """Returns the channels from which a node's input is made."""
    return [node.channels] if isinstance(node.channels, str) else [*node.channels]


def edges_from(graph: Any, node: str) -> list[str]:
    """Returns the nodes that always follow a node, apart from joins."""
    return [target for source, target in getattr(getattr(graph, "builder", None), "edges", ()) if source == node]


def choices_at(graph: Any, node: str) -> list[str | None]:
    """Returns the nodes that a node's routers or commands may choose. None stands for any node."""
    if (builder := getattr(graph, "builder", None)) is None:
        return []
    choices = [*(getattr(builder.nodes.get(node), "ends", None) or ())]
    for router in builder.branches.get(node, {}).values():
        choices += router.ends.values() if router.ends else [None]
    return choices


def routers_at(graph: Any, node: str) -> Iterator[tuple[Any, Any, Any]]:
    """Yields a node's conditional edges: each one's runnable, its map of results to nodes, and its input's schema."""
    if (builder := getattr(graph, "builder", None)) is None:
        return
    for router in builder.branches.get(node, {}).values():
        inherited = builder.nodes[node].input_schema if node in builder.nodes else builder.state_schema
        yield router.path, router.ends, router.input_schema or inherited


def has_router_at_start(graph: Any) -> bool:
    return bool(getattr(getattr(graph, "builder", None), "branches", {}).get(START))


def is_node_run(tags: Iterable[str]) -> bool:
    """Tells from a callback's tags whether the runnable is a node."""
    return any(tag.startswith(STEP_TAG) for tag in tags)


def agent_name(metadata: Mapping[str, Any]) -> Any:
    """Returns the name that create_agent was given, from the metadata of one of its tasks."""
    return metadata.get("lc_agent_name")


def tool_call_id(task_input: Any) -> str | None:
    """Prebuilt agents send each tool call to a task of its own, in one of these forms."""
    match task_input:
        case {"tool_call": {"id": str(call_id)}} | [{"type": "tool_call", "id": str(call_id)}]:
            return call_id
    return None


def stream_transformers(graph: object) -> Sequence[Callable[..., Any]]:
    """Returns the factories of the stream transformers that a graph was compiled with."""
    return getattr(graph, TRANSFORMERS, ())


def transformer_mux(factories: Sequence[Callable[..., Any]]) -> Any:
    """Returns what passes a stream through the library's own transformers and these."""
    library = importlib.import_module("langgraph.stream.transformers")
    built_in = [getattr(library, f"{name}Transformer") for name in ("Values", "Messages", "Lifecycle", "Subgraph")]
    return importlib.import_module(TRANSFORMER_MUX).StreamMux(factories=[*built_in, *factories], is_async=True)


def with_block_events(config: RunnableConfig) -> RunnableConfig:
    """Makes the stream mode `messages` give block events. A release that has none gives chunks all the same."""
    return {**config, "configurable": {**config["configurable"], BLOCK_EVENTS_KEY: True}}


# The serializer. These functions take the module langgraph.checkpoint.serde.jsonplus.

CONVERTER = "jsonplus._msgpack_default"
PACKER = "jsonplus._msgpack_enc and _option"
UNPACKER = "jsonplus._create_msgpack_ext_hook"
Converter = Callable[[Any], Any]
ExtensionHook = Callable[[int, bytes], Any]


class Packer(NamedTuple):
    """The function that packs a value and each object within it, and what that function passes to ormsgpack."""

    pack: Callable[[Any], bytes]
    convert: Converter
    options: int


def wrap_converter(jsonplus: Any, wrap: Callable[[Converter], Converter]) -> None:
    """Replaces the function that is called for each value which msgpack has no type for."""
    jsonplus._msgpack_default = wrap(jsonplus._msgpack_default)


def wrap_packer(jsonplus: Any, wrap: Callable[[Packer], Callable[[Any], bytes]]) -> None:
    jsonplus._msgpack_enc = wrap(Packer(jsonplus._msgpack_enc, jsonplus._msgpack_default, jsonplus._option))


def wrap_unpacker(jsonplus: Any, wrap: Callable[[ExtensionHook], ExtensionHook]) -> None:
    """Replaces the hook that decodes each object. The library makes one for each allowlist."""
    if not hasattr(jsonplus, "_create_msgpack_ext_hook"):
        # Releases from before allowlists have a single hook.
        jsonplus._msgpack_ext_hook = wrap(jsonplus._msgpack_ext_hook)
        return
    create = jsonplus._create_msgpack_ext_hook

    def create_wrapped(*args: Any, **named: Any) -> ExtensionHook:
        hook = create(*args, **named)
        wrapped = wrap(hook)
        # The hook calls itself through its closure for what is inside an object, such as the state in a Send.
        for name, cell in zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True):
            if name == hook.__name__:
                cell.cell_contents = wrapped
        return wrapped

    jsonplus._create_msgpack_ext_hook = create_wrapped


@contextlib.contextmanager
def undone_on_error(module: ModuleType) -> Iterator[None]:
    original = vars(module).copy()
    try:
        yield
    except BaseException:
        for added in vars(module).keys() - original.keys():
            delattr(module, added)
        vars(module).update(original)
        raise


# Where a config leaves the process

SANITIZE_CONFIG = "RemoteGraph._sanitize_config"
TRACE_METADATA = "LangChainTracer.copy_with_metadata_defaults"


def filter_remote_configs(keep: Callable[[Json], Json]) -> None:
    """Passes `configurable` through a function before a RemoteGraph sends it."""
    remote: Any = importlib.import_module("langgraph.pregel.remote").RemoteGraph
    sanitize = remote._sanitize_config

    def sanitize_config(self: Any, config: Json) -> Any:
        settings = config.get("configurable")
        return sanitize(self, {**config, "configurable": keep(settings)} if settings else config)

    remote._sanitize_config = sanitize_config


def filter_trace_metadata(keep: Callable[[Json], Json]) -> None:
    """Passes through a function the settings that the libraries copy to the metadata of LangSmith's traces."""
    tracer: Any = LangChainTracer
    copy_tracer = tracer.copy_with_metadata_defaults

    def copy_with_metadata_defaults(self: Any, *, metadata: Any = None, **options: Any) -> Any:
        return copy_tracer(self, metadata=metadata and keep(metadata), **options)

    tracer.copy_with_metadata_defaults = copy_with_metadata_defaults


def forget_cached_environment() -> None:
    """LangSmith caches each variable at its first use. The project may set them after a check has caused one."""
    for member in vars(importlib.import_module("langsmith.utils")).values():
        if callable(clear := getattr(member, "cache_clear", None)):
            clear()


# The SDK

AUTH_HANDLERS = "Auth._authenticate_handler, _handlers and _global_handlers"
SERVER_RUNTIMES = "langgraph_sdk.runtime._ReadRuntime and _ExecutionRuntime"
HTTPX_CLIENT = "HttpClient.client"


def auth_handlers(auth: Any) -> tuple[Callable[..., Any] | None, dict[str, Callable[..., Any]]]:
    """Returns an Auth object's authenticate handler, and its other handlers by "resource:action"."""
    by_name = {f"{resource}:{action}": found[-1] for (resource, action), found in auth._handlers.items()}
    if auth._global_handlers:
        by_name["*:*"] = auth._global_handlers[-1]
    return auth._authenticate_handler, by_name


ENCRYPTION_HANDLERS = "Encryption._blob_encryptor, _blob_decryptor and _context_handler"


def encryption_handlers(encryption: Any) -> dict[str, Callable[..., Any] | None]:
    """Returns an Encryption object's handlers by the names of their decorators."""
    return {
        "encrypt.blob": encryption._blob_encryptor,
        "decrypt.blob": encryption._blob_decryptor,
        "encrypt.json": encryption.get_json_encryptor(),
        "decrypt.json": encryption.get_json_decryptor(),
        "context": encryption._context_handler,
    }


def read_runtime(**fields: Any) -> Any:
    """Makes the ServerRuntime that a factory gets outside a run."""
    return importlib.import_module("langgraph_sdk.runtime")._ReadRuntime(**fields)


def execution_runtime(**fields: Any) -> Any:
    """Makes the ServerRuntime that a factory gets for a run."""
    return importlib.import_module("langgraph_sdk.runtime")._ExecutionRuntime(**fields)


def httpx_client(client: Any) -> Any:
    """Returns the httpx client under an SDK client."""
    return client.http.client


def wrap_client_factory(name: str, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Replaces get_client or get_sync_client, in every module of the libraries that has imported it."""
    original = getattr(importlib.import_module("langgraph_sdk"), name)
    wrapped = functools.wraps(original)(wrap(original))
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("langgraph") and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, wrapped)
