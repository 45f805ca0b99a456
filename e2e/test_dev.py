"""`cairn dev` prepares an environment, says how to begin and reloads on edit."""

import contextlib
import json
import re
import subprocess
import sysconfig
import zipfile

import pytest

from harness import PYTHON, Server, eventually
from small_project import write_project


def answer(server, graph="agent"):
    return server.client.runs.wait(None, graph, input={"messages": ["hi"]})["messages"][-1]["content"]


@contextlib.contextmanager
def reloading(server, expected):
    """Waits for the edits in its block to change the answer."""
    earlier = len(server.log)
    yield
    eventually(lambda: "reloaded" in server.log[earlier:] and answer(server) == expected, f"the answer {expected}")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"), env=".env")
    (folder / ".env").write_text("SUFFIX=!\n")
    with Server(folder, command="dev", args=["--python", PYTHON]) as started:
        yield started


def test_the_printed_request_works(server):
    command = eventually(lambda: re.search(r"curl .*\n.*'\n", server.log))[0]
    assert f"baseUrl={server.url}\n" in server.log
    printed = subprocess.run(command, shell=True, env={**server.env, "no_proxy": "*"}, capture_output=True, check=True)
    assert json.loads(printed.stdout)["messages"][-1]["content"].startswith("one")


def test_edits_are_loaded_and_a_broken_one_is_explained(server):
    folder = server.config.parent
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.wait(thread, "agent", input={"messages": ["hi"]})

    (folder / "agent.py").write_text("def (")
    eventually(lambda: "SyntaxError" in server.log, "the broken edit to be reported")
    assert answer(server) == "one!"

    with reloading(server, "two!"):
        write_project(folder, "two", env=".env")
    with reloading(server, "two?"):
        (folder / ".env").write_text("SUFFIX=?\n")

    (folder / "variables").write_text("SUFFIX=,\n")
    graphs = {"agent": "./agent.py:graph", "added": "./agent.py:graph"}
    with reloading(server, "two,"):
        server.config.write_text(json.dumps({"graphs": graphs, "env": "variables"}))
    eventually(lambda: server.client.assistants.count() == 2, "the added graph")
    assert answer(server, "added") == "two,"
    with reloading(server, "two;"):
        (folder / "variables").write_text("SUFFIX=;\n")

    messages = server.client.runs.wait(thread, "agent", input={"messages": ["hi"]})["messages"]
    assert [message["content"] for message in messages] == ["hi", "one!", "hi", "two;"]


@pytest.mark.long
def test_an_environment_is_made_from_dependencies(serve, tmp_path):
    # A wheel that lends the new environment the tests' own packages, so that nothing is downloaded.
    info = "lender-1.dist-info"
    with zipfile.ZipFile(tmp_path / "lender-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lender.pth", sysconfig.get_path("purelib"))
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: lender\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    write_project(tmp_path, dependencies=["./lender-1-py3-none-any.whl"], python_version=sysconfig.get_python_version())

    server = serve(tmp_path, command="dev", env={"VIRTUAL_ENV": None, "CONDA_PREFIX": None})
    assert re.search("Creating a Python environment.*Installing.*lender", server.log, re.DOTALL)
    assert answer(server) == "one"
