"""threads.stream in both official SDKs, over SSE and WebSocket, on graphs of both languages."""

import asyncio
import contextlib

import pytest
from langgraph_sdk import get_client

from harness import ROOT
from protocol_support import LANGUAGES, Gate, protocol_server, run_node_tests, saying, texts
from proxy import Proxy

pytestmark = pytest.mark.filterwarnings(r"ignore:`client.threads.stream\(\)` is deprecated")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with protocol_server(tmp_path_factory.mktemp("gates")) as started:
        yield started


@pytest.fixture(params=["sse", "websocket"])
def transport(request):
    return request.param


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture
def start(server, transport, language):
    @contextlib.asynccontextmanager
    async def start(graph, text="hi", url=server.url):
        client = get_client(url=url, api_key=None)
        async with client, client.threads.stream(assistant_id=f"{language}_{graph}", transport=transport) as thread:
            await thread.run.start(input=saying(text))
            yield thread

    return start


async def said(messages):
    streams = [message async for message in messages]
    return [await message.text for message in streams]


async def test_tool_calls(start):
    async with start("agent", "call shout quiet") as thread:
        calls = [call async for call in thread.tool_calls]
        assert [(call.name, call.input) for call in calls] == [("shout", {"text": "quiet"})]
        assert (await calls[0].output)["content"] == "QUIET"
        assert texts(await thread.output)[-1] == "Result: QUIET"


async def test_subgraphs(start):
    async with start("nested") as thread:
        (inner,) = [subgraph async for subgraph in thread.subgraphs]
        assert (inner.graph_name, inner.status, await said(inner.messages)) == ("inner", "completed", ["Echo: hi"])
        assert await said(thread.messages) == ["Echo: bye"]


async def test_messages_of_parallel_nodes_stay_apart(start):
    async with start("chorus") as thread:
        messages = [message async for message in thread.messages]
        by_node = {message.node: await message.text for message in messages}
        assert by_node == {"left": "Echo: a b c d e", "right": "Echo: 1 2 3 4 5"}


async def test_interrupts(start):
    async with start("nested_ask") as thread:
        while not thread.interrupted:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert [interrupt["value"] for interrupt in thread.interrupts] == ["sure"]
        await thread.run.respond("yes")
        assert texts(await thread.output) == ["hi", "sure=yes", "Echo: bye"]


async def test_a_failure_is_raised(start):
    async with start("agent", "boom") as thread:
        with pytest.raises(RuntimeError, match="the model broke"):
            await thread.output


async def test_a_reconnect_neither_loses_nor_repeats(server, start):
    gate = Gate(server)
    text = f"one {gate.word} two three"
    with Proxy(server) as proxy:
        async with start("agent", text, proxy.url) as thread:
            tokens = []
            async for event in thread.subscribe(["messages"]):
                tokens.append(event["params"]["data"].get("delta", {}).get("text", ""))
                if tokens[-1] == "one ":
                    proxy.cut()
                    gate.open()
            assert "".join(tokens) == f"Echo: {text}"
            assert texts(await thread.output) == [text, f"Echo: {text}"]


async def test_a_python_graph_s_extensions_updates_and_messages(server):
    async with server.async_client() as client, client.threads.stream(assistant_id="py_announcing") as thread:
        await thread.run.start(input=saying("hi"))
        seen = {"progress": [], "updates": [], "messages": []}
        async for channel, item in thread.interleave_projections([*seen]):
            seen[channel].append(item)
    assert seen["progress"] == [{"name": "progress", "percent": 50}, {"name": "progress", "payload": 50}]
    assert [list(update) for update in seen["updates"]] == [["announce"], ["report"]]
    # The second node makes its message by hand.
    assert [await message.text for message in seen["messages"]] == ["whole"]


def test_the_sync_client(server, transport):
    with server.client.threads.stream(assistant_id="py_agent", transport=transport) as thread:
        thread.run.start(input=saying("hi"))
        assert [str(message.text) for message in thread.messages] == ["Echo: hi"]
        assert texts(thread.output) == ["hi", "Echo: hi"]


def test_the_javascript_sdk(server):
    run_node_tests(
        ROOT / "e2e" / "js", "protocol/threads_stream.test.js", {"CAIRN_TEST_URL": server.url, "GATES": server.gates}
    )
