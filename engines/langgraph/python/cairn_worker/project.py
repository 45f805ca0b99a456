"""The project's graphs, made ready for one use each."""

import asyncio
import contextlib
import copy
import importlib.metadata
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, ensure_embeddings
from langgraph.store.memory import InMemoryStore

from . import acting, credentials, internals, library_checks, loading, upgrade_checks
from .app import App
from .auth import Handlers
from .encryption import EncryptionHandlers
from .factories import Factory, enter
from .link import Call, Json
from .own_saver import OwnSaver
from .saver import Saver
from .saver_host import SaverHost
from .serializer import make_serializer
from .starts import start_of
from .store import Store
from .upgrades import load_upgrades
from .upgrading import Upgrading
from .views import view

log = logging.getLogger("cairn")
Graph = Pregel[Any, Any, Any, Any]
# How long the start waits for a factory, to check its graph's upgrades.
SAMPLE_SECONDS = 10


class Project:
    def __init__(self, settings: Json) -> None:
        folder, import_dirs = Path(settings["dir"]), [Path(entry) for entry in settings["import_dirs"]]
        library_checks.check_library()
        credentials.guard_remote_graphs()
        loading.extend_import_path(folder, import_dirs)
        acting.connect_clients(settings["loopback"])
        self.auth: Handlers | None = None
        if reference := settings["auth"]:
            with loading.part("auth.path", reference["reference"]):
                self.auth = Handlers(loading.load(reference))
        self.encryption: EncryptionHandlers | None = None
        if reference := settings.get("encryption"):
            with loading.part("encryption.path", reference["reference"]):
                self.encryption = EncryptionHandlers(loading.load(reference))
        self.serde = make_serializer(settings["serde"])
        self._sources = {entry["id"]: _load_graph(entry) for entry in settings["graphs"]}
        self._upgrades = {entry["id"]: load_upgrades(entry) for entry in settings["graphs"]}
        upgrade_checks.install(needed=any(self._upgrades.values()))
        self._warned: set[tuple[str, str]] = set()
        self._store_settings: Json = settings["store"]
        self.custom_store: BaseStore | None = None
        self.saver_host: SaverHost | None = None
        self.app: App | None = None
        Saver.text_versions = settings["text_versions"]
        self.embeddings = None
        if embed := self._store_settings.get("embed"):
            with loading.part("store.index.embed", embed["reference"]):
                self.embeddings = ensure_embeddings(loading.load(embed) if embed["attribute"] else embed["reference"])
        # After the imports, because the project may have turned tracing on.
        credentials.guard_traces()
        self.library_version = importlib.metadata.version("langgraph")
        references = [f"{entry['id']}={entry['reference']}" for entry in settings["graphs"]]
        facts = [self.library_version, repr(settings["serde"]), *references]
        self.fingerprint = loading.fingerprint([folder, *import_dirs], facts)

    def load_app(self, reference: Json | None, loop: asyncio.AbstractEventLoop) -> None:
        if reference:
            with loading.part("http.app", reference["reference"]):
                self.app = App(loading.load(reference), loop)
            with loading.part("the routes of http.app", reference["reference"]):
                self.app.read_routes()

    async def open_store(self, lifetime: contextlib.AsyncExitStack) -> None:
        """Opens the project's own store, if it has one, for the life of the process."""
        if not (reference := self._store_settings.get("path")):
            return
        with loading.part("store.path", reference["reference"]):
            made = loading.load(reference)
            if not isinstance(made, BaseStore):
                made = await enter(made() if callable(made) else made, lifetime)
            if not isinstance(made, BaseStore):
                raise TypeError(f"it gives a {type(made).__name__}, which is not a BaseStore")
        if isinstance(made, InMemoryStore):
            log.warning("store.path is an InMemoryStore: each worker process has its own, and loses it when it ends")
        self.custom_store = made

    async def open_saver(self, reference: Json | None, lifetime: contextlib.AsyncExitStack) -> None:
        """Opens the project's own checkpointer, in the one process that hosts it."""
        if not reference:
            return
        with loading.part("checkpointer.path", reference["reference"]):
            made = loading.load(reference)
            if not isinstance(made, BaseCheckpointSaver):
                made = await enter(made() if callable(made) else made, lifetime)
            saver = OwnSaver(made)
            await saver.probe()
        if isinstance(made, InMemorySaver):
            log.warning("checkpointer.path is an InMemorySaver: each replica has its own, and loses it when it ends")
        self.saver_host = SaverHost(saver, self.serde)

    async def check_upgrades(self) -> None:
        for graph_id, upgrades in self._upgrades.items():
            source = self._sources[graph_id]
            if upgrades and (graph := await _sample(graph_id, source) if isinstance(source, Factory) else source):
                upgrades.check(graph)

    def factory_context_schema(self, graph_id: str) -> Any:
        """The class that a graph's factory wants a run's context in, or None."""
        source = self._sources[graph_id]
        return source.context_schema if isinstance(source, Factory) else None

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
        saver = saver or Saver(call, self.serde)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(served.serving_call())
            made = self._sources[graph_id]
            if isinstance(made, Factory):
                made = await made.open(use, access, store, saver, stack)
            if isinstance(made, StateGraph):
                made = made.compile()
            if not isinstance(made, Pregel):
                raise TypeError(f"the factory of {graph_id!r} returned {type(made).__name__}, which is not a graph")
            for part in ("checkpointer", "store"):
                own = getattr(made, part)
                if (
                    own
                    and own is not store
                    and not isinstance(own, Store | Saver)
                    and (graph_id, part) not in self._warned
                ):
                    self._warned.add((graph_id, part))
                    log.warning("graph %r was compiled with a %s; Cairn's replaces it", graph_id, part)
            graph = copy.copy(made)
            graph.config = internals.without_call_settings(made.config)
            graph.checkpointer = saver
            graph.store = store
            if graph.name == "LangGraph":
                graph.name = graph_id  # for traces, callback events and the titles of schemas
            if at := use.get("checkpoint") or use.get("start", {}).get("configurable"):
                start = start_of(access, use)
                upgrading = Upgrading(call, self._upgrades[graph_id], made, saver, str(at["thread_id"]), start)
                saver.upgrade_with(upgrading)
                await upgrading.begin(at.get("checkpoint_ns") or "")
            # require_nodes asks whether a run could go on, so it gets the graph as a run does.
            yield view(graph) if access == "threads.read" and not use.get("require_nodes") else graph


async def _sample(graph_id: str, factory: Factory) -> Graph | None:
    """Returns the graph that a factory makes without any settings, if it can."""
    use = {"graph_id": graph_id, "config": {"configurable": {"graph_id": graph_id}}, "context": {}}
    try:
        async with asyncio.timeout(SAMPLE_SECONDS), contextlib.AsyncExitStack() as stack:
            made = await factory.open(use, "assistants.read", InMemoryStore(), InMemorySaver(), stack)
            made = made.compile() if isinstance(made, StateGraph) else made
    except Exception as error:  # the factory may need a run's settings, a user or a service
        log.warning("the upgrades of %r are not checked, because its factory needs more to run: %r", graph_id, error)
        return None
    return made if isinstance(made, Pregel) else None


def _load_graph(entry: Json) -> Graph | Factory:
    with loading.part(f"graphs.{entry['id']}", entry["reference"]):
        source = loading.load(entry)
        if isinstance(source, StateGraph):
            return source.compile()
        if isinstance(source, Pregel):
            return source
        if not callable(source):
            raise TypeError(f"it is a {type(source).__name__}, not a graph, a builder or a function that makes one")
        return Factory(source)
