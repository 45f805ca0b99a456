"""A user chooses a webhook's URL, and must not be able to have the project's secret headers sent there."""

import pytest

from harness import Server
from small_project import write_project

HANDLERS = """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate() -> str:
    return "ada"
"""


@pytest.mark.parametrize("auth", ["built in", "custom"])
def test_a_server_with_users_needs_to_know_where_a_secret_header_may_go(tmp_path, auth):
    config = {"webhooks": {"headers": {"X-Token": "${{ env.LG_WEBHOOK_TOKEN }}"}}}
    env = {"LG_WEBHOOK_TOKEN": "hush"}
    if auth == "custom":
        (tmp_path / "handlers.py").write_text(HANDLERS)
        config["auth"] = {"path": "./handlers.py:auth"}
    else:
        env["CAIRN_JWT_SECRET"] = "s" * 32
    refusal = r"webhooks\.headers\.X-Token holds a secret.*webhooks\.url\.allowed_domains"
    with pytest.raises(AssertionError, match=refusal), Server(write_project(tmp_path, **config), env=env):
        pass
