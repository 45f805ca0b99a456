"""The project's graphs, made ready for one use each."""

import asyncio
import contextlib
import copy
import dataclasses
import importlib.metadata
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, ensure_embeddings
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from . import acting, credentials, internals, library_checks, loading
from .app import App
from .auth import Handlers
from .link import Call, Json
from .own_saver import OwnSaver
from .saver import Saver
from .saver_host import SaverHost
from .serializer import make_serializer
from .store import Store
from .views import view

log = logging.getLogger("cairn")
Graph = Pregel[Any, Any, Any, Any]


class LoadError(Exception):
    """What a key of langgraph.json refers to cannot be loaded."""


@contextlib.contextmanager
def _loading(key: str, reference: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        raise LoadError(f"{key} ({reference})") from error


class Project:
    def __init__(self, settings: Json) -> None:
        folder, import_dirs = Path(settings["dir"]), [Path(entry) for entry in settings["import_dirs"]]
        library_checks.check_library()
        credentials.guard_remote_graphs()
        loading.extend_import_path(folder, import_dirs)
        acting.connect_clients(settings["loopback"])
        self.auth: Handlers | None = None
        if reference := settings["auth"]:
            with _loading("auth.path", reference["reference"]):
                self.auth = Handlers(loading.load(reference))
        self.serde = make_serializer(settings["serde"])
        self._sources = {entry["id"]: _load_graph(entry) for entry in settings["graphs"]}
        self._warned: set[tuple[str, str]] = set()
        self._store_settings: Json = settings["store"]
        self._lifetime = contextlib.AsyncExitStack()
        self.custom_store: BaseStore | None = None
        self.saver_host: SaverHost | None = None
        self.app: App | None = None
        Saver.text_versions = settings["text_versions"]
        self.embeddings = None
        if embed := self._store_settings.get("embed"):
            with _loading("store.index.embed", embed["reference"]):
                self.embeddings = ensure_embeddings(loading.load(embed) if embed["attribute"] else embed["reference"])
        # After the imports, because the project may have turned tracing on.
        credentials.guard_traces()
        self.library_version = importlib.metadata.version("langgraph")
        references = [f"{entry['id']}={entry['reference']}" for entry in settings["graphs"]]
        facts = [self.library_version, repr(settings["serde"]), *references]
        self.fingerprint = loading.fingerprint([folder, *import_dirs], facts)

    def load_app(self, reference: Json | None, loop: asyncio.AbstractEventLoop) -> None:
        if reference:
            with _loading("http.app", reference["reference"]):
                self.app = App(loading.load(reference), loop)
            with _loading("the routes of http.app", reference["reference"]):
                self.app.read_routes()

    async def open_store(self) -> None:
        """Opens the project's own store, if it has one, for the life of the process."""
        if not (reference := self._store_settings.get("path")):
            return
        with _loading("store.path", reference["reference"]):
            made = loading.load(reference)
            if not isinstance(made, BaseStore):
                made = await _enter(_call(made) if callable(made) else made, self._lifetime)
            if not isinstance(made, BaseStore):
                raise TypeError(f"it gives a {type(made).__name__}, which is not a BaseStore")
        if isinstance(made, InMemoryStore):
            log.warning("store.path is an InMemoryStore: each worker process has its own, and loses it when it ends")
        self.custom_store = made

    async def open_saver(self, reference: Json | None) -> None:
        """Opens the project's own checkpointer, in the one process that hosts it."""
        if not reference:
            return
        with _loading("checkpointer.path", reference["reference"]):
            made = loading.load(reference)
            if not isinstance(made, BaseCheckpointSaver):
                made = await _enter(_call(made) if callable(made) else made, self._lifetime)
            saver = OwnSaver(made)
            await saver.probe()
        if isinstance(made, InMemorySaver):
            log.warning("checkpointer.path is an InMemorySaver: each replica has its own, and loses it when it ends")
        self.saver_host = SaverHost(saver, self.serde)

    def names(self) -> dict[str, str | None]:
        """The names that graphs were compiled with."""
        return {
            graph_id: source.name
            for graph_id, source in self._sources.items()
            if isinstance(source, Pregel) and source.name != "LangGraph"
        }

    @contextlib.asynccontextmanager
    async def graph(self, call: Call, use: Json, access: str, saver: Saver | None = None) -> AsyncIterator[Graph]:
        """Yields the graph with the server's checkpointer. A factory's context stays open meanwhile."""
        graph_id = use["graph_id"]
        if graph_id not in self._sources:
            raise LookupError(f"the graph {graph_id!r} is not in langgraph.json")
        acting.begin(use)
        served = Store(call, self._store_settings["ttl"])
        store = served if use.get("served_store") else self.custom_store or served
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(served.serving_call())
            made = self._sources[graph_id]
            if not isinstance(made, Pregel):
                made = await _enter(_call_factory(made, use, access, store), stack)
            if isinstance(made, StateGraph):
                made = made.compile()
            if not isinstance(made, Pregel):
                raise TypeError(f"the factory of {graph_id!r} returned {type(made).__name__}, which is not a graph")
            for part in ("checkpointer", "store"):
                own = getattr(made, part)
                if own and own is not store and not isinstance(own, Store) and (graph_id, part) not in self._warned:
                    self._warned.add((graph_id, part))
                    log.warning("graph %r was compiled with a %s; Cairn's replaces it", graph_id, part)
            graph = copy.copy(made)
            graph.checkpointer = saver or Saver(call, self.serde)
            graph.store = store
            if graph.name == "LangGraph":
                graph.name = graph_id  # for traces, callback events and the titles of schemas
            # require_nodes asks whether a run could go on, so it gets the graph as a run does.
            yield view(graph) if access == "threads.read" and not use.get("require_nodes") else graph


def context_for(schema: Any, context: Json) -> Any:
    """Fits a run's context to the graph's schema. It may hold keys meant for `configurable`, which mirrors it."""
    if not inspect.isclass(schema):
        return context or None if schema is None else context
    if dataclasses.is_dataclass(schema):
        known = {field.name for field in dataclasses.fields(schema) if field.init}
        context = {key: value for key, value in context.items() if key in known}
    elif not issubclass(schema, BaseModel):
        return context
    try:
        return schema(**context)
    except (TypeError, ValueError):
        if context:
            raise
        return None


def _load_graph(entry: Json) -> Any:
    with _loading(f"graphs.{entry['id']}", entry["reference"]):
        source = loading.load(entry)
        if isinstance(source, StateGraph):
            return source.compile()
        if not isinstance(source, Pregel) and not callable(source):
            raise TypeError(f"it is a {type(source).__name__}, not a graph, a builder or a function that makes one")
        if not isinstance(source, Pregel) and any(role == "runtime" for _, role in _factory_parameters(source)):
            _check_server_runtimes()
    return source


def _check_server_runtimes() -> None:
    with internals.required(internals.SERVER_RUNTIMES, "that a factory gets its ServerRuntime", "langgraph-sdk"):
        common = {"store": None, "user": None}
        reading = internals.read_runtime(access_context="threads.read", **common)
        running = internals.execution_runtime(access_context="threads.create_run", context="check", **common)
        internals.expect(reading.execution_runtime is None and running.execution_runtime.context == "check")


def _factory_parameters(factory: Callable[..., Any]) -> list[tuple[inspect.Parameter, str]]:
    """Tells, by annotation and then by name, which parameter takes the config and which the runtime."""
    roles: dict[str, inspect.Parameter] = {}
    for parameter in inspect.signature(factory).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = str(parameter.annotation)
        if "Runtime" in hint or (parameter.name == "runtime" and "Config" not in hint):
            role = "runtime"
        elif "RunnableConfig" in hint or parameter.name == "config" or parameter.default is parameter.empty:
            role = "config"
        else:
            continue
        if role in roles:
            raise TypeError(f"a factory may take a config and a ServerRuntime; {parameter.name!r} is a second {role}")
        roles[role] = parameter
    return [(parameter, role) for role, parameter in roles.items()]


def _call_factory(factory: Callable[..., Any], use: Json, access: str, store: BaseStore) -> Any:
    positional, named = [], {}
    for parameter, role in _factory_parameters(factory):
        value = _server_runtime(parameter, use, access, store) if role == "runtime" else _factory_config(use)
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        else:
            named[parameter.name] = value
    return _call(factory, *positional, **named)


def _call(factory: Callable[..., Any], /, *positional: Any, **named: Any) -> Any:
    if inspect.isasyncgenfunction(factory):
        factory = contextlib.asynccontextmanager(factory)
    elif inspect.isgeneratorfunction(factory):
        factory = contextlib.contextmanager(factory)
    return factory(*positional, **named)


def _factory_config(use: Json) -> RunnableConfig:
    config: RunnableConfig = copy.deepcopy(use["config"])
    config.setdefault("configurable", {})
    return config


def _server_runtime(parameter: inspect.Parameter, use: Json, access: str, store: BaseStore) -> Any:
    common = {"access_context": access, "store": store, "user": acting.user_of(use)}
    if access != "threads.create_run":
        return internals.read_runtime(**common)
    (schema, *_) = getattr(parameter.annotation, "__args__", None) or (None,)
    return internals.execution_runtime(**common, context=context_for(schema, use["context"]))


async def _enter(made: Any, stack: contextlib.AsyncExitStack) -> Any:
    if inspect.isawaitable(made):
        made = await made
    if isinstance(made, contextlib.AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if isinstance(made, contextlib.AbstractContextManager):
        return stack.enter_context(made)
    return made
