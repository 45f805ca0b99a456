"""Both official useStream hooks, on the page of examples/chat, in headless Chromium."""

import pytest

from harness import ROOT
from protocol_support import protocol_server, run_node_tests


@pytest.mark.timeout(900)
def test_both_hooks(tmp_path):
    with protocol_server(tmp_path) as server:
        run_node_tests(
            ROOT / "examples" / "chat", "test/chat.test.js", {"VITE_CAIRN_URL": server.url, "GATES": tmp_path}
        )
