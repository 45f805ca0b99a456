from compat.player import MISSING, default_assistant, scenario


@scenario
def assistants(p):
    first, second = p.id("first"), p.id("second")
    path = f"/assistants/{first}"
    full = {"name": "Ada", "description": "Helps", "metadata": p.tag, "config": {"tags": ["t"], "recursion_limit": 9}}
    p.post("create", "/assistants", graph_id="settings", assistant_id=first, context={"model": "big"}, **full)
    p.post("create-bare", "/assistants", graph_id="ask", assistant_id=second, metadata=p.tag)
    p.post("create-configurable", "/assistants", graph_id="settings", config={"configurable": {"model": "big"}})
    p.post("create-both", "/assistants", graph_id="settings", config={"configurable": {"a": 1}}, context={"b": 2})
    p.post("create-taken", "/assistants", graph_id="steps", assistant_id=first)
    p.post("create-do-nothing", "/assistants", graph_id="steps", assistant_id=second, if_exists="do_nothing")
    p.get("get", path)
    p.post("search", "/assistants/search", metadata=p.tag)
    p.post("search-page", "/assistants/search", metadata=p.tag, limit=1, sort_by="name", sort_order="asc")
    p.post("search-offset", "/assistants/search", metadata=p.tag, limit=1, offset=1, select=["name", "version"])
    p.post("search-name", "/assistants/search", metadata=p.tag, name="AD", select=["name"])
    default = p.post("search-default", "/assistants/search", graph_id="ask_both")
    p.get("get-default", f"/assistants/{default[0]['assistant_id']}")
    p.get("get-by-graph", "/assistants/ask_both")
    p.post("count", "/assistants/count", metadata=p.tag)
    p.post("count-graph", "/assistants/count", metadata=p.tag, graph_id="ask")
    p.patch("patch-metadata", path, metadata={"more": 1})
    p.patch("patch-context", path, context={"model": "huge"}, name="Bea", description="Helps more")
    p.patch("patch-graph", f"/assistants/{second}", graph_id="steps", config={"tags": ["u"]})
    p.post("versions", f"{path}/versions")
    p.post("versions-page", f"{path}/versions", limit=1, offset=2)
    p.post("versions-past-last", f"{path}/versions", offset=9)
    p.post("latest", f"{path}/latest", version=1)
    p.patch("patch-after-latest", path, name="Cy")
    p.post("latest-unknown", f"{path}/latest", version=99)
    thread = p.thread()
    p.run(None, thread, second)
    p.delete("delete", path)
    p.get("get-deleted", path)
    p.delete("delete-with-threads", f"/assistants/{second}", delete_threads=True)
    p.get("get-its-thread", thread)


@scenario
def assistant_errors(p):
    path = f"/assistants/{MISSING}"
    p.post("create-unknown-graph", "/assistants", graph_id="nowhere")
    p.post("create-no-graph", "/assistants")
    p.post("create-bad-id", "/assistants", graph_id="steps", assistant_id="x")
    p.post("search-unknown-graph", "/assistants/search", graph_id="nowhere")
    p.post("count-unknown-graph", "/assistants/count", graph_id="nowhere")
    p.post("search-bad-sort", "/assistants/search", sort_by="x")
    p.post("search-bad-limit", "/assistants/search", limit=0)
    p.get("get", path)
    p.get("get-bad-id", "/assistants/x")
    p.patch("patch", path, name="x")
    p.delete("delete", path)
    p.post("versions", f"{path}/versions")
    p.post("latest", f"{path}/latest", version=1)
    for part in ("graph", "schemas", "subgraphs"):
        p.get(part, f"{path}/{part}")


@scenario
def drawings(p):
    def default(graph):
        return f"/assistants/{default_assistant(graph)}"

    nested = default("nested")
    p.get("graph", "/assistants/steps/graph")
    p.get("graph-conditional", "/assistants/agent/graph")
    p.get("graph-xray", f"{nested}/graph", xray=True)
    p.get("graph-depth", f"{nested}/graph", xray=1)
    p.get("schemas", f"{default('steps')}/schemas")
    p.get("schemas-context", f"{default('settings')}/schemas")
    p.get("subgraphs", f"{nested}/subgraphs")
    p.get("subgraphs-recurse", f"{nested}/subgraphs", recurse=True)
    p.get("subgraphs-one", f"{nested}/subgraphs/middle")
    p.get("subgraphs-unknown", f"{nested}/subgraphs/nowhere")
    p.get("subgraphs-none", f"{default('steps')}/subgraphs")
