"""Who is measured, on which workloads, in which order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from comparison import servers
from comparison.measuring import CHAT, FLOORS, RESOURCES, RUNS, Result, Start, of_floor, of_server
from compat.servers import install as install_official


@dataclass
class Contender:
    label: str
    workloads: tuple[str, ...]
    start: Start | None = None
    install: Callable[[], None] = lambda: None
    floor_language: str | None = None

    def measure(self, workloads: Sequence[str], duration: float, log: Path) -> Iterator[Result]:
        if self.floor_language:
            return of_floor(self.floor_language, workloads)
        return of_server(self.start, workloads, duration, log)


def official(label: str, language: str) -> Contender:
    start = partial(servers.official, language=language)
    return Contender(label, OF_PEERS, start, partial(install_official, language))


OF_PEERS = (*RUNS, *RESOURCES, *CHAT)
# Threads and the store are served alike whatever the graphs' language and the checkpoints' place.
OF_VARIANTS = (*RUNS, *CHAT, "agent")

CONTENDERS = {
    "floor": Contender("Floor", (*FLOORS, "commit"), floor_language="python"),
    "cairn": Contender("Cairn", (*OF_PEERS, "agent"), servers.cairn),
    "aegra": Contender("Aegra", OF_PEERS, servers.aegra, servers.install_aegra),
    "aegra-redis": Contender("Aegra, Redis", OF_PEERS, partial(servers.aegra, redis=True), servers.install_aegra),
    "official-python": official("Python dev server", "python"),
    "official-js": official("JS dev server", "js"),
    "floor-js": Contender("Floor, TypeScript", FLOORS, floor_language="js"),
    "cairn-js": Contender("Cairn, TypeScript", OF_VARIANTS, partial(servers.cairn, language="js")),
    "cairn-mongo": Contender("Cairn, MongoDB", OF_VARIANTS, partial(servers.cairn, mongo=True)),
}
AEGRAS = ("aegra", "aegra-redis")
PEERS = (*AEGRAS, "official-python", "official-js")
