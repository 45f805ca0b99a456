"""Users of the project `guarded`, whose handlers follow the rules that a request gives them."""

import json
import uuid

import pytest

from auth_support import ok
from harness import Server

YEARLY = {"schedule": "0 0 1 1 *"}
NO_FILTER = {"return": None}


@pytest.fixture(scope="module", params=["python", "js"], name="server")
def guarded_project(request, tmp_path_factory):
    gates = tmp_path_factory.mktemp("gates")
    with Server("guarded", language=request.param, env={"GATES": gates}) as started:
        started.gates, started.language = gates, request.param
        yield started


def run_of(options=(), **given):
    return {"assistant_id": "agent", "input": given, **dict(options)}


class User:
    """`rules` are keyed by event, with _ for the dot. Each User has a token of its own."""

    def __init__(self, server, name, **rules):
        self.server, self.token = server, f"{name}-{uuid.uuid4()}"
        rules = {event.replace("_", ".", 1): rule for event, rule in rules.items()}
        self.headers = {"Authorization": f"Bearer {self.token}", "x-rules": json.dumps(rules)}

    def __call__(self, route, body=None, headers=()):
        return self.server.http.request(*route.split(), json=body, headers=self.headers | dict(headers))

    def stream(self, route, body=None, headers=()):
        return self.server.http.stream(*route.split(), json=body, headers=self.headers | dict(headers))

    def thread(self, *notes, **metadata):
        """The path of a new thread, which has had a run for each note."""
        path = "/threads/" + ok(self("POST /threads", {"metadata": metadata}))["thread_id"]
        for note in notes:
            ok(self(f"POST {path}/runs/wait", run_of(notes=[note])))
        return path

    def shut_out_of(self, thread):
        """Has the handler refuse this user's reads of a thread, by its id."""
        (self.server.gates / f"{self.token.partition('-')[0]}.{thread.removeprefix('/threads/')}").touch()
