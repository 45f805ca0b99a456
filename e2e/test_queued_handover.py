"""A run that waited in the queue does not execute on a thread that has changed hands meanwhile."""

import pytest

from auth_support import ok
from guarded_support import User, guarded_project, run_of  # noqa: F401


@pytest.mark.parametrize("owner", ["bob", "alice"])
def test_a_queued_run_starts_only_if_its_creator_may_still_read_the_thread(server, owner):
    bob, root = User(server, "bob"), User(server, "root")
    thread = bob.thread("earlier")
    run = ok(bob(f"POST {thread}/runs", run_of({"after_seconds": 3600}, notes=["queued"])))["run_id"]
    root.hand_over(thread, owner)
    server.sql("UPDATE runs SET due_at = now() WHERE run_id = %s", run)
    result, after = ok(root(f"GET {thread}/runs/{run}/join")), ok(root(f"GET {thread}"))
    if owner == "bob":
        assert after["values"]["notes"] == ["earlier", "queued"]
    else:
        assert result["__error__"]["error"] == "RunGone"
        assert after["values"]["notes"] == ["earlier"]
    assert after["status"] == "idle"
