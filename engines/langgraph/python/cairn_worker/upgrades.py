"""What `cairn.upgrades` declares for one graph."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from langgraph.pregel import Pregel

from . import internals, loading
from .link import Json
from .renames import Rename, parse_renames

log = logging.getLogger("cairn")


@dataclass(frozen=True)
class Upgrades:
    graph_id: str = ""
    renamed_nodes: dict[str, str] = field(default_factory=dict)
    # In order, by the references that checkpoints record.
    functions: dict[str, Callable[[Json], Any]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.renamed_nodes or self.functions)

    def check(self, graph: Any) -> None:
        """Raises a LoadError for a declaration that cannot take effect in the graph."""
        key = f"cairn.upgrades.{self.graph_id}"
        for (old, new), rename in zip(self.renamed_nodes.items(), parse_renames(self.renamed_nodes), strict=True):
            with loading.part(f"{key}.renamed_nodes", f'"{old}": "{new}"'):
                self._check_rename(graph, rename)
        if self.functions and not internals.has_keyed_state(graph):
            with loading.part(f"{key}.state", ", ".join(self.functions)):
                raise TypeError("a state function needs a StateGraph whose state has keys")

    def _check_rename(self, root: Any, rename: Rename) -> None:
        renames = parse_renames(self.renamed_nodes)
        found = [(path, graph) for path, graph in _graphs(root, ()) if rename.holds_at(path, renames)]
        graphs = [graph for _, graph in found if graph is not None]
        if any(rename.new in graph.nodes and rename.old not in graph.nodes for graph in graphs):
            return
        if any(rename.new in graph.nodes for graph in graphs):
            raise ValueError(f"the graph still has a node {rename.old!r}")
        if rename.path and found and not graphs:
            # A tool may call a graph that cannot be seen from here.
            log.warning("node %r shows no subgraph, so its rename of %r is not checked", rename.path[-1], rename.old)
            return
        if not found:
            raise ValueError(f"the graph has no node {':'.join(rename.path)!r}")
        names = sorted({name for graph in graphs for name in graph.nodes if not name.startswith("__")})
        raise ValueError(f"the graph has no node {rename.new!r}; it has: {', '.join(names)}")


def load_upgrades(entry: Json) -> Upgrades:
    """Takes a graph's entry in the settings."""
    declared = entry.get("upgrades") or {"renamed_nodes": {}, "state": []}
    functions = {}
    for reference in declared["state"]:
        with loading.part(f"cairn.upgrades.{entry['id']}.state", reference["reference"]):
            function = functions[reference["reference"]] = loading.load(reference)
            if not callable(function):
                raise TypeError(f"it is a {type(function).__name__}, not a function")
    return Upgrades(entry["id"], declared["renamed_nodes"], functions)


def _graphs(graph: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields a graph and its subgraphs by their paths, with None for a node that shows no subgraph."""
    yield path, graph
    for name, node in graph.nodes.items():
        subgraphs = [inner for inner in internals.subgraphs_of(node) if isinstance(inner, Pregel)]
        if not subgraphs:
            yield (*path, name), None
        for inner in subgraphs:
            yield from _graphs(inner, (*path, name))
