"""An archive has no more of an exception's text than its reader gets from any other route."""

import pytest

from auth_support import ok
from guarded_support import User, guarded_project, run_of  # noqa: F401


@pytest.mark.parametrize("padding", [0, 3000], ids=["a small state", "a large state"])
@pytest.mark.parametrize("who", ["ada", "root"])
def test_only_an_admins_export_has_a_private_text(server, who, padding):
    ada, root = User(server, "ada"), User(server, "root")
    thread = ada.thread("x" * padding)
    for _ in range(2):
        assert "__error__" in ok(ada(f"POST {thread}/runs/wait", run_of(do="raise", args="own")))
    seen_before = ok(ada(f"GET {thread}/history?limit=100"))
    archive = User(server, who)(f"GET {thread}/export").raise_for_status().content
    assert (b"db.internal" in archive) == (who == "root")
    ada(f"DELETE {thread}").raise_for_status()
    server.http.post("/threads/import", content=archive, headers=ada.headers).raise_for_status()

    for route in ("", "/state", "/history?limit=100", "/runs"):
        assert ("db.internal" in root(f"GET {thread}{route}").raise_for_status().text) == (who == "root"), route
    assert ok(ada(f"GET {thread}/history?limit=100")) == seen_before
    assert ok(ada(f"POST {thread}/verify", {"load": True}))["ok"]
    assert ok(ada(f"POST {thread}/runs/wait", run_of(do="", notes=["on"])))["notes"][-1] == "on"
