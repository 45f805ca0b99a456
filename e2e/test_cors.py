"""Browsers may call the server, and read the headers that the SDKs need."""

import pytest

from small_project import write_project

APP, OTHER = "https://app.example", "https://other.example"


@pytest.mark.parametrize(
    ("config", "allowed"),
    [
        ({"env": {"CORS_ALLOW_ORIGINS": "*"}}, {APP: "*", OTHER: "*"}),
        ({"env": {"CORS_ALLOW_ORIGINS": APP}}, {APP: APP, OTHER: None}),
        (
            {"env": {"CORS_ALLOW_ORIGINS": OTHER}, "http": {"cors": {"allow_origin_regex": r"https://app\.\w+"}}},
            {APP: APP, OTHER: None, APP + ".example": None},
        ),
    ],
    ids=["default", "variable", "the file wins"],
)
def test_origins(serve, tmp_path, config, allowed):
    http = serve(write_project(tmp_path, **config)).http
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type,last-event-id"}
    for origin, expected in allowed.items():
        preflight = http.options("/runs/stream", headers={"Origin": origin, **asking})
        refusal = http.post("/runs/stream", headers={"Origin": origin})
        assert (preflight.status_code, refusal.status_code) == ((204, 422) if expected else (403, 403))
        assert preflight.headers.get("Access-Control-Allow-Origin") == expected
        assert refusal.headers.get("Access-Control-Allow-Origin") == expected

    stream = http.post("/runs/stream", json={"assistant_id": "agent", "input": {}}, headers={"Origin": APP})
    exposed = set(stream.headers["Access-Control-Expose-Headers"].lower().split(", "))
    assert {"content-location", "location", "x-pagination-next", "x-pagination-total"} <= exposed


def test_without_auth_only_local_pages_and_studio_get_in(serve, tmp_path):
    server = serve(write_project(tmp_path), env={"CAIRN_ALLOWED_HOSTS": "cairn.test"})

    def create(**headers):
        return server.http.post("/threads", headers=headers)

    local = ["http://localhost:5173", "http://127.0.0.1", "http://[::1]:3000", "https://app.localhost"]
    for origin in [*local, "https://smith.langchain.com", "https://eu.smith.langchain.com"]:
        assert create(Origin=origin).headers["Access-Control-Allow-Origin"] == origin
    for host in ("localhost:1", "LOCALHOST.", "[::1]:8123", "cairn.test:80"):
        assert create(Host=host, Origin="http://" + host).status_code == 200
    made = server.client.threads.count()

    for origin in (
        APP,
        "null",
        "http://localhost.example",
        "https://smith.langchain.com.example",
        "http://smith.langchain.com",
    ):
        assert "CORS_ALLOW_ORIGINS" in create(Origin=origin).json()["detail"]
    for host in ("rebound.example", "localhost.example:8123", "127.0.0.1.example"):
        assert "CAIRN_ALLOWED_HOSTS" in create(Host=host, Origin="http://" + host).json()["detail"]
    assert server.client.threads.count() == made
