"""The console's files as they are served, and the browser tests of web/test."""

import re
import subprocess
from urllib.parse import urljoin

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


@pytest.mark.parametrize("path", ["/console", "/console/", "/console/threads/1", "/console/a%2Fb/c/"])
def test_any_view_finds_the_files(server, path):
    page = server.http.get(path)
    assert page.headers["Cache-Control"] == "no-cache"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    base = urljoin(path, re.search(r'<base href="(.*?)"', page.text)[1])
    assert base == "/console/"
    script = server.http.get(urljoin(base, re.search(r'<script .*?src="(.*?)"', page.text)[1]))
    assert script.headers["Content-Type"].startswith("text/javascript")
    assert script.headers["Content-Encoding"] in ("gzip", "zstd")
    assert "immutable" in script.headers["Cache-Control"]


def test_a_missing_file_is_not_answered_with_the_page(server):
    assert server.http.get("/console/assets/index-gone.js").status_code == 404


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
