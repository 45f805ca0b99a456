"""TypeScript that was written to become CommonJS imports CommonJS packages as it would then."""

import json

from harness import PROJECTS, Server

PACKAGES = {
    # Node cannot see these names in the source.
    "computed/index.js": "Object.assign(exports, { one: 1, two: 2, delete: 3 });",
    "computed/deep.js": "Object.assign(exports, { four: 4 });",
    "transpiled/index.js": "exports.__esModule = true; exports.default = 'inner'; exports.five = 5;",
    "standalone/index.js": "if (!module.parent) throw new Error('ran as a program'); module.exports = () => 'library';",
    "setup/index.js": "globalThis.wasSetUp = true;",
}
GRAPH = """
import "setup";
import { early } from "./early";
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import all, { one, delete as three } from "computed";
import * as namespace from "computed";
import { four } from "computed/deep";
import inner, { five } from "transpiled";
import standalone from "standalone";

const isLoadedOnce = all === require("computed");
const found = [one, namespace.two, three, four, five, inner, standalone(), early, isLoadedOnce];
export const graph = new StateGraph(Annotation.Root({ found: Annotation() }))
  .addNode("report", () => ({ found }))
  .addEdge(START, "report");
"""


def test_names_defaults_and_the_order_of_imports(tmp_path):
    files = {f"agent/node_modules/{name}": source for name, source in PACKAGES.items()} | {
        "agent/package.json": "{}",
        "agent/early.ts": "export const early = globalThis.wasSetUp;",
        "agent/graph.ts": GRAPH,
        "langgraph.json": json.dumps({"graphs": {"agent": "./agent/graph.ts:graph"}}),
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    (tmp_path / "node_modules").symlink_to(PROJECTS / "node_modules")
    with Server(tmp_path) as server:
        found = server.client.runs.wait(None, "agent", input={})["found"]
    assert found == [1, 2, 3, 4, 5, "inner", "library", True, True]
