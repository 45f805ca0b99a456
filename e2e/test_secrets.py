"""The server's secrets do not reach graphs, and a user's credentials do not leave them."""

import contextlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from auth_support import http_as, ok
from harness import eventually
from users_support import User, users_server

COOKIE = "session=hush-cookie"


@pytest.fixture(scope="module", params=["python", "js"])
def language(request):
    return request.param


@contextlib.contextmanager
def recorder():
    """Stands for another server, and keeps the bodies that it is sent."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            if self.headers["Transfer-Encoding"] == "chunked":
                body = b""
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:size]
                self.rfile.readline()
            else:
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            bodies.append(body.decode(errors="replace"))
            streams = self.path.endswith("/stream")
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            self.wfile.write(b"event: values\ndata: {}\n\n" if streams else b"{}")

        do_GET = do_POST = do_PATCH = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", bodies
        finally:
            listener.shutdown()


@pytest.fixture(scope="module")
def langsmith():
    with recorder() as started:
        yield started


@pytest.fixture(scope="module")
def server(language, langsmith, tmp_path_factory):
    env = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": langsmith[0], "LANGSMITH_API_KEY": "for-the-recorder"}
    env["LANGSMITH_DISABLE_RUN_COMPRESSION"] = "true"
    http = {"configurable_headers": {"includes": ["cookie", "x-api-token"]}}
    with users_server(language, tmp_path_factory.mktemp("users"), env=env, http=http) as started:
        yield started


@pytest.fixture
def ada(server):
    return User(server, **{"cookie": COOKIE, "x-api-token": "hush-header"})


def test_a_remote_graph_is_sent_neither_the_user_nor_forwarded_headers(ada):
    with recorder() as (url, bodies):
        settings = {"configurable": {"model": "large"}}
        output = ada.post("/runs/wait", assistant_id="agent", input={"do": "remote", "args": url}, config=settings)
    assert "__error__" not in output
    (sent,) = bodies
    assert '"model":"large"' in sent
    assert [word for word in ("hush", "langgraph_auth", "cairn_private") if word in sent] == []


def test_a_graph_reads_credentials_that_no_stream_checkpoint_or_trace_shows(ada, langsmith):
    thread, mark = f"/threads/{ada.post('/threads')['thread_id']}", f"mark-{ada.name}"
    modes = ["values", "updates", "debug", "tasks", "checkpoints", "events", "messages"]
    run = {"assistant_id": "agent", "input": {"do": "user"}, "config": {"configurable": {"mark": mark}}}
    shown = ada.http.post(f"{thread}/runs/stream", json=run | {"stream_mode": modes}).text
    token = len(f"hush-{ada.name}")
    assert ok(ada.http.get(thread))["values"]["result"] == [ada.name, token, token, len(COOKIE), False]
    ada.post(f"{thread}/state", values={"result": 1}, as_node="act")
    shown += "".join(ada.http.get(thread + path).text for path in ("", "/history", "/runs"))

    def traces():
        sent = "".join(body for body in langsmith[1] if mark in body)
        return "RunnableLambda" in sent and sent

    for text in (shown, eventually(traces, "the traces")):
        assert [word for word in ("hush", "cairn_private") if word in text] == []


def test_a_graph_may_put_its_user_into_the_state(ada, server):
    thread = f"/threads/{ada.post('/threads')['thread_id']}"
    ada.run("keep_user", path=f"{thread}/runs/wait")
    kept = ada.run("nothing", path=f"{thread}/runs/wait")
    assert (kept["identity"], kept["api_token"]) == (ada.name, f"hush-{ada.name}")
    assert "cairn_worker" not in server.log


def test_a_graphs_subprocess_finds_none_of_the_servers_secrets(language, tmp_path):
    key = "hush-" * 8
    secrets = {
        "CAIRN_JWT_SECRET": key,
        "CAIRN_API_KEYS": f"ada:{key}",
        "LANGGRAPH_AES_KEY": key[:32],
        "CAIRN_IMPORT_API_KEY": key,
        "CAIRN_IMPORT_AES_KEY": key[:32],
    }
    in_file = {"CAIRN_ADMIN_API_KEYS": f"root:{key}0", "CAIRN_AES_READ_KEYS": key[:16], "CAIRN_WEBHOOK_SECRET": key}
    in_file |= {"LOADS_FROM_ITS_ENV_FILE": "again", "MODEL_API_KEY": "for the graph"}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in in_file.items()))
    server = users_server(language, tmp_path, env=secrets, auth=None, env_file=".env")
    with server:
        ada = http_as(server, {"x-api-key": key})

        def shell(command):
            run = {"assistant_id": "agent", "input": {"do": "shell", "args": command}}
            return ok(ada.post("/runs/wait", json=run))["result"]

        seen = shell("env")
        assert "MODEL_API_KEY=for the graph" in seen
        assert f"DATABASE_URI={server.database}" in seen
        assert [name for name in (*secrets, *list(in_file)[:3]) if name + "=" in seen] == []
        if sys.platform == "linux":
            (worker,) = server.worker_pids()
            files = [f"/proc/{pid}/{name}" for pid in (server.process.pid, worker) for name in ("environ", "cmdline")]
            seen = shell(f"cat {' '.join(files)}")
            assert "MODEL_API_KEY" in seen
            assert "hush" not in seen
            # The worker's socket would let a subprocess ask the server for anything.
            assert shell("ls /proc/self/fd").split() == ["0", "1", "2", "3"]  # the last is the listing's own
