"""The served OpenAPI document and its viewer."""

import json
import re

import pytest

import contract
from auth_support import key_of, ok
from console_support import browse
from harness import PROJECTS, Server
from openapi_support import make_resources

PREFIX = "/agents/v1"
OAUTH = {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token", "scopes": {"admin": "Everything"}}}}


@pytest.fixture(scope="module")
def server():
    with Server("openapi", env={"LOG_LEVEL": "debug", "LOG_JSON": "true"}) as started:
        yield started


def project_with(folder, **sections):
    graphs = {"agent": f"{PROJECTS / 'openapi' / 'graphs.py'}:builder"}
    (folder / "langgraph.json").write_text(json.dumps({"graphs": graphs} | sections))
    return folder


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
        if media := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            method, path = route.split()
            path = path.format(**make_resources(server.http, route))
            with server.http.stream(method, path, json=media["example"]) as response:
                text = "" if "event-stream" in response.headers.get("Content-Type", "") else response.read().decode()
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


def test_the_viewers_files(server):
    packed = server.http.get("/docs/swagger-ui-bundle.js")
    plain = server.http.get("/docs/swagger-ui-bundle.js", headers={"Accept-Encoding": "identity"})
    assert (packed.headers["Content-Encoding"], plain.headers.get("Content-Encoding")) == ("gzip", None)
    assert packed.content == plain.content
    unchanged = server.http.get("/docs/swagger-ui-bundle.js", headers={"If-None-Match": packed.headers["ETag"]})
    assert unchanged.status_code == 304
    assert "Apache License" in server.http.get("/docs/LICENSE").text
    for name in ("absent.js", "swagger-ui", "..%2Fopenapi.json"):
        assert server.http.get(f"/docs/{name}").status_code == 404


def test_in_a_browser_with_auth_behind_a_prefix(serve):
    server = serve("openapi", env={"MOUNT_PREFIX": PREFIX, "CAIRN_API_KEYS": f"alice:{key_of('alice')}"})
    document = ok(server.http.get(f"{PREFIX}/openapi.json"))
    assert document["servers"] == [{"url": PREFIX}]
    assert document["security"] == [{"bearer": []}, {"apiKey": []}]
    report = browse(["--test-reporter=tap", "docs.test.js"], url=server.url + PREFIX, token=key_of("alice"))
    assert "\n# pass 1\n" in report


def test_it_follows_the_projects_auth_and_disabled_routes(serve, tmp_path):
    security = {"securitySchemes": {"sso": OAUTH}, "paths": {"/threads/prune": {"POST": [{"sso": ["admin"]}]}}}
    server = serve(project_with(tmp_path, auth={"openapi": security}, http={"disable_store": True}))
    document = ok(server.http.get("/openapi.json"))
    assert (document["components"]["securitySchemes"], document["security"]) == ({"sso": OAUTH}, [{"sso": []}])
    assert document["paths"]["/threads/prune"]["post"]["security"] == [{"sso": ["admin"]}]
    assert document["paths"]["/ok"]["get"]["security"] == []
    assert not [path for path in document["paths"] if path.startswith("/store")]
    assert "Store" not in [tag["name"] for tag in document["tags"]]


def test_disable_meta_removes_both(serve, tmp_path):
    server = serve(project_with(tmp_path, http={"disable_meta": True}))
    assert [server.http.get(path).status_code for path in ("/openapi.json", "/docs", "/docs/start.js")] == [404] * 3
