"""For each shape of auth handlers, checks that a second user sees no more on Cairn than on the official server."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from compat import servers
from compat.snooping import ALWAYS_BLIND, snoop
from harness import PROJECTS, Server

# The shape that shows what each way reveals when nothing stands in it.
OPEN = "no_handlers"
SHAPES = [
    OPEN,
    "one_owner_filter",
    "create_run_without_filter",
    "no_create_run_handler",
    "creates_only_stamp",
    "only_reads_filter",
    "reads_and_searches_filter",
    "only_threads",
    "refused_by_default",
    "shared_with_readers",
    "pinned_tenant",
    "store_rewriting",
    "store_refusal",
]


@contextlib.contextmanager
def project(language):
    with tempfile.TemporaryDirectory(prefix="cairn-compat-") as name:
        folder, suffix = Path(name), {"python": "py", "js": "ts"}[language]
        for module in ("graphs", "security"):
            shutil.copy(PROJECTS / "handler_shapes" / f"{module}.{suffix}", folder)
        config = {
            "graphs": {"agent": f"./graphs.{suffix}:agent"},
            "auth": {"path": f"./security.{suffix}:auth"},
            "webhooks": {"url": {"disable_loopback": False}},
        }
        servers.write_config(language, folder, config)
        yield folder


def official(language, shape):
    with project(language) as folder, servers.serve_official(language, folder, {"AUTH_SHAPE": shape}) as (url, _):
        return snoop(url)


def cairn(language, shape):
    with project(language) as folder:
        server = Server(folder / "langgraph.json", env={"AUTH_SHAPE": shape})
        with contextlib.closing(server):
            return snoop(server.start().url)


def recording(play, language, reuse):
    file = servers.INSTALLED / f"auth-{play.__name__}-{language}.json"
    if play.__name__ not in reuse:
        servers.install(language)
        print(f"Trying {len(SHAPES)} shapes of auth handlers on {play.__name__}, on {language}", flush=True)
        file.write_text(json.dumps({shape: play(language, shape) for shape in SHAPES}))
    return json.loads(file.read_text())


def leaks(theirs, ours):
    """Complaints about the marks that a way shows on Cairn and not on the official server."""
    for shape, played in ours.items():
        seen = theirs[shape]["seen"]
        anywhere = {found for marks in seen.values() for found in marks}
        for way, marks in played["seen"].items():
            # A route that the official server lacks, or that says less there, may show what Bob can learn anyway.
            elsewhere = anywhere - set(theirs[OPEN]["seen"][way])
            if more := set(marks) - set(seen[way]) - elsewhere - set(theirs[OPEN]["missing"]):
                yield f"with {shape}, '{way}' shows Alice's {', '.join(sorted(more))} only on Cairn"


def blind_ways(ours):
    """A way that shows nothing even without handlers would pass whatever Cairn did."""
    blind = {way for way, marks in ours[OPEN]["seen"].items() if not marks}
    yield from (f"'{way}' shows nothing with {OPEN}, so it checks nothing" for way in sorted(blind - ALWAYS_BLIND))


def complaints_about(language, reuse):
    theirs, ours = (recording(play, language, reuse) for play in (official, cairn))
    tries = sum(len(played["seen"]) for played in ours.values())
    print(f"Compared {tries} tries of a second user on {language}", flush=True)
    yield from (f"auth on {language}: {complaint}" for complaint in (*leaks(theirs, ours), *blind_ways(ours)))
