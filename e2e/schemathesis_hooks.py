"""Lets most of what Schemathesis makes up get past the first 404, and keeps it from waiting for ever."""

import functools
import io
import os
import re
import zlib

import httpx
import schemathesis
import urllib3

from openapi_support import make_resources

ENDLESS = ("GET /threads/{thread_id}/stream", "POST /threads/{thread_id}/stream/events")
KEY = {"x-api-key": os.environ["CAIRN_TEST_KEY"]}
http = httpx.Client(base_url=os.environ["CAIRN_TEST_URL"], headers=KEY, timeout=120, trust_env=False, verify=False)


@functools.lru_cache(maxsize=1)
def resources_of(route):
    return make_resources(http, route)


def is_swapped(case):
    """True of three cases in four, and the same on every run."""
    return zlib.crc32(repr((case.path_parameters, case.query, case.body)).encode()) % 4 != 0


def put_real_values(body, real):
    for name in real.keys() & body.keys():
        if type(body[name]) is type(real[name]):
            body[name] = real[name]


def leave_stream(response, **_):
    if response.ok:
        response.close()
        response.raw = urllib3.HTTPResponse(io.BytesIO(), response.raw.headers, preload_content=False)


@schemathesis.hook
def before_call(context, case, kwargs):
    route = case.operation.label
    bodies = [body for body in (case.body if isinstance(case.body, list) else [case.body]) if isinstance(body, dict)]
    if is_swapped(case):
        ids = resources_of(route)
        case.path_parameters = {name: ids[name] for name in re.findall(r"\{(\w+)\}", route)}
        real = {"graph_id": "agent", "schedule": "@yearly", "timezone": "Europe/Paris", "channels": ["values"]}
        for body in bodies:
            put_real_values(body, real if route == "POST /assistants" else real | {"assistant_id": ids["assistant_id"]})
    for body in bodies:
        if type(delay := body.get("after_seconds")) in (int, float) and 0 < delay <= 1e9:
            body["after_seconds"] = min(delay, 0.01)
    if route in ENDLESS:
        kwargs["hooks"] = {"response": leave_stream}


@schemathesis.serializer("application/vnd.cairn.archive")
def archive(context, value):
    """Made-up bytes follow a part of a real archive, so that they get past its signature."""
    made_up = getattr(value, "data", value)
    made_up = made_up if isinstance(made_up, bytes) else repr(made_up).encode()
    real = http.get(f"/threads/{resources_of('GET /threads/{thread_id}')['thread_id']}/export").content
    return real[: zlib.crc32(made_up) % len(real)] + made_up if made_up else real
