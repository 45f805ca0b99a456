"""Keeps the libraries from sending the user and the forwarded headers of a config to other servers."""

from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.pregel.remote import RemoteGraph
from langsmith.utils import tracing_is_enabled

from . import internals
from .link import Json

# The server sets this in `configurable` when it adds a user or headers. It has the headers' names, separated by commas.
# It is a string so that it reaches every place that the headers themselves reach.
PRIVATE_SETTING = "cairn_private"
AUTH_PREFIX = "langgraph_auth_"


def _without_headers(settings: Json) -> Json:
    if PRIVATE_SETTING not in settings:
        return settings
    private = {PRIVATE_SETTING, *str(settings[PRIVATE_SETTING]).split(",")}
    return {key: value for key, value in settings.items() if key not in private}


def _without_credentials(settings: Json) -> Json:
    if PRIVATE_SETTING not in settings:
        return settings
    return {key: value for key, value in _without_headers(settings).items() if not str(key).startswith(AUTH_PREFIX)}


class _RecordingClient:
    """Stands in for the SDK's client, and keeps the config that a RemoteGraph would send."""

    def __init__(self) -> None:
        self.runs = self
        self.settings: Json = {}

    def stream(self, *_: Any, config: Json, **__: Any) -> list[Any]:
        self.settings = config["configurable"]
        return []


def guard_remote_graphs() -> None:
    """RemoteGraph sends every plain value in `configurable`, and the remote server stores them with its run."""
    with internals.required(internals.SANITIZE_CONFIG, "that a RemoteGraph does not pass on users' credentials"):
        internals.filter_remote_configs(_without_credentials)
        client: Any = _RecordingClient()
        config: RunnableConfig = {"configurable": {PRIVATE_SETTING: "header", "header": "secret", "public": "shown"}}
        list(RemoteGraph("check", client=client, sync_client=client).stream({}, config))
        internals.expect("public" in client.settings and "header" not in client.settings)


def guard_traces() -> None:
    """The libraries copy every plain value in `configurable` to the metadata of LangSmith's traces."""
    # Older releases copy them to the config's own metadata instead, where they cannot be filtered.
    is_older = "setting" in ensure_config({"configurable": {"setting": "value"}})["metadata"]
    is_tracing = tracing_is_enabled()
    internals.forget_cached_environment()
    if is_older and not is_tracing:
        return
    name, package = internals.TRACE_METADATA, "langchain-core"
    if is_tracing and not is_older:
        check = internals.required(name, "that forwarded headers stay out of LangSmith's traces", package)
    else:
        check = internals.optional(name, "forwarded headers would appear in LangSmith's traces", package)
    with check:
        internals.filter_trace_metadata(_without_headers)
