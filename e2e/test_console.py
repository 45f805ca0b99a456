"""The browser tests of web/test."""

import subprocess

import pytest

from auth_support import SECRET, http_as
from console_support import browse, seed
from harness import BINARY, Server

PREFIX = "/team/agents"


@pytest.fixture(scope="module")
def server():
    with Server("console") as started:
        yield started


def run_tests(file, **settings):
    assert "\n# pass 0\n" not in browse(["--test", "--test-reporter=tap", file], **settings)


@pytest.mark.timeout(1000)
def test_in_a_browser(server, tmp_path):
    run_tests("console.test.js", url=server.url, ids=seed(server, tmp_path))


def test_signing_in_behind_a_prefix():
    with Server("console", env={"CAIRN_JWT_SECRET": SECRET, "MOUNT_PREFIX": PREFIX}) as server:
        tokens = {}
        for name in ("alice", "bob"):
            command = [BINARY, "token", "--config", server.config, "--subject", name]
            tokens[name] = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True).stdout
            user = http_as(server, {"Authorization": f"Bearer {tokens[name].strip()}"})
            thread = user.post(f"{PREFIX}/threads", json={"metadata": {"title": f"Only for {name}"}}).json()
            failing = {"assistant_id": "research", "input": {"topic": "paywall"}}
            user.post(f"{PREFIX}/threads/{thread['thread_id']}/runs/wait", json=failing).raise_for_status()

        [report] = user.post(f"{PREFIX}/runs/search").json()
        assert (report["thread_id"], report["traceback"]) == (thread["thread_id"], None)
        stats = user.get(f"{PREFIX}/stats").json()
        assert (sum(period["error"] for period in stats["runs"]["periods"]), stats["workers"]) == (1, None)
        assert (stats["threads"]["error"], user.get(f"{PREFIX}/stats/storage").json()["threads"]) == (1, 1)
        run_tests("sign-in.test.js", url=server.url + PREFIX, token=tokens["alice"])
