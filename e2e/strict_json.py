"""Reads replies as the strictest client would."""

import json
import re


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def parse(content):
    value = json.loads(content.decode(), parse_constant=_refuse)
    json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    return value


def call(server, method, path, body=None, **options):
    """Sends bytes as they are and anything else as JSON. Returns the status and the reply."""
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    response = server.http.request(method, path, content=content, **options)
    if response.headers.get("content-type", "").startswith("text/event-stream"):
        return response.status_code, _events(response.content)
    return response.status_code, parse(response.content) if response.content else None


def ok(server, method, path, body=None, **options):
    status, reply = call(server, method, path, body, **options)
    assert 200 <= status < 300, f"{method} {path}: {status} {reply}"
    return reply


def _events(content):
    found = []
    for block in filter(None, content.split(b"\n\n")):
        if not block.startswith(b":"):
            event = re.fullmatch(rb"event: ([^\r\n]+)\ndata: ([^\r\n]*)(\nid: \d+)?", block)
            assert event, block
            found.append((event[1].decode(), parse(event[2])))
    return found
