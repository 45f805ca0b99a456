"""The served OpenAPI document and its viewer."""

import json
import re

import pytest

import contract
from auth_support import key_of, ok
from console_support import browse
from harness import Server
from openapi_support import make_resources

PREFIX = "/agents/v1"


@pytest.fixture(scope="module")
def server():
    with Server("openapi", env={"LOG_LEVEL": "debug", "LOG_JSON": "true", "CAIRN_RELEASE": "v2"}) as started:
        yield started


def documented(route):
    return route.replace("*", "{path}")


def test_it_has_the_routers_routes_and_no_others(server):
    lines = server.logged("route")
    served = contract.operations(ok(server.http.get("/openapi.json")))
    assert set(served) == {documented(f"{line['method']} {line['pattern']}") for line in lines}, "see docs/openapi.md"
    assert served == contract.operations()


def test_without_auth_it_names_no_scheme(server):
    document = ok(server.http.get("/openapi.json"))
    assert "security" not in document and "securitySchemes" not in document["components"]
    assert document["info"]["version"] == ok(server.http.get("/info"))["version"]
    assert document["servers"] == [{"url": "/"}]


def test_every_example_of_a_request_works(server):
    for route, operation in contract.operations().items():
        if route == "POST /ui/{namespace}":
            continue  # It needs built components, so test_generative_ui.py sends its example.
        if media := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            method, path = route.split()
            path = path.format(**make_resources(server.http, route))
            with server.http.stream(method, path, json=media["example"]) as response:
                text = "" if "event-stream" in response.headers.get("Content-Type", "") else response.read().decode()
                if route == "POST /releases/ramp":
                    assert "a ramp needs another" in text  # The example is valid, and the server is the only release.
                    continue
                assert response.is_success and not re.search('"__error__"|"type":"error"', text), (route, text)


@pytest.mark.parametrize(
    ("status", "media_type", "change", "problem"),
    [
        (200, "application/json", {"status": "asleep"}, "asleep"),
        (200, "application/json", {"colour": "red"}, "colour"),
        (200, "application/json", {"created_at": "yesterday"}, "date-time"),
        (200, "text/html", {}, "text/html"),
        (201, "application/json", {}, "201, which is not documented"),
        (404, "application/json", {}, '"detail" is a required'),
    ],
)
def test_the_harness_tells_a_wrong_answer(server, status, media_type, change, problem):
    body = json.dumps(server.client.threads.create() | change)
    assert problem in "".join(contract.problems("POST", "/threads", status, media_type, body))


async def test_the_harness_sees_what_both_sdk_clients_get(server, monkeypatch):
    seen = []
    monkeypatch.setattr(contract, "problems", lambda *answer: seen.append((answer[1], answer[4])) or [])
    server.client.threads.count(status="busy", metadata={"made": "never"})
    await server.async_client().runs.wait(None, "agent", input={"messages": ["hi"]})
    assert seen[0] == ("/threads/count", b"0")
    assert seen[-1][0] == "/runs/wait" and b"Hello, Ada" in seen[-1][1]


def test_in_a_browser_with_auth_behind_a_prefix(serve):
    server = serve("openapi", env={"MOUNT_PREFIX": PREFIX, "CAIRN_API_KEYS": f"alice:{key_of('alice')}"})
    document = ok(server.http.get(f"{PREFIX}/openapi.json"))
    assert document["servers"] == [{"url": PREFIX}]
    assert document["security"] == [{"bearer": []}, {"apiKey": []}]
    report = browse(["--test-reporter=tap", "docs.test.js"], url=server.url + PREFIX, token=key_of("alice"))
    assert "\n# pass 1\n" in report
