"""The Node worker's checkpointer passes @langchain/langgraph-checkpoint-validation, on the server's real storage."""

import json
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, clean_environment, eventually

WORKER = ROOT / "engines" / "langgraph" / "js"
VITEST = ["node_modules/.bin/vitest", "run"]


def test_the_caches_give_what_the_librarys_serializer_would():
    command = [*VITEST, "chats", "--testTimeout=120000"]
    result = subprocess.run(command, cwd=WORKER, env=clean_environment(), capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_checkpointer_passes_the_librarys_validation(serve):
    server = serve("validation")
    # Not tmp_path, which may be too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder:
        relay, report = Path(folder) / "relay", Path(folder) / "report.json"
        # With exit durability the relay's own thread has no checkpoints for the suite to find.
        server.client.runs.create(None, "relay", input={"socket": str(relay)}, durability="exit")
        eventually(relay.exists)
        env = clean_environment() | {"CAIRN_TEST_URL": server.url, "CAIRN_TEST_RELAY": str(relay)}
        patience = ["--testTimeout=120000", "--hookTimeout=120000"]
        command = [*VITEST, "validation", "--globals", *patience, "--reporter=json", "--outputFile", report]
        result = subprocess.run(command, cwd=WORKER, env=env, capture_output=True, text=True, timeout=280)
        assert report.exists(), result.stdout + result.stderr
        (suite,) = json.loads(report.read_text())["testResults"]
    cases = suite["assertionResults"]
    failures = [f"{case['fullName']}: {case['failureMessages']}" for case in cases if case["status"] != "passed"]
    assert not failures, "\n".join(failures)
    assert (result.returncode, len(cases) > 700) == (0, True), suite["message"]
    print(f"{len(cases)} cases passed")
