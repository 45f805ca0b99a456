"""CopilotKit's AG-UI adapter and the AI SDK's transport, against Python and JavaScript graphs."""

import pytest

from harness import ROOT
from protocol_support import protocol_server, run_node_tests


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with protocol_server(tmp_path_factory.mktemp("gates")) as started:
        yield started


@pytest.mark.parametrize("client", ["ag_ui", "ai_sdk"])
def test_client(server, client):
    env = {"CAIRN_TEST_URL": server.url, "GATES": server.gates}
    run_node_tests(ROOT / "e2e" / "js", f"frontends/{client}.test.js", env)
