"""Servers for the project `users`, whose store handler has the shape that a user's token names."""

import json
import uuid

from auth_support import http_as, ok
from harness import PROJECTS, Server


def users_server(language, folder, *, env=None, env_file=None, own_store=False, **config):
    def reference(module, name):
        return f"{PROJECTS}/users/{module}.{'py' if language == 'python' else 'ts'}:{name}"

    graphs = {name: reference("graphs", name) for name in ("agent", "made")}
    config = {"graphs": graphs, "auth": {"path": reference("security", "auth")}, "env": env_file} | config
    if own_store:
        config["store"] = {"path": reference("own_store", "store")}
    (folder / "langgraph.json").write_text(json.dumps(config))
    return Server(folder / "langgraph.json", env={"STORE_JOURNAL": folder / "journal"} | (env or {}))


class User:
    def __init__(self, server, shape="prefix", name=None, **headers):
        self.name = name or uuid.uuid4().hex
        self.http = http_as(server, {"Authorization": f"Bearer {self.name}/{shape}"} | headers)

    def post(self, path, **body):
        return ok(self.http.post(path, json=body))

    def run(self, do, args=None, path="/runs/wait"):
        """The graph's result, or its error."""
        output = self.post(path, assistant_id="agent", input={"do": do, "args": args})
        return output.get("__error__", output.get("result"))

    def batch(self, *ops):
        return self.run("batch", ops)

    def stored(self, *prefix):
        """The namespace and text of each item that this user finds over HTTP."""
        found = self.post("/store/items/search", namespace_prefix=prefix, limit=1000)["items"]
        return sorted([item["namespace"], item["value"].get("text")] for item in found)
