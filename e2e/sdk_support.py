"""Lets one test drive both of the Python SDK's clients, and holds what such tests share.

A test module takes the fixtures by name: `server, client, thread = sdk_support.FIXTURES`.
"""

import asyncio
import inspect

import pytest

from harness import Server


class _Blocking:
    """The async client, with each call run to its end."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not callable(member):
            return _Blocking(member, self._runner)
        return lambda *args, **options: self._runner.run(_finish(member(*args, **options)))


async def _finish(call):
    return await call if inspect.isawaitable(call) else [part async for part in call]


def new_thread(client, **options):
    return client.threads.create(**options)["thread_id"]


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    return [message["content"] for message in values["messages"]]


def history(client, thread, **options):
    return client.threads.get_history(thread, limit=1000, **options)


def checkpoint_id(state):
    return state["checkpoint"]["checkpoint_id"]


def stored_records(server):
    return server.sql("SELECT count(*) FROM checkpoint_records")[0][0]


@pytest.fixture(scope="module")
def server(language):
    with Server("flows", language=language) as server:
        yield server


@pytest.fixture(scope="module", params=["sync", "async"])
def client(server, request):
    if request.param == "sync":
        yield server.client
        return
    with asyncio.Runner() as runner:
        client = server.async_client()
        yield _Blocking(client, runner)
        runner.run(client.aclose())


@pytest.fixture
def thread(client):
    return new_thread(client)


FIXTURES = server, client, thread
