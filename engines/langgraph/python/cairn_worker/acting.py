"""Whom the project's code works for, and how it reaches the server on their behalf."""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import Any

from . import credentials
from .link import Json
from .user import User

# The server's ticket for the user of the current call. Tasks and threads that the call starts inherit it.
acting_for: contextvars.ContextVar[str | None] = contextvars.ContextVar("acting_for", default=None)
_run_id: contextvars.ContextVar[str | None] = contextvars.ContextVar("run_id", default=None)


def begin(use: Json) -> None:
    """Makes the rest of the current task work for the user of a call."""
    acting_for.set(use.get("acting_for"))
    if credentials.PRIVATE_SETTING in use["config"].get("configurable", {}):
        credentials.guard_libraries()
    _run_id.set(use.get("run_id"))
    if (user := user_of(use)) is not None:
        use["config"]["configurable"]["langgraph_auth_user"] = User(user)


def user_of(use: Json) -> Any:
    return use["config"].get("configurable", {}).get("langgraph_auth_user")


def connect_clients(loopback: Json | None) -> None:
    """Points SDK clients that are made without a URL at the server. It must come before the project's imports."""
    if loopback is None:
        return
    import langgraph_sdk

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
        original = getattr(langgraph_sdk, name)
        connected = _connected(original, loopback, hook)
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("langgraph") and getattr(module, "__dict__", {}).get(name) is original:
                setattr(module, name, connected)


def _connected(make: Callable[..., Any], loopback: Json, hook: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def make_client(*, url: str | None = None, **options: Any) -> Any:
        client = make(url=loopback["url"] if url is None else url, **options)
        http = client.http.client
        if url is None:
            # A client may be shared by runs on several event loops, and a kept connection belongs to one.
            http.headers.update({"X-Cairn-Loopback": loopback["token"], "Connection": "close"})
        http.event_hooks["request"].append(hook)
        return client

    return make_client
