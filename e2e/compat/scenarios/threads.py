from compat.player import MISSING, scenario


@scenario
def threads(p):
    first = p.id("first")
    path = f"/threads/{first}"
    p.post("create", "/threads", thread_id=first, metadata=p.tag | {"deep": {"a": 1, "b": 2}})
    p.post("create-bare", "/threads")
    p.post("create-taken", "/threads", thread_id=first)
    p.post("create-do-nothing", "/threads", thread_id=first, if_exists="do_nothing", metadata={"x": 1})
    timed = p.post("create-ttl", "/threads", ttl={"ttl": 60, "strategy": "delete"})
    p.get("get-ttl", f"/threads/{timed['thread_id']}", include="ttl")
    p.get("get", path)
    p.get("state-empty", f"{path}/state")
    p.post("history-empty", f"{path}/history")
    p.post("update-no-graph", f"{path}/state", values={"log": ["x"]})
    p.patch("patch", path, metadata={"deep": {"a": 3}, "more": 1})
    p.call("patch-minimal", "PATCH", path, {"metadata": {"more": 2}}, headers={"Prefer": "return=minimal"})
    p.patch("patch-state", f"/threads/{timed['thread_id']}/state", metadata={"more": 3})
    second = p.thread("second", **p.tag)
    p.run(None, second, "ask", input={"log": ["in"], "note": "n"})
    p.settle(second)
    ids = {"metadata": p.tag, "select": ["thread_id"]}
    p.post("search", "/threads/search", metadata=p.tag)
    p.post("search-page", "/threads/search", limit=1, sort_by="created_at", sort_order="asc", **ids)
    p.post("search-offset", "/threads/search", limit=1, offset=1, **ids)
    p.post("search-status", "/threads/search", status="interrupted", **ids)
    p.post("search-values", "/threads/search", values={"note": "n"}, **ids)
    p.post("search-nested", "/threads/search", metadata=p.tag | {"deep": {"a": 3}}, select=["thread_id"])
    p.post("search-ids", "/threads/search", ids=[first], select=["thread_id", "status"])
    p.post("search-extract", "/threads/search", extract={"last": "values.log[-1]"}, **ids)
    p.post("search-exclude", "/threads/search", exclude_metadata={"deep": {"a": 3}}, **ids)
    p.post("count-exclude", "/threads/count", metadata=p.tag, exclude_metadata=[{"more": 2}, {"graph_id": "ask"}])
    p.post("count-exclude-empty", "/threads/count", metadata=p.tag, exclude_metadata={})
    p.post("count", "/threads/count", metadata=p.tag)
    p.post("count-status", "/threads/count", metadata=p.tag, status="idle")
    p.get("storage", f"{second}/storage")
    p.delete("delete", path)
    p.get("get-deleted", path)


@scenario
def copy_and_prune(p):
    thread = p.thread(**p.tag)
    p.run(None, thread, "ask")
    p.settle(thread)
    copied = p.label(p.call("copy", "POST", f"{thread}/copy")["thread_id"], "copy")
    copy = f"/threads/{copied}"
    p.get("copy-state", f"{copy}/state")
    p.post("copy-history", f"{copy}/history", limit=10)
    p.get("copy-runs", f"{copy}/runs")
    p.run("copy-resume", copy, "ask", command={"resume": "yes"})
    p.settle(copy)
    p.post("prune-keep-latest", "/threads/prune", thread_ids=[copied], strategy="keep_latest")
    p.post("prune", "/threads/prune", thread_ids=[copied, MISSING])
    p.get("get-pruned", copy)


@scenario
def state(p):
    thread = p.thread()
    p.run(None, thread, "steps")
    p.settle(thread)
    history = p.post(None, f"{thread}/history", limit=10)
    for entry in history:
        p.label(entry["checkpoint"]["checkpoint_id"], f"step {entry['metadata']['step']}")
    middle = history[2]["checkpoint"]
    middle_id = middle["checkpoint_id"]
    p.get("get", f"{thread}/state")
    p.get("at-id", f"{thread}/state/{middle_id}")
    p.get("at-unknown-id", f"{thread}/state/{MISSING}")
    p.post("at-checkpoint", f"{thread}/state/checkpoint", checkpoint=middle)
    p.get("history", f"{thread}/history")
    p.get("history-get-before", f"{thread}/history", limit=1, before=middle_id)
    p.post("history-default-limit", f"{thread}/history")
    p.post("history-before-id", f"{thread}/history", limit=1, before=middle_id)
    p.post("history-before-checkpoint", f"{thread}/history", limit=1, before=middle)
    p.post("history-before-config", f"{thread}/history", limit=1, before={"configurable": {"checkpoint_id": middle_id}})
    p.post("history-metadata", f"{thread}/history", limit=10, metadata={"source": "input"})
    p.post("update", f"{thread}/state", values={"log": ["edit"]})
    p.get("after-update", f"{thread}/state")
    p.post("update-as-node", f"{thread}/state", values={"log": ["as a"]}, as_node="a")
    p.get("thread-after-update", thread)
    p.run("continue", thread, "steps", input=None)
    p.settle(thread)
    p.post("update-fork", f"{thread}/state", values={"log": ["fork"]}, checkpoint_id=middle_id)
    p.get("after-fork", f"{thread}/state")
    p.run("replay", thread, "steps", input=None, checkpoint=middle)
    p.run("replay-by-id", thread, "steps", input=None, checkpoint_id=middle_id)
    p.settle(thread)
    p.post("update-unknown-node", f"{thread}/state", values={"log": []}, as_node="nowhere")


@scenario
def supersteps(p):
    steps = [{"updates": [{"values": {"log": [node]}, "as_node": node}]} for node in ("a", "b")]
    thread = f"/threads/{p.id('thread')}"
    p.post("create", "/threads", thread_id=thread[9:], metadata={"graph_id": "steps"}, supersteps=steps)
    p.get("state", f"{thread}/state")
    p.run("continue", thread, "steps", input=None)
    p.post("no-graph", "/threads", supersteps=steps)


@scenario
def thread_errors(p):
    path = f"/threads/{MISSING}"
    for part in ("", "/state", "/history", "/runs", f"/state/{MISSING}"):
        p.get(f"get{part.replace(MISSING, 'id').replace('/', '-')}", path + part)
    p.get("get-bad-id", "/threads/x")
    p.patch("patch", path, metadata={})
    p.delete("delete", path)
    p.call("copy", "POST", f"{path}/copy")
    p.post("update", f"{path}/state", values={})
    p.post("history", f"{path}/history")
    p.post("create-bad-id", "/threads", thread_id="x")
    p.post("create-bad-metadata", "/threads", metadata=[1])
    p.call("create-bad-json", "POST", "/threads", content="{", headers={"Content-Type": "application/json"})
    p.post("search-bad-status", "/threads/search", status="x")
    p.post("search-bad-select", "/threads/search", select=["x"])
    p.post("search-bad-offset", "/threads/search", offset=-1)
