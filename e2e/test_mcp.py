"""Assistants as tools, through the official MCP client."""

import contextlib
import json

import httpx2
import jsonschema
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from auth_support import bearer, http_as, key_of, sdk_as
from harness import Server

ADA = {"person": {"name": "Ada"}}


@pytest.fixture(scope="module")
def server():
    keys = ",".join(f"{name}:{key_of(name)}" for name in ("alice", "bob", "carol"))
    with Server("mcp", env={"CAIRN_API_KEYS": keys}) as server:
        yield server


@contextlib.asynccontextmanager
async def connected(server, name="alice", path="/mcp", **options):
    async with (
        httpx2.AsyncClient(headers=bearer(name), trust_env=False, verify=False, timeout=120) as http,
        Client(streamable_http_client(server.url + path, http_client=http), **options) as client,
    ):
        yield client


def call(name, arguments):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(("mode", "path"), [("auto", "/mcp"), ("legacy", "/mcp/")])
async def test_each_assistant_is_a_tool(server, mode, path):
    async with connected(server, path=path, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {"greet", "shout"}
        assert tools["greet"].description == "Greets somebody."
        arguments = ADA | {"context": {"style": {"word": "Hi"}}}
        schema = jsonschema.Draft202012Validator(tools["greet"].input_schema)
        assert schema.is_valid(arguments)
        assert not schema.is_valid({"person": {"name": 1}})
        assert not schema.is_valid(ADA | {"context": {"style": {"word": 1}}})

        result = await client.call_tool("greet", arguments)
        assert not result.is_error
        assert result.structured_content == {"greeting": "Hi, Ada", "caller": "alice"}
        assert json.loads(result.content[0].text) == result.structured_content

        assert tools["shout"].input_schema["properties"]["input"]["type"] == "string"
        assert (await client.call_tool("shout", {"input": "hey"})).content[0].text == "HEY"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"person": {"name": "nobody"}}, "LookupError: An internal error occurred"),
        ({"person": {"name": "stranger"}}, "Greet a stranger?"),
        ({"person": 1}, "validation error"),
        (ADA | {"context": 1}, "context: expected"),
    ],
)
async def test_a_run_that_gives_no_answer_is_an_error(server, arguments, cause):
    async with connected(server) as client:
        result = await client.call_tool("greet", arguments)
    assert result.is_error
    assert cause in result.content[0].text


async def test_an_assistant_is_only_its_owners_tool(server):
    bob = sdk_as(server, bearer("bob"))
    bob.assistants.create("greet", name="Bob's greeter!", context={"style": {"word": "Yo"}})
    twin = bob.assistants.create("greet", name="greet")["assistant_id"].replace("-", "")
    async with connected(server, "bob") as client:
        listed = await client.list_tools()
        assert [tool.name for tool in listed.tools][2:] == ["Bob_s_greeter", f"greet_{twin}"]
        assert listed.cache_scope == "private"
        assert (await client.call_tool("Bob_s_greeter", ADA)).structured_content["greeting"] == "Yo, Ada"
    async with connected(server) as client:
        with pytest.raises(MCPError, match="unknown tool"):
            await client.call_tool("Bob_s_greeter", ADA)


@pytest.mark.long
async def test_many_tools_come_in_pages(server):
    carol = http_as(server, bearer("carol"))
    for _ in range(100):
        carol.post("/assistants", json={"graph_id": "shout", "name": "é" + "x" * 100}).raise_for_status()
    async with connected(server, "carol") as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
    names = {tool.name for tool in first.tools + second.tools}
    assert (len(names), second.next_cursor, max(map(len, names))) == (102, None, 64)


def test_plain_http(server):
    alice = http_as(server, bearer("alice"))
    assert alice.post("/mcp", json=call("shout", {"input": "a"})).json()["result"]["content"][0]["text"] == "A"
    assert alice.get("/mcp").status_code == 405
    assert alice.post("/mcp", json=[call("shout", {"input": "a"})]).status_code == 400
    for broken in (call("shout", [1]), call(None, {}), {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}):
        answer = alice.post("/mcp", json=broken)
        assert answer.status_code == 400 or "error" in answer.json(), (broken, answer.text)
