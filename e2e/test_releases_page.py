"""Follows docs/releases.md in a folder that looks like a clone."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import httpx
import psycopg
import pytest

from harness import BINARY, PYTHON, ROOT, clean_environment, eventually, free_port, shared_database


class Reader:
    """Types the page's commands in their order, with free ports."""

    def __init__(self, folder, stack):
        page = (ROOT / "docs" / "releases.md").read_text().partition("## On Kubernetes")[0]
        self.blocks = [textwrap.dedent(block) for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)]
        self.folder, self.stack, self.ports = folder, stack, {"8123": free_port(), "8124": free_port()}
        self.env = clean_environment() | {"VIRTUAL_ENV": str(Path(PYTHON).parents[1]), "CAIRN_WORKERS": "1"}
        self.env["no_proxy"] = "*"

    def _command(self, text):
        return ["sh", "-c", re.sub(r"812[34]", lambda port: str(self.ports[port[0]]), text)]

    def run(self, then="", status=0):
        command = self._command(self.blocks.pop(0) + then)
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def serve(self, text=None):
        text = text or self.blocks.pop(0)
        server = subprocess.Popen(self._command(f"exec env {text}"), cwd=self.folder, env=self.env, stderr=sys.stderr)
        self.stack.callback(stop, server)

        def ready():
            assert server.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{self.ports[text.split()[-1]]}/ready", trust_env=False).is_success

        eventually(ready, "the server to start")
        return server


def stop(server):
    server.terminate()
    assert server.wait(60) == 0


def drop(schema):
    with psycopg.connect(shared_database(), autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.mark.long
def test_the_page_can_be_followed(tmp_path):
    shutil.copytree(ROOT / "examples/quickstart", tmp_path / "examples/quickstart", ignore=shutil.ignore_patterns(".*"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/cairn").symlink_to(BINARY)
    with contextlib.ExitStack() as stack:
        reader, schema = Reader(tmp_path, stack), f"e2e_{uuid.uuid4().hex}"
        stack.callback(drop, schema)
        old = reader.serve("bin/cairn serve --config examples/quickstart --port 8123")
        reader.env["THREAD"], reader.env["INTERRUPT"] = reader.run("echo $THREAD $INTERRUPT").split()
        reader.run()
        report = reader.run(status=2)
        assert 'the node "HumanInTheLoopMiddleware.after_model" is gone' in report and reader.env["THREAD"] in report
        assert '"HumanInTheLoopMiddleware.after_model": "RefundApproval.after_model"' in report
        reader.run()
        stop(old)
        new = reader.serve()
        assert "Refunded $39 for order 1001" in json.loads(reader.run())["messages"][-1]["content"]
        stop(new)

        reader.env |= {"DATABASE_URI": shared_database(), "CAIRN_SCHEMA": schema}
        reader.serve()
        reader.serve()
        assert "A ramp sends 10% of the threads to v2" in reader.run()
        assert re.search(r"^v1 .* yes$", reader.run(), re.MULTILINE)
        assert json.loads(reader.run())["runs"] == []
    assert reader.blocks == []
