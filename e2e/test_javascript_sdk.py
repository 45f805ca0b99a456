"""Runs the tests in js/, which drive the server through the official JavaScript SDK."""

import json
import subprocess

import pytest

import contract
from harness import ROOT, Server, clean_environment

pytestmark = pytest.mark.sdk

FOLDER = ROOT / "e2e" / "js"


@pytest.fixture(scope="module")
def server():
    with Server("javascript_sdk") as started:
        yield started


@pytest.mark.parametrize("file", sorted(path.name for path in FOLDER.glob("*.test.js")))
def test_javascript_sdk(server, file, tmp_path):
    env = clean_environment() | {"CAIRN_TEST_URL": server.url, "TMPDIR": str(tmp_path)}
    command = ["node", "--test", "--test-reporter=tap", file]
    result = subprocess.run(command, cwd=FOLDER, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "\n# pass 0\n" not in result.stdout
    answers = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_bytes().splitlines()]
    assert [problem for answer in answers for problem in contract.problems(*answer)] == []
