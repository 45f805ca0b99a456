"""A project's code finds its server in the variables that the official servers set."""

import json

from harness import PROJECTS, Server

JS = """
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { Client } from "@langchain/langgraph-sdk";

const { PORT = null, LANGGRAPH_API_URL = null } = process.env;
async function report({ call }) {
  if (call) await new Client({ apiUrl: `http://localhost:${PORT}` }).store.putItem(["calls"], "js", { made: true });
  return { found: [PORT, LANGGRAPH_API_URL] };
}
export const graph = new StateGraph(Annotation.Root({ call: Annotation(), found: Annotation() }))
  .addNode("report", report)
  .addEdge(START, "report");
"""
PYTHON = """
import os
from langgraph.graph import START, StateGraph

found = [os.getenv("PORT"), os.getenv("LANGGRAPH_API_URL")]
graph = StateGraph(dict).add_node("report", lambda _: {"found": found}).add_edge(START, "report")
"""


def write_project(folder, **env):
    (folder / "graph.mjs").write_text(JS)
    (folder / "graph.py").write_text(PYTHON)
    (folder / "node_modules").symlink_to(PROJECTS / "node_modules")
    graphs = {"js": "./graph.mjs:graph", "python": "./graph.py:graph"}
    (folder / "langgraph.json").write_text(json.dumps({"graphs": graphs, "env": env}))
    return folder


def found(server, graph, prefix="", key="", **state):
    run = {"assistant_id": graph, "input": state}
    return server.http.post(f"{prefix}/runs/wait", json=run, headers={"X-Api-Key": key}).json()["found"]


def test_a_graph_calls_the_port_that_the_server_took(tmp_path):
    with Server(write_project(tmp_path, PORT="kept for Python")) as server:
        assert found(server, "js") == [str(server.port), server.url]
        assert found(server, "python") == ["kept for Python", server.url]
        found(server, "js", call=True)
        assert server.client.store.get_item(["calls"], "js")["value"] == {"made": True}


def test_the_url_has_the_prefix(tmp_path):
    with Server(write_project(tmp_path, MOUNT_PREFIX="/agents")) as server:
        assert found(server, "python", "/agents") == [None, f"{server.url}/agents"]


def test_a_url_of_the_project_is_kept(tmp_path):
    with Server(write_project(tmp_path, LANGGRAPH_API_URL="its own")) as server:
        assert found(server, "python") == [None, "its own"]


def test_no_url_is_given_that_would_need_credentials(tmp_path):
    key = "k" * 40
    with Server(write_project(tmp_path), env={"CAIRN_API_KEYS": f"alice:{key}"}) as server:
        assert found(server, "js", key=key) == [str(server.port), None]
