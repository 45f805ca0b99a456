"""Tracks the user of the current call, and makes the project's SDK clients act as that user."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from langgraph_sdk.client import LangGraphClient, SyncLangGraphClient

from . import internals
from .link import Json
from .user import User

# The server's ticket for the user of the current call. Tasks and threads that the call starts inherit it.
acting_for: contextvars.ContextVar[str | None] = contextvars.ContextVar("acting_for", default=None)
_run_id: contextvars.ContextVar[str | None] = contextvars.ContextVar("run_id", default=None)


def begin(use: Json) -> None:
    """Makes the rest of the current task work for the user of a call."""
    acting_for.set(use.get("acting_for"))
    _run_id.set(use.get("run_id"))
    if (user := user_of(use)) is not None:
        use["config"]["configurable"]["langgraph_auth_user"] = User(user)


def user_of(use: Json) -> Any:
    return use["config"].get("configurable", {}).get("langgraph_auth_user")


def with_user_defaults(settings: Json) -> Json:
    """Graphs read these keys even if the server has no auth."""
    return {"langgraph_auth_user": None, "langgraph_auth_user_id": "", "langgraph_auth_permissions": [], **settings}


def connect_clients(loopback: Json | None) -> None:
    """Points SDK clients that are made without a URL at the server. It must come before the project's imports."""
    if loopback is None:
        return
    with internals.required(internals.HTTPX_CLIENT, "that a graph's SDK client acts as its user", "langgraph-sdk"):
        http: Any = object()
        for kind in (LangGraphClient, SyncLangGraphClient):
            internals.expect(internals.httpx_client(kind(http)) is http)

    def mark(request: Any) -> None:
        if request.headers.get("X-Cairn-Loopback") != loopback["token"]:
            # The URL may lead to this deployment, which must not keep a child run waiting for its parent's slot.
            if (run_id := _run_id.get()) is not None:
                request.headers["X-Cairn-Parent-Run"] = run_id
        elif (ticket := acting_for.get()) is not None:
            request.headers["X-Cairn-Acting-For"] = ticket

    async def amark(request: Any) -> None:
        mark(request)

    for name, hook in (("get_client", amark), ("get_sync_client", mark)):
        internals.wrap_client_factory(name, functools.partial(_connected, loopback=loopback, hook=hook))


def _connected(make: Callable[..., Any], loopback: Json, hook: Callable[[Any], Any]) -> Callable[..., Any]:
    def make_client(*, url: str | None = None, **options: Any) -> Any:
        client = make(url=loopback["url"] if url is None else url, **options)
        http = internals.httpx_client(client)
        if url is None:
            # A client may be shared by runs on several event loops, and a kept connection belongs to one.
            http.headers.update({"X-Cairn-Loopback": loopback["token"], "Connection": "close"})
        http.event_hooks["request"].append(hook)
        return client

    return make_client
