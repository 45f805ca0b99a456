"""The Store through its routes, the official SDK and the store injected into graphs."""

import importlib.util
import json
import os
import shutil
import subprocess
import uuid

import psycopg
import pytest

from harness import BINARY, PROJECTS, PYTHON, Server, eventually


@pytest.fixture(scope="module")
def embed_calls(tmp_path_factory):
    return tmp_path_factory.mktemp("store") / "calls"


@pytest.fixture(scope="module")
def server(embed_calls):
    with Server("store", env={"EMBED_CALLS": embed_calls}) as started:
        yield started


@pytest.fixture
def root():
    return uuid.uuid4().hex


def in_graph(server, code):
    return server.client.runs.wait(None, "script", input={"code": code})["result"]


def project_with(folder, store):
    shutil.copytree(PROJECTS / "store", folder, dirs_exist_ok=True)
    config = json.loads((folder / "langgraph.json").read_text())
    (folder / "langgraph.json").write_text(json.dumps(config | {"store": store}))
    return folder


def keys(found):
    return [item["key"] for item in found["items"]]


def unavailable(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"NOT TESTED: {what}")


@pytest.mark.sdk
def test_the_five_routes(server, root):
    store = server.client.store
    store.put_item([root, "u_1"], "tea", {"stars": 5, "by": {"age": 40}})
    store.put_item([root, "u-1"], "coffee", {"stars": 2, "by": {"age": 20}})
    first = store.get_item([root, "u_1"], "tea")
    assert (first["namespace"], first["key"], first["value"]["stars"]) == ([root, "u_1"], "tea", 5)

    store.put_item([root, "u_1"], "tea", {"stars": 4, "by": {"age": 40}})
    second = store.get_item([root, "u_1"], "tea")
    assert second["created_at"] == first["created_at"]
    assert second["updated_at"] > first["updated_at"]

    assert keys(store.search_items([root])) == ["tea", "coffee"]
    assert keys(store.search_items([root], limit=1, offset=1)) == ["coffee"]
    assert keys(store.search_items([root, "u_1"])) == ["tea"]
    assert keys(store.search_items([root], filter={"by": {"age": {"$lt": 30}}})) == ["coffee"]
    assert keys(store.search_items([root], filter={"stars": {"$in": [4, 9]}})) == ["tea"]
    assert store.list_namespaces(prefix=[root]) == {"namespaces": [[root, "u-1"], [root, "u_1"]]}
    assert store.list_namespaces(prefix=[root, "*"], suffix=["u_1"], max_depth=1) == {"namespaces": [[root]]}

    store.delete_item([root, "u_1"], "tea")
    store.delete_item([root, "u_1"], "tea")
    assert store.get_item([root, "u_1"], "tea") is None


@pytest.mark.sdk
async def test_the_async_sdk_and_graphs_share_one_store(server, root):
    store = server.async_client().store
    await store.put_item([root], "from client", {"text": "a\0b", "n": 1})
    assert in_graph(server, f"store.get(('{root}',), 'from client').value") == {"text": "a\0b", "n": 1}
    in_graph(server, f"store.put(('{root}',), 'from graph', {{'big': 10**30, 'nan': float('nan'), 't': '\\ud83d'}})")
    assert (await store.get_item([root], "from graph"))["value"] == {"big": 1e30, "nan": None, "t": "\ufffd"}
    assert in_graph(server, f"store.get(('{root}',), 'from graph').value['big'] == 10**30") is True
    await store.delete_item([root], "from graph")
    assert keys(await store.search_items([root])) == ["from client"]
    assert await store.list_namespaces(prefix=[root]) == {"namespaces": [[root]]}
    assert server.log.count("graph 'script' was compiled with a store") == 1


@pytest.mark.parametrize("value", ["Sign with a first name.", "", ["a", 1], 0])
def test_a_graph_may_store_a_value_that_is_not_an_object(server, root, value):
    in_graph(server, f"store.put(('{root}',), 'k', {value!r})")
    assert in_graph(server, f"store.get(('{root}',), 'k').value") == value
    assert server.client.store.get_item([root], "k")["value"] == value
    assert [item["value"] for item in server.client.store.search_items([root], query="name")["items"]] == [value]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_injected_store_answers_as_in_memory_store_does(server, seed):
    answered = server.client.runs.wait(None, "compare", input={"seed": seed})["result"]
    assert min(answered["GetOp"], answered["SearchOp"], answered["ListNamespacesOp"]) > 0


def test_a_background_task_can_write_after_its_run(server, tmp_path):
    server.client.runs.wait(None, "later", input={"gate": str(tmp_path / "gate")})
    assert server.client.store.get_item(["later"], "done") is None
    (tmp_path / "gate").touch()
    assert eventually(lambda: server.client.store.get_item(["later"], "done"))["value"] == {"after": "the run"}


def test_a_refused_batch_raises_in_the_graph_and_writes_nothing(server, root):
    with pytest.raises(Exception, match=r"ValueError.*ops\[1\].namespace"):
        in_graph(server, f"store.batch([PutOp(('{root}',), 'k', {{}}), PutOp(('a.b',), 'k', {{}})])")
    assert keys(server.client.store.search_items([root])) == []


def test_items_are_embedded_in_batches_and_only_when_asked(server, root, embed_calls):
    embed_calls.write_text("")
    in_graph(server, f"store.batch([PutOp(('{root}',), str(n), {{'text': 'z' * n + 'a'}}) for n in range(100)]) and 0")
    assert sorted(map(int, embed_calls.read_text().split())) == [36, 64]
    server.client.store.put_item([root], "unindexed", {"text": "q"}, index=False)
    server.client.store.put_item([root], "other field", {"text": "a", "title": "q"}, index=["title"])
    found = server.client.store.search_items([root], query="q", limit=200)["items"]
    assert (found[0]["key"], found[0]["score"]) == ("other field", pytest.approx(1, abs=1e-4))
    assert (found[-1]["key"], found[-1]["score"]) == ("unindexed", None)


def test_a_failing_model_stores_nothing(server, root):
    reply = server.http.put("/store/items", json={"namespace": [root], "key": "k", "value": {"text": "explode"}})
    assert (reply.status_code, "the model is down" in reply.json()["detail"]) == (503, True)
    assert server.client.store.get_item([root], "k") is None


def test_items_expire_unless_they_are_read(serve, tmp_path):
    server = serve(project_with(tmp_path, {"ttl": {"default_ttl": 60, "sweep_interval_minutes": 0.002}}))
    store = server.client.store

    def minutes_left():
        query = "SELECT key, round(extract(epoch FROM expires_at - now()) / 60) FROM store_items"
        return dict(server.sql(query))

    store.put_item(["t"], "default", {})
    store.put_item(["t"], "own", {}, ttl=600)
    in_graph(server, "[store.put(('t',), 'graph', {}), store.put(('t',), 'for ever', {}, ttl=None)]")
    assert minutes_left() == {"default": 60, "own": 600, "graph": 60, "for ever": None}

    server.sql("UPDATE store_items SET expires_at = expires_at - interval '30 minutes'")
    store.get_item(["t"], "own", refresh_ttl=False)
    store.get_item(["t"], "default")
    in_graph(server, "store.get(('t',), 'graph').key")
    assert minutes_left() == {"default": 60, "own": 570, "graph": 60, "for ever": None}

    store.put_item(["t"], "brief", {}, ttl=0.002)
    eventually(lambda: "brief" not in minutes_left(), "the sweep")
    assert len(store.search_items(["t"])["items"]) == 4


@pytest.mark.long
def test_a_changed_model_is_refused_until_reindex(serve, tmp_path):
    server = serve(project_with(tmp_path, {"index": {"embed": "./embedders.py:letters", "dims": 26}}))
    for text in ("aaa", "ooo", "zzz"):
        server.client.store.put_item(["r"], text, {"text": text})
    assert server.stop() == 0

    project_with(tmp_path, {"index": {"embed": "./embedders.py:vowels", "dims": 5, "fields": ["text"]}})
    with pytest.raises(AssertionError, match="cairn reindex"):
        server.start()
    command = [BINARY, "reindex", "--config", tmp_path / "langgraph.json", "--python", PYTHON]
    done = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True)
    assert "Reindexed 3 items" in done.stdout
    assert keys(server.start().client.store.search_items(["r"], query="o", limit=1)) == ["ooo"]


def test_an_embedder_that_cannot_load_is_named(serve, tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)langgraph.json: store.index.embed \(nobody:model\).*nobody"):
        serve(project_with(tmp_path, {"index": {"embed": "nobody:model", "dims": 3}}))


def test_the_projects_own_store_replaces_ours(serve, tmp_path):
    server = serve(project_with(tmp_path, {"path": "./own_store.py:open_store"}))
    store = server.client.store
    assert in_graph(server, "type(store).__name__") == "OwnStore"
    assert store.get_item(["own"], "seeded")["value"] == {"by": "the project"}
    store.put_item(["own", "deeper"], "k", {"n": 2})
    assert in_graph(server, "store.get(('own', 'deeper'), 'k').value") == {"n": 2}
    assert keys(store.search_items(["own"], filter={"n": 2})) == ["k"]
    assert store.list_namespaces(suffix=["deeper"]) == {"namespaces": [["own", "deeper"]]}
    store.delete_item(["own", "deeper"], "k")
    assert store.get_item(["own", "deeper"], "k") is None

    item = {"namespace": ["own"], "key": "k", "value": {}}
    assert "ttl" in server.http.put("/store/items", json=item | {"ttl": 5}).json()["detail"]
    assert server.http.put("/store/items", json=item, headers={"If-Match": "*"}).status_code == 422
    assert server.sql("SELECT count(*) FROM store_items") == [(0,)]


@pytest.fixture(params=["exact scan", "pgvector"])
def search_database(request):
    """None stands for the shared database, which has no pgvector. The extension gets a database to itself."""
    if request.param == "exact scan":
        yield None
        return
    uri = os.environ.get("CAIRN_TEST_VECTOR_DATABASE_URI") or unavailable("pgvector, which no database here has")
    name = f"e2e_{uuid.uuid4().hex}"
    with psycopg.connect(uri, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{uri.rpartition('/')[0]}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="module")
def downloaded_model():
    spec = importlib.util.spec_from_file_location("embedders", PROJECTS / "store" / "embedders.py")
    embedders = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(embedders)
    try:
        embedders.download()
    except Exception as error:
        unavailable(f"a real embedding model, which could not be downloaded: {error}")


def test_a_real_model_finds_by_meaning(downloaded_model, search_database, serve, tmp_path):
    index = {"embed": "./embedders.py:minilm", "dims": 384, "fields": ["text"]}
    server = serve(project_with(tmp_path, {"index": index}), database=search_database)
    memories = {
        "food": "Spaghetti carbonara is her favourite dinner.",
        "pet": "A beagle called Biscuit lives with her.",
        "work": "She designs bridges for an engineering firm.",
    }
    for key, text in memories.items():
        server.client.store.put_item(["memories"], key, {"text": text, "private": key == "pet"})
    if search_database:
        hnsw = "SELECT 1 FROM pg_indexes WHERE schemaname = %s AND indexdef LIKE '%%hnsw%%'"
        eventually(lambda: server.sql(hnsw, server.schema), "the HNSW index")

    for query, key in {"what does she like to eat?": "food", "dogs": "pet", "profession": "work"}.items():
        assert keys(server.client.store.search_items(["memories"], query=query, limit=1)) == [key]
    assert in_graph(server, "store.search(('memories',), query='puppy')[0].key") == "pet"
    public = server.client.store.search_items(["memories"], query="dogs", filter={"private": False})
    assert sorted(keys(public)) == ["food", "work"]
