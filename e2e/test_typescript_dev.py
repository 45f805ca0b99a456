"""Starting on a TypeScript project: its Node.js, its packages, its mistakes and its edits."""

import json
import shutil

import pytest

from harness import PROJECTS, ROOT, eventually
from sdk_support import new_thread, say

MODULES = (PROJECTS / "node_modules").resolve()
GRAPH = """
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { word } from "./word.js";
export default new StateGraph(Annotation.Root({ word: Annotation<string> }))
  .addNode("only", () => ({ word })).addEdge(START, "only");
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"agent": "./agent.ts"}}))
    (tmp_path / "agent.ts").write_text(GRAPH)
    (tmp_path / "word.ts").write_text('export const word: string = "one";')
    return tmp_path


def test_the_example_needs_no_python(serve, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "typescript", tmp_path / "example", ignore=lambda *_: ["node_modules"])
    (folder / "node_modules").symlink_to(MODULES)
    client = serve(folder, args=["--python", "/absent", "--node", shutil.which("node")], env={"PATH": "/absent"}).client

    def answer(thread=None, **request):
        return client.runs.wait(thread, "agent", **request)["messages"][-1]["content"]

    parts = client.runs.stream(None, "agent", input=say("Remember that it rains"), stream_mode="messages-tuple")
    words = [part.data[0]["content"] for part in parts if part.event == "messages"]
    assert words[-5:] == ["[scripted ", "model] ", "Noted: ", "it ", "rains"]
    thread = new_thread(client)
    assert "__interrupt__" in client.runs.wait(thread, "agent", input=say("Forget it all"))
    assert answer(input=say("What do you know?")) == "[scripted model] it rains"
    assert answer(thread, command={"resume": {"decisions": [{"type": "approve"}]}}).endswith("forgotten: 1.")


def test_dev_installs_packages_and_reloads(serve, project):
    # A link to a folder, so that nothing is downloaded.
    dependencies = {"@langchain/langgraph": f"file:{MODULES}/@langchain/langgraph"}
    (project / "package.json").write_text(json.dumps({"dependencies": dependencies}))
    quiet = {"npm_config_offline": "true", "npm_config_audit": "false", "npm_config_ignore_scripts": "true"}
    server = serve(project, command="dev", env=quiet)
    thread = new_thread(server.client)

    def word():
        return server.client.runs.wait(thread, "agent", input={})["word"]

    assert (word(), (project / ".cairn" / "python-env").exists()) == ("one", False)
    (project / "word.ts").write_text("export const word = (;")
    eventually(lambda: "word.ts:1:21" in server.log, "the broken edit to be reported")
    assert word() == "one"
    (project / "word.ts").write_text('export const word = "two";')
    eventually(lambda: word() == "two", "the edit to load")
    assert server.log.count("Running `npm install`") == 1


def test_mistakes_are_named(serve, project):
    def refusal(**options):
        with pytest.raises(AssertionError, match="exited with 1") as raised:
            serve(project, **options)
        return str(raised.value)

    assert "--node: " in refusal(args=["--node", "/absent"])
    assert "no Node.js for" in refusal(env={"PATH": "/absent"})
    assert "cannot import @langchain/langgraph. Install" in refusal()
    (project / "node_modules").symlink_to(MODULES)
    (project / "agent.ts").write_text("export const graph = 1;")
    assert "graphs.agent (./agent.ts) failed to load:\n\nError: " in (text := refusal().replace("\n  ", "\n"))
    assert 'no export "default"; it has: graph' in text
