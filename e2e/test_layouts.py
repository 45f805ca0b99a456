"""However a project's files are laid out, each is imported once and its classes survive in checkpoints."""

import json
import shutil

import pytest

from harness import Server
from sdk_support import new_thread

GRAPH = """
from dataclasses import dataclass
from typing import Any, TypedDict
from langgraph.graph import START, StateGraph
{imports}

print(f"imported {{__file__}}.", flush=True)

@dataclass
class Mark:
    by: str

class State(TypedDict):
    mark: Any
    revived: bool

def node(state):
    return {{"mark": Mark(NAME), "revived": type(state.get("mark")) is Mark}}

graph = StateGraph(State).add_node(node).add_edge(START, "node").compile()
"""

# Per graph: its reference, its file, and how that file gets the graph's name.
LAYOUTS = {
    "src": ("./src/shop/graph.py:graph", "src/shop/graph.py", "from shop.names import NAME"),
    "relative": ("./pack/deep/graph.py:graph", "pack/deep/graph.py", "from ..names import NAME"),
    "dotted": ("dotted.flow:graph", "dotted/flow.py", "from .names import NAME"),
    "package": ("./whole/__init__.py:graph", "whole/__init__.py", "from .names import NAME"),
    "dependency": ("./libs/extra/entry.py:graph", "libs/extra/entry.py", "from extra_names import NAME"),
    "namespace": ("./spaced/graph.py:graph", "spaced/graph.py", "from .names import NAME"),
    "one": ("./one/graph.py:graph", "one/graph.py", "from neighbour import NAME"),
    "two": ("./two/graph.py:graph", "two/graph.py", "NAME = 'two'"),
    "hyphen": ("./my-agent/v1.2/graph.py:graph", "my-agent/v1.2/graph.py", "NAME = 'hyphen'"),
    "twin": ("./twin/v1.2/graph.py:graph", "twin/v1.2/graph.py", "NAME = 'twin'"),
    "taken": ("./json.py:graph", "json.py", "NAME = 'taken'"),
    "src_loose": ("./src/loose.py:graph", "src/loose.py", "from .loose_names import NAME"),
    "src_named": ("./src/named/graph.py:graph", "src/named/graph.py", "from src.named.names import NAME"),
    "hidden": ("./httpx/graph.py:graph", "httpx/graph.py", "from .names import NAME"),
    "namesake": ("./desk/desk.py:graph", "desk/desk.py", "from desk.names import NAME"),
    "beside_namesake": ("./till/graph.py:graph", "till/graph.py", "from till import names; NAME = names.NAME"),
    "script_namesake": ("./booth/graph.py:graph", "booth/graph.py", "from booth import NAME"),
    "library": ("./kiosk/graph.py:graph", "kiosk/graph.py", "from cloud_client import NAME"),
    "stale": ("./libs/built/src/built/graph.py:graph", "libs/built/src/built/graph.py", "from built.names import NAME"),
}
NAMES = {
    "src": "src/shop/names.py",
    "relative": "pack/names.py",
    "dotted": "dotted/names.py",
    "package": "whole/names.py",
    "dependency": "libs/extra/extra_names.py",
    "namespace": "spaced/names.py",
    "one": "one/neighbour.py",
    "src_loose": "src/loose_names.py",
    "src_named": "src/named/names.py",
    "hidden": "httpx/names.py",
    "namesake": "desk/names.py",
    "beside_namesake": "till/names.py",
    "script_namesake": "booth/booth.py",
    "library": "site-packages/cloud/names.py",
    "stale": "libs/built/src/built/names.py",
}
PACKAGES = ["src/shop", "pack", "pack/deep", "dotted", "httpx", "libs/built/src/built", "site-packages/built"]
# What `pip install ./libs/built` left behind before the source was edited.
INSTALLED = {
    "libs/built/pyproject.toml": '[project]\nname = "built"',
    "site-packages/built/names.py": "NAME = 'installed'",
    "site-packages/built-1.dist-info/METADATA": "Name: built",
    "site-packages/built-1.dist-info/RECORD": "built/__init__.py,,\nbuilt/names.py,,",
}
REPORT = """
from langgraph.graph import START, StateGraph
{imports}
graph = StateGraph(dict).add_node("node", lambda _: {report}).add_edge(START, "node")
"""


def write_files(project, files):
    for file, text in files.items():
        (project / file).parent.mkdir(parents=True, exist_ok=True)
        (project / file).write_text(text)
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = tmp_path_factory.mktemp("layouts")
    graphs = {name: reference for name, (reference, *_) in LAYOUTS.items()} | {"again": "shop.graph:graph"}
    graphs["names"] = "./report.py:graph"
    files = {
        "langgraph.json": json.dumps({"dependencies": [".", "./libs/extra", "./libs/built"], "graphs": graphs}),
        "report.py": REPORT.format(
            imports="import shop.graph, src.shop.graph, src.named.graph, httpx",
            report="dict(same=shop.graph is src.shop.graph, name=src.named.graph.__name__, httpx=bool(httpx.get))",
        ),
        "till/till.py": "",
        "kiosk/cloud.py": "",
        "site-packages/cloud_client.py": "from cloud.names import NAME",
        **INSTALLED,
        **{file: GRAPH.format(imports=imports) for _, file, imports in LAYOUTS.values()},
        **{file: f"NAME = {name!r}" for name, file in NAMES.items()},
        **{f"{package}/__init__.py": "" for package in PACKAGES},
    }
    return write_files(project, files)


@pytest.fixture(scope="module")
def server(project):
    with Server(project, env={"PYTHONPATH": project / "site-packages"}) as server:
        yield server


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(server, name):
    thread = new_thread(server.client)
    server.client.runs.wait(thread, name, input={})
    assert server.client.runs.wait(thread, name, input={}) == {"mark": {"by": name}, "revived": True}
    assert server.log.count(f"/{LAYOUTS[name][1]}.") == 1


def test_a_file_with_two_names_is_one_module_and_a_folder_hides_no_package(server):
    assert server.client.runs.wait(None, "names", input={}) == {"same": True, "name": "src.named.graph", "httpx": True}


@pytest.mark.parametrize("reference", ["src.graphs:graph", "./src/graphs.py:graph"])
def test_the_modules_of_a_src_package_are_not_top_level_names(serve, tmp_path, reference):
    files = {
        "langgraph.json": json.dumps({"dependencies": ["."], "graphs": {"agent": reference}}),
        **dict.fromkeys(("src/__init__.py", "src/yaml/__init__.py", "src/extras.py"), ""),
        "src/graphs.py": REPORT.format(
            imports="import importlib.util, src.yaml, yaml",
            report="dict(yaml=yaml.safe_load('1'), extras=importlib.util.find_spec('extras'), name=__name__)",
        ),
    }
    client = serve(write_files(tmp_path, files)).client
    assert client.runs.wait(None, "agent", input={}) == {"yaml": 1, "extras": None, "name": "src.graphs"}


def test_classes_are_found_again_after_the_project_has_moved(server, project, serve, tmp_path):
    threads = {name: new_thread(server.client) for name in LAYOUTS}
    for name, thread in threads.items():
        server.client.runs.wait(thread, name, input={})
    copy = shutil.copytree(project, tmp_path / "moved")
    moved = serve(copy, env={"PYTHONPATH": copy / "site-packages"}, beside=server)
    for name, thread in threads.items():
        assert moved.client.runs.wait(thread, name, input={})["revived"], name
