"""Under custom auth, a store handler's rewriting holds inside graphs, and its refusals and filters do not."""

import json
import uuid

import pytest

from auth_support import ok
from harness import eventually
from portable_support import cairn
from users_support import User, users_server

MEMORIES = ["memories"]


@pytest.fixture(scope="module", params=["python", "js"])
def language(request):
    return request.param


@pytest.fixture(scope="module")
def server(language, tmp_path_factory):
    with users_server(language, tmp_path_factory.mktemp("users"), env={"CAIRN_STORE_SHARED": "team.wiki"}) as started:
        yield started


def unique():
    return uuid.uuid4().hex


def everything(server, *prefix):
    return User(server, "open").stored(*prefix)


@pytest.mark.parametrize("shape", ["prefix", "prefix_once", "prefix_if_any", "read_only", "prefix_and_refuse"])
def test_each_users_graph_has_its_own_items(server, shape):
    ada, bob = User(server, shape), User(server, shape)
    ada.batch(["put", MEMORIES, "of ada"], ["put", [*MEMORIES, "deep"], "deep"])
    assert bob.batch(["get", MEMORIES], ["search", MEMORIES], ["search"], ["list"]) == [None, [], [], []]
    assert bob.batch(["get", [ada.name, *MEMORIES]], ["search", [ada.name]]) == [None, []]
    bob.batch(["put", MEMORIES, "of bob"], ["delete", [*MEMORIES, "deep"]])

    got, found, listed = ada.batch(["get", MEMORIES], ["search"], ["list"])
    assert got == [MEMORIES, "of ada"]
    assert sorted(found) == [[MEMORIES, "of ada"], [[*MEMORIES, "deep"], "deep"]]
    assert listed == [MEMORIES, [*MEMORIES, "deep"]]
    ada.batch(["delete", listed[1]])
    assert everything(server, ada.name) == [[[ada.name, *MEMORIES], "of ada"]]


def test_a_graph_and_a_client_meet_the_same_items(server):
    ada = User(server)
    ok(ada.http.put("/store/items", json={"namespace": MEMORIES, "key": "k", "value": {"text": "over HTTP"}}))
    assert ada.batch(["get", MEMORIES]) == [[MEMORIES, "over HTTP"]]
    assert ada.run("client", MEMORIES) == [MEMORIES]
    assert ada.stored(*MEMORIES) == [[[ada.name, *MEMORIES], "by the client"]]


def test_the_owner_in_a_puts_metadata_keeps_the_item_private(server):
    ada, bob, space = User(server, "owner"), User(server, "owner"), unique()
    ok(ada.http.put("/store/items", json={"namespace": [space, "a"], "key": "k", "value": {"text": "over HTTP"}}))
    ada.batch(["put", [space, "b"], "by her graph"])
    assert sorted(ada.stored(space)) == [[[space, "a"], "over HTTP"], [[space, "b"], "by her graph"]]
    assert bob.stored(space) == []


@pytest.mark.parametrize("shape", ["prefix", "own_only"])
def test_a_graph_that_adds_the_user_itself_keeps_its_names(server, shape):
    ada = User(server, shape)
    own = [ada.name, *MEMORIES]
    ada.batch(["put", own, "named"])
    assert ada.batch(["get", own], ["search", own[:1]]) == [[own, "named"], [[own, "named"]]]
    assert everything(server, ada.name) == [[own, "named"]]


@pytest.mark.parametrize("shape", ["refuse", "own_only", "filter"])
def test_a_refusal_or_a_filter_is_for_clients_only(server, shape):
    ada, bob, space = User(server, shape), User(server, shape), [unique()]
    ada.batch(["put", space, "common"])
    got, found, listed = bob.batch(["get", space], ["search"], ["list"])
    assert got == [space, "common"]
    assert got in found
    assert space in listed
    assert "common" not in bob.http.get("/store/items", params={"namespace": space[0], "key": "k"}).text


def test_a_handler_may_put_the_user_in_the_middle(server):
    ada, bob, space = User(server, "second"), User(server, "second"), [unique(), "tea"]
    ada.batch(["put", space, "green"])
    assert ada.batch(["search", space[:1]]) == [[[space, "green"]]]
    assert bob.batch(["search", space[:1]]) == [[]]
    assert "needs a prefix" in bob.batch(["search"])["message"]


def test_nothing_is_stored_when_the_handler_fails_or_makes_a_bad_label(server):
    space = [unique()]
    assert "error" in User(server, "broken").batch(["put", space, "lost"])
    assert "store handler" in User(server, name="ada@example.com").batch(["put", space, "lost"])["message"]
    assert everything(server, *space) == []


def test_shared_prefixes_are_not_rewritten(server):
    ada, bob, page = User(server), User(server), ["team", "wiki", "tea"]
    ada.batch(["put", page, "for all"], ["put", ["team", "diary"], "of ada"])
    assert bob.batch(["get", page], ["search", ["team"]], ["list"]) == [[page, "for all"], [[page, "for all"]], [page]]
    assert ada.batch(["search"]) == [[[["team", "diary"], "of ada"], [page, "for all"]]]
    bob.batch(["delete", page])


def test_factories_state_updates_and_crons_work_for_their_user(server):
    ada = User(server)
    thread = f"/threads/{ada.post('/threads')['thread_id']}"
    ada.post(f"{thread}/runs/wait", assistant_id="made", input={})
    ada.post(f"{thread}/history")
    ada.post(f"{thread}/state", values={"result": 1}, as_node="act")
    made = ada.post("/store/items/search", namespace_prefix=["made"])["items"]
    assert {item["key"] for item in made} == {"threads.create_run", "threads.read", "threads.update"}
    assert everything(server, "made") == []

    ticking = {"do": "batch", "args": [["put", ["ticks"], "tick"]]}
    cron = ada.post("/runs/crons", assistant_id="agent", input=ticking, schedule="* * * * * *")
    eventually(lambda: ada.stored("ticks"), "the cron's write")
    ok(ada.http.delete(f"/runs/crons/{cron['cron_id']}"))


def test_an_edge_in_a_state_update_works_for_its_user(server):
    ada = User(server)
    thread = f"/threads/{ada.post('/threads')['thread_id']}"
    ada.run("nothing", path=f"{thread}/runs/wait")
    ada.post(f"{thread}/state", values={"note": "updated"}, as_node="act")
    assert ada.stored("routed") == [[[ada.name, "routed"], "updated"]]


def test_a_projects_own_store_is_divided_too(language, tmp_path):
    with users_server(language, tmp_path, own_store=True) as server:
        alice, al = User(server, name="alice"), User(server, name="al")
        alice.batch(["put", MEMORIES, "of alice"])
        assert alice.batch(["search"], ["list"]) == [[[MEMORIES, "of alice"]], [MEMORIES]]
        assert al.batch(["list"], ["search"], ["search", ["al"]], ["get", MEMORIES]) == [[], [], [], None]
        assert al.stored() == []
        filtered = User(server, "filter")
        ok(filtered.http.put("/store/items", json={"namespace": ["a"], "key": "k", "value": {"owner": filtered.name}}))
        assert "store.path" in cairn(server, "move-items", "memories", "al.memories").said


def test_items_that_were_stored_unscoped_can_be_moved_to_their_users(server):
    ada, bob, space = User(server), User(server), unique()
    before = User(server, "open")
    before.batch(*(["put", [space, user.name, "tea"], user.name] for user in (ada, bob)), ["put", [space], "of all"])
    assert ada.batch(["search", [space]]) == [[]]

    move = ["move-items", space + ".{user}", "{user}." + space + ".{user}"]
    assert "Items that would be moved: 2." in cairn(server, *move, "--dry-run").said
    assert "Items moved: 2." in cairn(server, *move).said
    assert "Items moved: 0." in cairn(server, *move).said
    assert bob.batch(["search", [space]]) == [[[[space, bob.name, "tea"], bob.name]]]

    ada.batch(["put", [space], "newer"])
    refused = cairn(server, "move-items", space, f"{ada.name}.{space}")
    assert (refused.returncode, "already has" in refused.said) == (1, True)
    assert cairn(server, "move-items", space, f"{bob.name}.{space}").returncode == 0
    assert [user.batch(["get", [space]]) for user in (ada, bob)] == [[[[space], "newer"]], [[[space], "of all"]]]


def test_every_edit_of_a_handler_takes_effect_over_http(server):
    space = unique()

    def send(route, edits, **body):
        user = User(server, "edit", **{"x-edits": json.dumps(edits)})
        return user.http.request(*route.split(), json=body or None)

    def search(**edits):
        found = ok(send("POST /store/items/search", edits, namespace_prefix=[space]))["items"]
        return [item["key"] for item in found]

    def namespaces(**edits):
        found = ok(send("POST /store/namespaces", edits, prefix=[space]))["namespaces"]
        return [".".join(namespace[1:]) for namespace in found]

    item = {"namespace": [space], "key": "asked", "value": {"n": 0}}
    for number, key in enumerate("abc"):
        edits = {"namespace": [space, key], "key": key, "value": {"n": number}, "index": ["n"], "ttl": 60}
        ok(send("PUT /store/items", edits, **item))
    query = "SELECT DISTINCT index_fields, ttl::text FROM store_items WHERE namespace[1] = %s"
    assert server.sql(query, space) == [(["n"], "01:00:00")]
    assert ok(send(f"GET /store/items?namespace={space}.b&key=asked", {"key": "b"}))["value"] == {"n": 1}
    assert [search(limit=1), search(offset=2), search(filter={"n": 1})] == [["c"], ["a"], ["b"]]
    assert [namespaces(limit=1), namespaces(offset=2), namespaces(suffix=["b"])] == [["a"], ["c"], ["b"]]
    assert namespaces(max_depth=1) == [""]
    ok(send("DELETE /store/items", {"key": "a"}, namespace=[space, "a"], key="asked"))
    assert search() == ["c", "b"]
    for wrong in ({"limit": "1"}, {"query": 1}):
        assert send("POST /store/items/search", wrong, namespace_prefix=[space]).status_code == 500


def test_a_value_that_the_handler_leaves_alone_keeps_its_digits(server):
    ada, value = User(server), '{"z":12345678901234567890123,"a":1.50,"2":"\\u00e9"}'
    ok(ada.http.put("/store/items", content=f'{{"namespace":["exact"],"key":"k","value":{value}}}'))
    assert value in ada.http.get("/store/items?namespace=exact&key=k").text
