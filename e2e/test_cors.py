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
