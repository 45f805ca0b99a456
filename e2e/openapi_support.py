"""Makes one of everything for the ids in the document's paths, on a server of the project `openapi`."""

from auth_support import ok


def make_resources(http, route):
    """Returns a value for each path parameter that the route may have."""

    def post(path, body):
        return ok(http.post(path, json=body))

    ids = {"assistant_id": post("/assistants", {"graph_id": "agent"})["assistant_id"], "namespace": "inner"}
    ids |= {"file": "start.js", "path": "threads"}
    run = {"assistant_id": ids["assistant_id"], "input": {"messages": ["ask"]}, "stream_resumable": True}
    if "{cron_id}" in route:
        ids["cron_id"] = post("/runs/crons", run | {"schedule": "@yearly"})["cron_id"]
    if "{thread_id}" not in route and "{run_id}" not in route:
        return ids
    ids["thread_id"] = post("/threads", {})["thread_id"]
    thread = f"/threads/{ids['thread_id']}"
    if route.startswith("GET") and "/checkpoints" in route:
        return ids | {"checkpoint_id": post(f"{thread}/checkpoints", {"values": {}})["checkpoint_id"]}
    if "/checkpoints" in route:
        return ids | {"checkpoint_id": "first"}
    if route.endswith("/cancel"):
        return ids | {"run_id": post(f"{thread}/runs", run | {"after_seconds": 1e6})["run_id"]}
    ids["run_id"] = http.post(f"{thread}/runs/wait", json=run).headers["Content-Location"].rpartition("/")[2]
    return ids | {"checkpoint_id": ok(http.get(f"{thread}/state"))["checkpoint"]["checkpoint_id"]}
