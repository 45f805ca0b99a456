"""Holds the answers that tests get against the OpenAPI document, whichever client asked.

It is stricter than the document: an object may have no field that is not described.
"""

import functools
import json
import re
from pathlib import Path

import httpx
import jsonschema_rs

DOCUMENT = json.loads((Path(__file__).parent.parent / "openapi" / "openapi.json").read_text())
# Larger bodies are those of tests about size, and have the same shapes as small ones.
LARGEST = 256 << 10

# The mount prefix of each running server, by port.
servers = {}
# What the current test has been answered against the document. conftest.py fails the test for it.
violations = []

# A literal segment sorts before a parameter, and wins as it does in the router.
_ROUTES = [(re.compile(re.sub(r"\{\w+\}", "[^/]+", path)), path) for path in sorted(DOCUMENT["paths"])]


def operations(document=DOCUMENT):
    return {f"{verb.upper()} {path}": op for path, item in document["paths"].items() for verb, op in item.items()}


_OPERATIONS = operations()


def _closed(schema):
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closing = {"additionalProperties": False} if "properties" in schema else {}
    return closing | {key: _closed(value) for key, value in schema.items()}


@functools.cache
def _validator(schema):
    root = json.loads(schema) | {"components": {"schemas": _closed(DOCUMENT["components"]["schemas"])}}
    return jsonschema_rs.Draft202012Validator(root, validate_formats=True)


def route_of(method, path):
    routes = (f"{method} {template}" for pattern, template in _ROUTES if pattern.fullmatch(path))
    return next((route for route in routes if route in _OPERATIONS), None)


def problems(method, path, status, content_type, body):
    """Lists what is wrong with an answer. The body is None if it was not read."""
    route = route_of(method, path)
    if route is None:
        return []
    where, responses = f"{route} answered {status}", _OPERATIONS[route]["responses"]
    # A project's auth handlers may refuse with a redirect.
    response = responses.get(str(status)) or (responses["default"] if status >= 300 else None)
    if response is None:
        return [f"{where}, which is not documented"]
    if "content" not in response:
        return [f"{where} with a body"] if body else []
    media_type = content_type.partition(";")[0]
    media = response["content"].get(media_type) or response["content"].get("*/*")
    if media is None:
        return [f"{where} as {media_type!r}, which is not documented"]
    if media_type != "application/json" or body is None or len(body) > LARGEST:
        return []
    try:
        value = json.loads(body)
        errors = list(_validator(json.dumps(media["schema"])).iter_errors(value))
    except ValueError as error:
        return [f"{where}: {error}"]
    return [f"{where}: at {error.instance_path}: {error.message[-300:]}" for error in errors]


def _check(response, body):
    request = response.request
    prefix = servers.get(request.url.port)
    # Without the header it is from net/http itself, or from what has taken over the port.
    if prefix is not None and "X-Request-Id" in response.headers:
        path = request.url.raw_path.partition(b"?")[0].decode().removeprefix(prefix)
        content_type = response.headers.get("Content-Type", "")
        violations.extend(problems(request.method, path, response.status_code, content_type, body))


def watch_httpx():
    """Both Python SDKs are built on httpx, and read a whole body through read or aread."""
    send, send_async = httpx.Client.send, httpx.AsyncClient.send
    read, read_async = httpx.Response.read, httpx.Response.aread

    def head_checked(response):
        if not response.is_closed:
            _check(response, None)
        return response

    def body_checked(response, was_open, body):
        if was_open and response._request is not None:
            _check(response, body)
        return body

    async def watched_send_async(*args, **options):
        return head_checked(await send_async(*args, **options))

    async def watched_read_async(self):
        return body_checked(self, not self.is_closed, await read_async(self))

    httpx.Client.send = lambda *args, **options: head_checked(send(*args, **options))
    httpx.Response.read = lambda self: body_checked(self, not self.is_closed, read(self))
    httpx.AsyncClient.send, httpx.Response.aread = watched_send_async, watched_read_async
