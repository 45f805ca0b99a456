"""What only JavaScript and TypeScript have, on a project that serves a Python graph beside them."""

import json
import subprocess
import uuid

import pytest
from langgraph_sdk.errors import UnprocessableEntityError

import strict_json
from harness import Server, eventually
from sdk_support import history, new_thread


@pytest.fixture(scope="module")
def server():
    with Server("typescript") as started:
        yield started


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def thread(client):
    return new_thread(client)


def evaluate(client, code, thread=None, graph="script", **options):
    values = client.runs.wait(thread, graph, input={"code": code}, raise_error=False, **options)
    return values.get("__error__") or values.get("result")


def test_both_languages_share_one_server_and_one_store(server, client):
    evaluate(client, "store.put(('both',), 'snake', {'text': 'sss'})", graph="python")
    evaluate(client, "store.put(['both'], 'node', {text: 'nnn'})")
    assert evaluate(client, "store.search(('both',), query='nn')[0].key", graph="python") == "node"
    assert evaluate(client, "(await store.search(['both'], {query: 'ss'}))[0].key") == "snake"
    assert evaluate(client, "client.runs.wait(null, 'python', {input: {code: '6 * 7'}})")["result"] == 42
    info = server.http.get("/info").json()
    assert info["langgraph_py_version"] != info["langgraph_js_version"] != ""
    assert len(server.worker_pids()) == 2


def test_a_thread_of_one_language_is_refused_by_the_other_and_stays_whole(client):
    for first, second in (("python", "script"), ("script", "python")):
        thread = new_thread(client)
        assert evaluate(client, "1", thread, first) == 1
        assert "language" in evaluate(client, "2", thread, second)["message"]
        assert evaluate(client, "3", thread, first) == 3
        assert [state["values"].get("result") for state in history(client, thread)][::3] == [3, 1]


@pytest.mark.parametrize(
    "graph", ["default", "builder", "promised", "own_checkpointer", "mjs", "js", "cts", "untyped_package"]
)
def test_forms_of_export_and_file(client, thread, graph):
    assert client.runs.wait(thread, graph, input={}) == {"result": graph}
    assert len(history(client, thread)) == 3


def test_a_commonjs_graph_pauses_and_resumes(client, thread):
    assert client.runs.wait(thread, "js", input={"code": "ok?"})["__interrupt__"][0]["value"] == "ok?"
    assert client.runs.wait(thread, "js", command={"resume": "yes"})["result"] == "yes"


def test_imports_are_found_as_typescript_finds_them(client):
    assert client.runs.wait(None, "imports", input={})["result"] == {
        "once": True,
        "found": ["json", "json", "folder", "late", "Tools", "search"],
        "own": ["imports.mts", "typescript"],
    }


def test_names_and_replaced_checkpointers(server, client):
    assert [client.assistants.get(graph)["name"] for graph in ("default", "builder")] == ["Named", "builder"]
    for _ in range(2):
        client.runs.wait(None, "own_checkpointer", input={})
    eventually(lambda: "compiled with a checkpointer" in server.log)
    assert server.log.count("compiled with a") == 1


def test_a_factory_is_told_what_it_is_used_for(client, thread):
    client.runs.wait(thread, "factory", input={})
    client.assistants.get_graph("factory")
    history(client, thread)
    client.threads.update_state(thread, {"result": 1})
    assert client.runs.wait(thread, "factory", input={}, context={"model": "big"})["result"] == {
        "model": "big",
        "context": {"model": "big"},
        "accesses": ["assistants.read", "threads.create_run", "threads.read", "threads.update"],
    }


def test_a_graph_is_given_its_settings_and_history_keeps_no_context(client, thread):
    options = {"context": {"model": "hush", "token": "hush"}, "metadata": {"team": "red"}, "config": {"tags": ["t"]}}
    code = "(c => [c.context.token, c.configurable.model, c.metadata.team, c.tags, c.serverInfo.graphId])(config)"
    token, model, team, tags, graph = evaluate(client, code, thread, **options)
    assert (token, model, team, "t" in tags, graph) == ("hush", "hush", "red", True, "script")
    recorded = [state["metadata"] for state in history(client, thread)]
    assert ("hush" in str(recorded), recorded[0]["team"]) == (False, "red")


def test_tokens_come_before_their_steps_update_when_runs_share_a_worker(server, client):
    modes = {"stream_mode": ["messages-tuple", "updates"], "stream_resumable": True}
    body = {"assistant_id": "talkative", "input": {}, "on_completion": "keep", **modes}
    for run in server.http.post("/runs/batch", json=[body] * 10).json():
        parts = client.runs.join_stream(run["thread_id"], run["run_id"], last_event_id="-1")
        assert [part.event for part in parts][1:] == ["messages"] * 99 + ["updates"]


def test_schemas(client):
    def fields(graph, part):
        return client.assistants.get_schemas(graph)[f"{part}_schema"]["properties"]

    assert (list(fields("typed", "input")), list(fields("typed", "state"))) == (["count"], ["count", "hidden"])
    assert fields("typed", "context")["model"]["enum"] == ["small", "big"]
    assert fields("standard", "output")["topic"]["type"] == "string"
    assert fields("standard", "input")["messages"]["langgraph_type"] == "messages"
    assert fields("builder", "input") == fields("builder", "state") == {"code": {}, "result": {}}
    assert client.assistants.get_schemas("flow")["input_schema"] == {}
    assert client.assistants.get_subgraphs("typed")["inner"]["state_schema"]["required"] == ["count"]


@pytest.mark.parametrize(("xray", "nodes"), [(False, {"inner"}), (True, {"inner:add", "inner:rest"})])
def test_the_drawing(client, xray, nodes):
    drawn = {node["id"] for node in client.assistants.get_graph("typed", xray=xray)["nodes"]}
    assert {node for node in drawn if "__" not in node} == nodes


def test_zod_refuses_bad_input_and_context(client, thread):
    assert client.runs.wait(thread, "typed", input={"count": 1}) == {"count": 2}
    for request in ({"input": {"count": "one"}}, {"input": {"count": 5}, "context": {"model": "huge"}}):
        assert "Invalid" in client.runs.wait(thread, "typed", raise_error=False, **request)["__error__"]["message"]
    assert client.threads.get_state(thread)["values"] == {"count": 2}
    with pytest.raises(UnprocessableEntityError, match="absent"):
        client.threads.update_state(thread, {}, as_node="absent")


def test_an_entrypoint_keeps_its_tasks_and_its_previous_value(client, thread):
    for number, calls, before in ((2, 1, None), (5, 2, 4)):
        assert "__interrupt__" in client.runs.wait(thread, "flow", input={"number": number})
        result = client.runs.wait(thread, "flow", command={"resume": "yes"})
        assert result == {"twice": 2 * number, "calls": calls, "answer": "yes", "before": before}


def test_a_thread_that_waits_at_a_vanished_node_is_refused(client, thread, tmp_path):
    options = {"config": {"configurable": {"renamed": str(tmp_path / "renamed")}}, "raise_error": False}
    client.runs.wait(thread, "changing", input={}, **options)
    (tmp_path / "renamed").touch()
    error = client.runs.wait(thread, "changing", command={"resume": "yes"}, **options)["__error__"]
    assert (error["error"], "'old'" in error["message"]) == ("MissingNodeError", True)
    (tmp_path / "renamed").unlink()
    assert client.runs.wait(thread, "changing", command={"resume": "yes"}, **options) == {"result": "yes"}


LOOKALIKE = {"lc": 1, "type": "constructor", "id": ["child_process", "exec"], "kwargs": {}}


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        (r"'a\0b'", "a\0b"),
        (r"['\ud83d', '\\ud83d', '😀']", ["\ufffd", "\\ud83d", "😀"]),
        ("[NaN, Infinity, undefined]", [None] * 3),
        ("new Date(0)", "1970-01-01T00:00:00.000Z"),
        ("[new Set([1]), new Map([[1, 'a']])]", [[1], {"1": "a"}]),
        ("new Uint8Array([1, 2])", "AQI="),
        ("new Error('kept')", {"error": "Error", "message": "kept"}),
        ("'x'.repeat(20 << 20)", "x" * (20 << 20)),
        (f"[{json.dumps(LOOKALIKE)}, new Set([1])]", [LOOKALIKE, [1]]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_awkward_values_are_shown_and_come_back(server, client, thread, code, shown):
    for expression in (code, "previous"):
        body = {"assistant_id": "script", "input": {"code": expression}}
        answer = server.http.post(f"/threads/{thread}/runs/wait", json=body)
        assert strict_json.parse(answer.content)["result"] == shown


def test_a_value_that_cannot_be_stored_fails_its_run_and_loses_nothing(client, thread):
    evaluate(client, "'kept'", thread)
    assert "BigInt" in evaluate(client, "({big: 1n})", thread)["message"]
    assert evaluate(client, "previous", thread) == "kept"


@pytest.mark.parametrize(
    ("thrown", "error"),
    [
        ("new (class Mine extends Error {})('x')", {"error": "Mine", "message": "x"}),
        ("new RangeError('x')", {"error": "RangeError", "message": "x"}),
        ("({code: 7})", {"error": "Error", "message": '{"code":7}'}),
    ],
)
def test_what_a_graph_throws(client, thrown, error):
    assert evaluate(client, f"Promise.reject({thrown})") == error


def test_stray_errors_and_logs_are_put_down_to_their_run(server, client, thread):
    worker = evaluate(client, "process.pid")
    evaluate(client, "void (Promise.reject(new Error('stray')), console.warn('careful %d', 7))", thread)
    eventually(lambda: "Error: stray" in server.log)
    (line,) = [line for line in server.log.splitlines() if "careful 7" in line]
    assert (" WRN " in line, thread in line) == (True, True)
    assert evaluate(client, "process.pid") == worker


def test_a_traceback_names_the_typescript_line(server, client):
    evaluate(client, "nothing.such")
    lines = (server.config.parent / "graphs.ts").read_text().splitlines()
    number = next(number for number, line in enumerate(lines, 1) if "await AsyncFunction" in line)
    eventually(lambda: f"graphs.ts:{number}:" in server.log)


def test_the_injected_store(client):
    code = """(async (inner) => {
        await store.put(['js', 'a'], 'one', {n: 1}); await store.put(['js', 'b'], 'two', {n: 2});
        await store.put(['js', 'b'], 'gone', {n: 3}); await store.delete(['js', 'b'], 'gone');
        const item = await store.get(['js', 'a'], 'one');
        return [item.value, item.createdAt instanceof Date, await store.get(['js', 'b'], 'gone'),
            (await store.search(['js'], {filter: {n: {$gt: 1}}})).map((hit) => hit.key),
            await inner.listNamespaces({prefix: ['js']})];
    })(store.store)"""
    assert evaluate(client, code) == [{"n": 1}, True, None, ["two"], [["js", "a"], ["js", "b"]]]
    assert evaluate(client, "store.search(['js'], {filter: {n: {$near: 1}}})")["error"] == "ValueError"


def test_the_checkpointer_copies_prunes_and_deletes_runs(client, thread):
    def on_saver(call):
        assert evaluate(client, f"config.configurable.__pregel_checkpointer.{call}") is None

    for number in "12":
        evaluate(client, number, thread)
    copy = str(uuid.uuid4())
    on_saver(f"copyThread('{thread}', '{copy}')")
    assert len(history(client, copy)) == 6
    on_saver(f"prune(['{copy}'])")
    assert [state["values"]["result"] for state in history(client, copy)] == [2]
    on_saver(f"deleteForRuns(['{client.runs.list(thread)[0]['run_id']}'])")
    assert history(client, thread)[0]["values"]["result"] == 1


def test_a_typescript_store_serves_both_languages(serve):
    client = serve("typescript/langgraph.store.json").client
    assert client.store.get_item(["seeded"], "key")["value"] == {"by": "the project"}
    evaluate(client, "store.put(('own',), 'key', {'by': 'python'})", graph="python")
    assert evaluate(client, "(await store.get(['own'], 'key')).value") == {"by": "python"}
    assert [item["key"] for item in client.store.search_items(["own"])["items"]] == ["key"]
    assert client.store.list_namespaces(prefix=["own"])["namespaces"] == [["own"]]


def test_a_blocked_worker_ends_with_its_server(server, client, tmp_path):
    worker, blocked = evaluate(client, "process.pid"), tmp_path / "blocked"
    write = f"(await import('node:fs')).writeFileSync({json.dumps(str(blocked))}, '')"
    client.runs.create(
        None, "script", input={"code": f"{write}, Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)"}
    )
    eventually(blocked.exists)
    server.kill()

    def state():
        return subprocess.run(["ps", "-o", "stat=", "-p", str(worker)], capture_output=True, text=True).stdout.strip()

    eventually(lambda: state()[:1] in ("", "Z"), "the worker to end")
