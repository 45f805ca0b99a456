from compat.player import MISSING, scenario


@scenario
def store(p):
    def put(step, labels, key, value, **options):
        p.call(step, "PUT", "/store/items", {"namespace": labels, "key": key, "value": value, **options})

    def search(step, **options):
        p.post(step, "/store/items/search", **{"namespace_prefix": ["users"]} | options)

    put("put", ["users", "ada"], "tea", {"stars": 1})
    put("put-again", ["users", "ada"], "tea", {"stars": 5, "kind": "drink"})
    p.get("get", "/store/items", namespace="users.ada", key="tea")
    search("search")
    put("put-options", ["users", "bea", "notes"], "pie", {"stars": 3}, index=False, ttl=60)
    put(None, ["users2"], "other", {"stars": 0})
    search("search-order")
    search("search-equal", filter={"kind": "drink"})
    search("search-operator", filter={"stars": {"$lt": 4}}, namespace_prefix=["users", "bea"])
    search("search-past-last", limit=1, offset=5)
    search("search-query", query="tea", namespace_prefix=["users", "ada"])
    p.post("namespaces", "/store/namespaces")
    p.post("namespaces-prefix", "/store/namespaces", prefix=["users", "*"], max_depth=2)
    p.post("namespaces-suffix", "/store/namespaces", suffix=["notes"])
    p.post("namespaces-page", "/store/namespaces", limit=1, offset=1)
    for step in ("delete", "delete-absent"):
        p.call(step, "DELETE", "/store/items", {"namespace": ["users", "ada"], "key": "tea"})
    p.get("get-absent", "/store/items", namespace="users.ada", key="tea")
    p.get("get-no-key", "/store/items", namespace="users.ada")
    put("put-dot", ["a.b"], "k", {})
    put("put-empty-label", [""], "k", {})
    put("put-no-labels", [], "k", {})
    put("put-scalar", ["a"], "k", 1)


@scenario
def crons(p):
    thread = p.thread()
    yearly = {"assistant_id": "steps", "schedule": "0 0 1 1 *", "input": {"log": ["tick"]}, "metadata": p.tag}
    cron = p.post("create", "/runs/crons", **yearly)
    options = {"timezone": "Asia/Tokyo", "end_time": "2999-01-01T00:00:00+00:00", "multitask_strategy": "reject"}
    p.post("create-on-thread", f"{thread}/runs/crons", **yearly, **options)
    path = f"/runs/crons/{p.label(cron['cron_id'], 'cron') if 'cron_id' in cron else MISSING}"
    p.get("get", path)
    p.post("search", "/runs/crons/search", metadata=p.tag)
    p.post("search-thread", "/runs/crons/search", thread_id=thread[9:], select=["schedule", "enabled"])
    p.post("search-page", "/runs/crons/search", metadata=p.tag, limit=1, sort_order="asc", select=["cron_id"])
    p.post("count", "/runs/crons/count", metadata=p.tag)
    p.patch("patch", path, schedule="0 0 2 1 *", metadata={"more": 1}, input={"log": ["tock"]})
    p.patch("disable", path, enabled=False)
    p.delete("delete", path)
    p.get("get-deleted", path)
    p.patch("patch-deleted", path, enabled=True)
    p.delete("delete-deleted", path)
    p.post("bad-schedule", "/runs/crons", **yearly | {"schedule": "often"})
    p.post("bad-timezone", "/runs/crons", **yearly, timezone="Nowhere/Land")
    p.post("no-assistant", "/runs/crons", **yearly | {"assistant_id": MISSING})
    p.post("no-thread", f"/threads/{MISSING}/runs/crons", **yearly)


@scenario
def system(p):
    p.get("ok", "/ok")
    p.get("ok-database", "/ok", check_db=1)
    p.get("info", "/info")
    p.get("metrics", "/metrics")
    p.get("unknown-route", "/nowhere")
    p.call("unknown-method", "PUT", "/threads")
