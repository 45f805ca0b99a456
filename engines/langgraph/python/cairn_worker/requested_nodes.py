"""Gives the nodes that a run's request names their present names. The run may have been made for other code."""

import logging
from typing import Any

from langgraph.constants import END

from .link import Json
from .saver import Saver

log = logging.getLogger("cairn")


async def with_present_names(graph: Any, run: Json, saver: Saver) -> Json:
    async def present(node: str) -> str:
        return node if node in graph.nodes or node == END else (await saver.upgrading.root_names()).get(node, node)

    run = dict(run)
    for option in ("interrupt_before", "interrupt_after"):
        if not isinstance(run[option], list):
            continue
        run[option] = [await present(node) for node in run[option]]
        # Only a warning, since a client may send one list to several graphs. A colon names a subgraph's node.
        for node in run[option]:
            if node not in graph.nodes and node != END and ":" not in node:
                log.warning("%s: the graph has no node %r", option, node)
    if goto := (run["command"] or {}).get("goto"):
        targets = goto if isinstance(goto, list) else [goto]
        goto = [
            await present(to) if isinstance(to, str) else to | {"node": await present(to["node"])} for to in targets
        ]
        run["command"] = run["command"] | {"goto": goto}
    return run
