"""Keeps the libraries from sending the user and the forwarded headers of a config to other servers."""

import functools
from typing import Any

from .link import Json

# The server sets this in `configurable` when it adds a user or headers. It has the headers' names, separated by commas.
# It is a string so that it reaches every place that the headers themselves reach.
PRIVATE_SETTING = "cairn_private"
AUTH_PREFIX = "langgraph_auth_"


def _without_headers(settings: Json) -> Json:
    private = {PRIVATE_SETTING, *str(settings.get(PRIVATE_SETTING, "")).split(",")}
    return {key: value for key, value in settings.items() if key not in private}


@functools.cache
def guard_libraries() -> None:
    _guard_remote_graphs()
    _guard_traces()


def _guard_remote_graphs() -> None:
    """RemoteGraph sends every plain value in `configurable`, and the remote server stores them with its run."""
    from langgraph.pregel.remote import RemoteGraph

    sanitize = getattr(RemoteGraph, "_sanitize_config", None)
    if sanitize is None:
        raise RuntimeError("this langgraph has no RemoteGraph._sanitize_config, so it could pass on users' credentials")

    def sanitize_config(self: RemoteGraph, config: Json) -> Any:
        if PRIVATE_SETTING in (settings := config.get("configurable") or {}):
            public = {key: value for key, value in _without_headers(settings).items() if not _is_the_users(key)}
            config = {**config, "configurable": public}
        return sanitize(self, config)

    RemoteGraph._sanitize_config = sanitize_config  # type: ignore[assignment]


def _is_the_users(key: object) -> bool:
    return isinstance(key, str) and key.startswith(AUTH_PREFIX)


def _guard_traces() -> None:
    """The libraries copy every plain value in `configurable` to the metadata of LangSmith's traces, by this method."""
    from langchain_core.tracers.langchain import LangChainTracer

    copy = getattr(LangChainTracer, "copy_with_metadata_defaults", None)
    if copy is None:
        return

    def copy_with_metadata_defaults(self: LangChainTracer, *, metadata: Any = None, **options: Any) -> Any:
        return copy(self, metadata=metadata and _without_headers(metadata), **options)

    LangChainTracer.copy_with_metadata_defaults = copy_with_metadata_defaults  # type: ignore[method-assign]
