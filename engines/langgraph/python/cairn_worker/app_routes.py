"""Reads the routes of a Starlette or FastAPI app."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from .link import Json


def describe(app: Any) -> Iterator[Json]:
    routing = sys.modules["starlette.routing"]
    for entry in _flattened(app.routes):
        # For all but its own HTTP routes, an included router holds a copy that has the prefix.
        route = getattr(entry, "starlette_route", None) or entry
        if getattr(route, "path_regex", None) is None:
            continue  # such as a Host, which has no path
        pattern, methods = route.path_regex.pattern, [*(getattr(route, "methods", None) or ())]
        original = getattr(entry, "original_route", entry)
        if isinstance(original, routing.Mount):
            pattern = pattern.replace("/(?P<path>", "(?:$|/)(?:")  # with its own root
        elif isinstance(original, routing.WebSocketRoute):
            methods = ["WEBSOCKET"]
        yield {"path": route.path, "pattern": pattern.replace(r"\Z", "$"), "methods": methods}


def document(app: Any) -> Any:
    """Returns the app's OpenAPI document, or None if it has been told to publish none."""
    if hasattr(app, "openapi"):
        return app.openapi() if getattr(app, "openapi_url", True) else None
    # Starlette reads YAML from its endpoints' docstrings.
    return importlib.import_module("starlette.schemas").SchemaGenerator({}).get_schema(app.routes)


def _flattened(routes: list[Any]) -> Iterator[Any]:
    """Since 0.137, FastAPI keeps an included router whole. The function that opens one came a little later."""
    if flatten := getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None):
        yield from flatten(routes)
        return
    for route in routes:
        yield from route.effective_route_contexts() if hasattr(route, "effective_route_contexts") else [route]
