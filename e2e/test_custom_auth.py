"""The handlers of auth.path get every event, and what they return or rewrite takes effect."""

import json
import uuid

import pytest

from auth_support import ok
from harness import Server, eventually
from small_project import write_project

RUN = {"assistant_id": "agent", "input": {}}
YEARLY = {"schedule": "0 0 1 1 *"}
ITEM = {"namespace": ["a", "b"], "key": "k"}
# Marks a read that is raised for its filter. Refusing it hides the resource: see test_hidden_threads.py.
STANDS_IN = {"stands in": True}


class User:
    """Tells the scripted handlers what to do: rules are keyed by event, with _ for the dot."""

    def __init__(self, server, journal):
        self.server, self.journal = server, journal

    def __call__(self, route, body=None, *, name="ada", headers=(), **rules):
        rules = {event if "." in event else event.replace("_", ".", 1): rule for event, rule in rules.items()}
        headers = {"Authorization": f"Bearer {name}".strip(), "x-rules": json.dumps(rules), **dict(headers)}
        self.journal.write_text("")
        return self.server.http.request(*route.split(), json=body, headers=headers)

    @property
    def asked(self):
        """What the handlers were asked for the last request."""
        return [json.loads(line) for line in self.journal.read_text().splitlines()]

    def thread(self, **metadata):
        return ok(self("POST /threads", {"metadata": metadata}))["thread_id"]


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    journal = tmp_path_factory.mktemp("auth") / "journal"
    with Server("auth/langgraph.scripted.json", env={"AUTH_JOURNAL": journal}) as server:
        yield User(server, journal)


def test_authenticate_gets_its_arguments_and_sets_the_answer(user):
    thread = uuid.uuid4()
    headers = {"X-Other": "other", "Cookie": "a=1; b=2"}
    answer = user(f"PATCH /threads/{thread}?q=1", {"sent": True}, headers=headers, authenticate="describe")
    assert (answer.status_code, answer.headers["X-Reason"]) == (418, "teapot")
    path = f"/threads/{thread}"
    assert json.loads(answer.json()["detail"]) == [
        *[path, "PATCH", {"thread_id": str(thread)}, {"q": "1"}, "http", path],
        *["other", {"a": "1", "b": "2"}, {"sent": True}],
    ]
    assert ok(user("POST /threads", {"metadata": {"a": 1}}, authenticate="read the body"))["metadata"] == {"a": 1}


def test_what_authenticate_may_return(user):
    assert user("POST /threads", name="").json() == {"detail": "Unauthorized"}
    assert user("POST /threads", name="", headers={"x-auth-scheme": "langsmith"}).status_code == 401
    assert user("POST /threads", authenticate="assert").status_code == 401
    assert user("POST /threads", authenticate="nameless").status_code == 500
    assert ok(user("GET /whoami", authenticate="string")) == {
        "auth": "custom",
        "authenticated": True,
        "identity": "ada",
        "admin": False,
    }
    assert ok(user("POST /threads", authenticate="object", threads_create={"greet": True}))["metadata"] == {
        "greeting": "hello ada"
    }
    ok(user("PUT /store/items", {"namespace": ["accounts"], "key": "ada", "value": {"name": "Ada L."}}))
    assert ok(user("GET /whoami", authenticate="look up"))["identity"] == "Ada L."


def test_a_failing_handler_refuses_and_its_secrets_stay_out_of_the_log(user):
    for rules in ({"authenticate": "raise"}, {"threads_create": {"raise": True}}):
        answer = user("POST /threads", name="s3cr3t-token", **rules)
        assert answer.status_code == 500
        assert "s3cr3t" not in answer.text
    assert "KeyError: '[redacted]'" in user.server.log
    assert "ValueError: [redacted]" in user.server.log
    assert "s3cr3t" not in user.server.log


def test_handlers_have_a_process_of_their_own_which_is_replaced(user):
    of_graphs = ok(user("POST /runs/wait", RUN | {"input": {"do": "pid"}}, authenticate="exit once"))["result"]
    assert len({of_graphs, user.asked[0]["pid"], user.asked[1]["pid"]}) == 3


def test_every_event_and_its_value(user):
    thread, assistant = user.thread(), ok(user("POST /assistants", {"graph_id": "agent"}))["assistant_id"]
    run = ok(user(f"POST /threads/{thread}/runs", RUN | {"after_seconds": 1e6}))["run_id"]
    cron = ok(user("POST /runs/crons", RUN | YEARLY))["cron_id"]
    new = str(uuid.uuid4())
    t, a, r, c = (
        {f"{kind}_id": f"UUID:{value}"}
        for kind, value in (("thread", thread), ("assistant", assistant), ("run", run), ("cron", cron))
    )
    m = {"metadata": {"m": 1}}
    page = {"limit": 10, "offset": 0}
    for route, body, expected in [
        (
            "POST /threads",
            {"thread_id": new} | m,
            {"threads.create": {"thread_id": f"UUID:{new}", "if_exists": "raise"} | m},
        ),
        (f"GET /threads/{thread.upper()}", None, {"threads.read": t}),
        (f"PATCH /threads/{thread}", m, {"threads.update": t | m, "threads.read": t | STANDS_IN}),
        (f"POST /threads/{thread}/copy", None, {"threads.read": t, "threads.create": {"if_exists": "raise"}}),
        (
            "POST /threads/search",
            {"ids": [thread]},
            {
                "threads.search": {"ids": [t["thread_id"]], "status": None, "values": {}} | page,
                "threads.read": {} | STANDS_IN,
            },
        ),
        (f"GET /threads/{thread}/runs", None, {"threads.search": t, "threads.read": t | STANDS_IN}),
        (f"GET /threads/{thread}/runs/{run}", None, {"threads.read": t | r}),
        (
            f"POST /threads/{thread}/runs/{run}/cancel?wait=1",
            None,
            {"threads.update": t | {"action": "interrupt"}, "threads.read": t | STANDS_IN},
        ),
        (f"DELETE /threads/{thread}/runs/{run}", None, {"threads.delete": t | r, "threads.read": t | STANDS_IN}),
        (
            "POST /runs/wait",
            RUN | m,
            {"threads.create_run": {"thread_id": None, "status": "pending", "after_seconds": 0} | m},
        ),
        (
            f"POST /threads/{thread}/runs/wait",
            {"assistant_id": assistant, "input": {}},
            {"threads.create_run": t | a, "assistants.read": a, "threads.read": t | STANDS_IN},
        ),
        (
            f"POST /threads/{uuid.uuid4()}/runs/wait",
            RUN | {"if_not_exists": "create"},
            {"threads.create_run": {}, "threads.create": {}, "threads.read": {} | STANDS_IN},
        ),
        (
            "POST /assistants",
            {"graph_id": "agent", "name": "n"},
            {"assistants.create": {"graph_id": "agent", "name": "n", "config": {}}},
        ),
        (f"GET /assistants/{assistant}/schemas", None, {"assistants.read": a}),
        (f"PATCH /assistants/{assistant}", m, {"assistants.update": a | m, "assistants.read": a | STANDS_IN}),
        (
            f"POST /assistants/{assistant}/latest",
            {"version": 1},
            {"assistants.update": a | {"version": 1}, "assistants.read": a | STANDS_IN},
        ),
        (
            "POST /assistants/count",
            {"graph_id": "agent"},
            {"assistants.search": {"graph_id": "agent"}, "assistants.read": {} | STANDS_IN},
        ),
        (
            f"DELETE /assistants/{assistant}?delete_threads=false",
            None,
            {"assistants.delete": a, "assistants.read": a | STANDS_IN},
        ),
        (
            f"POST /threads/{thread}/runs/crons",
            {"assistant_id": "agent", "end_time": "2099-01-01T00:00:00Z"} | YEARLY,
            {
                "crons.create": t | YEARLY | {"user_id": "ada", "end_time": "datetime:2099-01-01 00:00:00+00:00"},
                "threads.create_run": t,
                "threads.read": t | STANDS_IN,
            },
        ),
        (f"GET /runs/crons/{cron}", None, {"crons.read": c}),
        (f"PATCH /runs/crons/{cron}", YEARLY, {"crons.update": c | YEARLY, "crons.read": c | STANDS_IN}),
        (
            f"PATCH /runs/crons/{cron}",
            {"input": {}},
            {"crons.update": c, "crons.read": c | STANDS_IN, "threads.create_run": {}},
        ),
        ("POST /runs/crons/search", {"thread_id": thread}, {"crons.search": t | page, "crons.read": {} | STANDS_IN}),
        (f"DELETE /runs/crons/{cron}", None, {"crons.delete": c, "crons.read": c | STANDS_IN}),
        (
            "PUT /store/items",
            ITEM | {"value": {"v": 1}, "index": False},
            {"store.put": ITEM | {"value": {"v": 1}, "index": False}},
        ),
        ("GET /store/items?namespace=a.b&key=k", None, {"store.get": ITEM}),
        ("POST /store/items/search", {}, {"store.search": {"namespace": [], "filter": None, "query": None} | page}),
        (
            "POST /store/namespaces",
            {"suffix": ["b"]},
            {"store.list_namespaces": {"namespace": None, "suffix": ["b"], "limit": 100}},
        ),
        ("DELETE /store/items", ITEM, {"store.delete": ITEM}),
        (
            "POST /threads/prune",
            {"thread_ids": [new]},
            {"threads.delete": {"thread_id": f"UUID:{new}"}, "threads.read": {} | STANDS_IN},
        ),
        (f"DELETE /threads/{thread}", None, {"threads.delete": t, "threads.read": t | STANDS_IN}),
    ]:
        for event, value in expected.items():
            if not value.pop("stands in", False):
                assert user(route, body, **{event: {"return": False}}).status_code == 403, (route, event)
        ok(user(route, body))
        asked = user.asked[1:]
        if route == "POST /threads/search":
            assert asked.pop()["value"] == t, "each thread that is found is read too"
        assert [entry["event"] for entry in asked] == list(expected), route
        for entry, value in zip(asked, expected.values(), strict=True):
            assert {key: entry["value"][key] for key in value} == value, route
            assert entry["tuple"] == (value.get("namespace") is not None)
            resource, action = entry["event"].split(".")
            by_resource = "exact" if action == "create" else "resource"
            assert entry["handler"] == (
                by_resource if resource == "threads" else "action" if action == "delete" else "global"
            )


def test_a_new_run_is_described_with_the_id_that_it_gets(user):
    run = ok(user("POST /runs", RUN | {"input": {"notes": ["hi"]}, "context": {"model": "large"}}))
    value = user.asked[1]["value"]
    assert value["run_id"] == "UUID:" + run["run_id"]
    assert (value["kwargs"]["input"], value["kwargs"]["context"]) == ({"notes": ["hi"]}, {"model": "large"})


def test_other_outcomes(user):
    assert user("POST /threads", threads_create={"return": True}).status_code == 200
    assert user("POST /threads", threads_create={"assert": True}).json() == {"detail": "asserted"}
    refusal = user("POST /threads", threads_create={"status": 402})
    assert (refusal.status_code, refusal.json()) == (402, {"detail": "the handler says no"})
    assert user("POST /threads", {"metadata": "text"}).status_code == 422
    assert user("GET /metrics").status_code == 403


def test_changes_to_metadata_are_stored(user):
    stamp = {"metadata": {"stamp": 1}}
    thread = user.thread()
    assistant = ok(user("POST /assistants", {"graph_id": "agent"}))["assistant_id"]
    cron = ok(user("POST /runs/crons", RUN | YEARLY))["cron_id"]
    for route, body, rules in [
        ("POST /threads", {}, {"threads_create": stamp}),
        (f"POST /threads/{thread}/copy", {}, {"threads_create": stamp}),
        ("POST /runs", RUN, {"threads_create_run": stamp}),
        (f"POST /threads/{uuid.uuid4()}/runs", RUN | {"if_not_exists": "create"}, {"threads_create": stamp}),
        (f"PATCH /threads/{thread}", {}, {"threads_update": stamp}),
        ("POST /assistants", {"graph_id": "agent"}, {"assistants_create": stamp}),
        (f"PATCH /assistants/{assistant}", {}, {"assistants_update": stamp}),
        ("POST /runs/crons", RUN | YEARLY, {"crons_create": stamp}),
        ("POST /runs/crons", RUN | YEARLY, {"crons_create": {"payload": {"stamp": 1}}}),
        (f"PATCH /runs/crons/{cron}", {}, {"crons_update": stamp}),
    ]:
        assert ok(user(route, body | {"metadata": {"stamp": 0, "own": 1}}, **rules))["metadata"]["stamp"] == 1, route
    assert [run["metadata"]["stamp"] for run in ok(user("POST /runs/batch", [RUN, RUN], threads_create_run=stamp))] == [
        1,
        1,
    ]


def test_a_rewritten_namespace_is_used_and_checked(user):
    moved = {"namespace": ["moved"]}
    ok(user("PUT /store/items", ITEM | {"value": {}}, store_put=moved))
    assert ok(user("GET /store/items?namespace=moved&key=k"))["value"] == {}
    assert ok(user("POST /store/namespaces", {}, store_list_namespaces=moved)) == {"namespaces": [["moved"]]}
    assert (
        user("PUT /store/items", ITEM | {"value": {}}, store_put={"namespace": ["ada@example.com"]}).status_code == 422
    )
    assert user("POST /store/items/search", {}, store_search={"namespace": "text"}).status_code == 500


def test_the_user_reaches_runs_and_crons_but_is_not_shown(user):
    thread = user.thread()
    lengths = {"do": "lengths", "args": ["vault"]}
    run = RUN | {"input": lengths, "stream_mode": ["values", "debug", "events"]}
    seen = user(f"POST /threads/{thread}/runs/stream", run).text
    assert '"result":[1]' in seen
    cron = ok(user(f"POST /threads/{thread}/runs/crons", RUN | {"input": {"do": "whoami"}, "schedule": "* * * * * *"}))
    eventually(lambda: ok(user(f"GET /threads/{thread}"))["values"]["result"][0] == "ada")
    # Whoever says what the runs do lends them their own rights.
    ok(user(f"PATCH /runs/crons/{cron['cron_id']}", {"input": {"do": "whoami"}}, name="eve"))
    eventually(lambda: ok(user(f"GET /threads/{thread}"))["values"]["result"][0] == "eve")
    ok(user(f"DELETE /runs/crons/{cron['cron_id']}"))

    seen += json.dumps(cron) + "".join(
        user(f"GET /threads/{thread}/{part}?limit=100").text for part in ("history", "runs")
    )
    assert '"langgraph_auth_user_id":"ada"' in seen
    assert "vault-" not in seen


def test_a_client_without_a_url_passes_no_handler(user):
    thread = user.thread()
    found = ok(user("POST /runs/wait", RUN | {"input": {"do": "threads"}}, threads_search={"return": False}))["result"]
    assert [thread in threads for threads in found] == [True, True]
    assert [entry["event"] for entry in user.asked] == ["authenticate", "threads.create_run"]


def test_handlers_that_cannot_work_stop_the_server(tmp_path):
    (tmp_path / "rules.py").write_text("from langgraph_sdk import Auth\nauth = Auth()")
    project = write_project(tmp_path, auth={"path": "./rules.py:auth"})
    for env, message in (({}, "no @auth.authenticate handler"), ({"CAIRN_AUTH": "none"}, "remove one or the other")):
        with pytest.raises(AssertionError, match=message), Server(project, env=env):
            pass
