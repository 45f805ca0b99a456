"""Schemathesis, seeded, finds no 5xx and no answer outside the served document.

Made-up input cannot make the server contact anything: the project disables webhooks, tracing is off, and the graph
only answers.
"""

import os
import subprocess
import sys

import pytest

import contract
from auth_support import key_of
from harness import ROOT, Server, clean_environment

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
CONFIG = """
max-redirects = 0
request-timeout = 120
suppress-health-check = ["all"]
warnings = false
analysis.constants.enabled = false
generation.database = "none"
generation.with-security-parameters = false
"""


def fuzz(folder, *, phases, examples, env):
    """Returns the routes that answered with a success."""
    key = key_of("alice")
    with Server("openapi", env={"LOG_JSON": "true", "LOG_LEVEL": "debug"} | env) as server:
        (folder / "schemathesis.toml").write_text(CONFIG)
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{server.url}/openapi.json", "--url", server.url, "--header", f"x-api-key: {key}"]
        command += ["--seed", os.environ.get("SEED", "1"), "--checks", ",".join(CHECKS), "--phases", phases]
        command += ["--max-examples", str(examples), "--continue-on-failure", "--no-shrink"]
        settings = {"SCHEMATHESIS_HOOKS": "schemathesis_hooks", "PYTHONPATH": str(ROOT / "e2e"), "NO_PROXY": "*"}
        settings |= {"CAIRN_TEST_URL": server.url, "CAIRN_TEST_KEY": key}
        result = subprocess.run(command, cwd=folder, env=clean_environment() | settings, capture_output=True, text=True)
        print(result.stdout)
        assert result.returncode == 0, result.stdout + result.stderr
        assert server.http.get("/ready").is_success
        lines = server.logged("request")
    return {contract.route_of(line["method"], line["path"]) for line in lines if line["status"] < 300}


def test_briefly(tmp_path):
    succeeded = fuzz(tmp_path, phases="fuzzing", examples=6, env={})
    assert len(succeeded) > 0.75 * len(contract.operations()), contract.operations().keys() - succeeded


@pytest.mark.long
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("env", [{}, {"CAIRN_API_KEYS": f"alice:{key_of('alice')}"}], ids=["open", "guarded"])
def test_thoroughly(tmp_path, env):
    succeeded = fuzz(tmp_path, phases="examples,coverage,fuzzing", examples=os.environ.get("EXAMPLES", "100"), env=env)
    assert contract.operations().keys() - succeeded <= {"GET /threads/{thread_id}/stream/events", "GET /metrics"}
