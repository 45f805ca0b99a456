"""Webhooks from a real server to a receiver on loopback."""

import base64
import hashlib
import hmac
import http.server
import json
import threading

import pytest

from harness import PROJECTS, Server, eventually
from replicas import Job, new_thread, run_id

KEY = b"a key for these tests and no more"


class Receiver(http.server.ThreadingHTTPServer):
    """It has its port from the start, and refuses connections until `listen`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.requests, self.refusals, self.listening = [], [], False

    def listen(self):
        self.server_activate()
        self.listening = True
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def payload(self):
        eventually(lambda: self.requests, "a webhook", timeout=90)
        return json.loads(self.requests[0][1])

    def __exit__(self, *_):
        if self.listening:
            self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.refusals.pop() if self.server.refusals else 204)
        self.end_headers()


@pytest.fixture(scope="module")
def server():
    with Server("replicas", env={"CAIRN_WEBHOOK_SECRET": "whsec_" + base64.b64encode(KEY).decode()}) as started:
        yield started


@pytest.fixture
def receiver():
    with Receiver() as started:
        started.listen()
        yield started


def project_with(folder, **config):
    graphs = {"steps": f"{PROJECTS / 'replicas' / 'steps.py'}:graph"}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs, **config}))
    return folder


def test_success_is_delivered_once_and_signed(server, receiver, tmp_path):
    job = Job(tmp_path, held=False)
    run = job.create(server, webhook=receiver.url, metadata={"topic": "tides"})
    payload = receiver.payload()
    assert (payload["run_id"], payload["status"], payload["values"]["log"]) == (run_id(run), "success", job.log)
    assert payload["metadata"]["topic"] == "tides"
    assert "error" not in payload
    assert payload["run_started_at"] <= payload["run_ended_at"] <= payload["webhook_sent_at"]
    assert server.http.get(run).json()["status"] == "success"

    eventually(lambda: not server.sql("SELECT 1 FROM webhook_deliveries"), "the outbox to empty")
    ((headers, body),) = receiver.requests
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, hashlib.sha256)).decode()


def test_a_failed_delivery_is_repeated_under_the_same_id(server, receiver, tmp_path):
    receiver.refusals.append(503)
    Job(tmp_path, held=False).create(server, webhook=receiver.url)
    eventually(lambda: len(receiver.requests) == 2, "a second try")
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 1


def test_delivery_survives_a_kill_while_the_receiver_is_down(server, tmp_path):
    with Receiver() as receiver:
        run = Job(tmp_path, held=False).create(server, webhook=receiver.url)
        eventually(lambda: server.sql("SELECT 1 FROM webhook_deliveries WHERE attempt > 0"), "a first try")
        server.kill()
        # Killed in the middle of a try, it would hold the delivery for 45 s.
        server.sql("UPDATE webhook_deliveries SET due_at = least(due_at, now() + interval '1 second')")
        receiver.listen()
        server.start()
        assert receiver.payload()["run_id"] == run_id(run)


def test_by_default_a_loopback_url_is_refused_and_no_run_is_made(serve, receiver, tmp_path):
    server = serve(project_with(tmp_path))
    thread = new_thread(server)
    for url in (receiver.url, receiver.url.replace("127.0.0.1", "localhost"), "/ok", "not a url"):
        response = server.http.post(f"/threads/{thread}/runs", json=Job(tmp_path).body(webhook=url))
        assert response.status_code == 422
        assert "webhook" in response.json()["detail"]
    assert server.client.runs.list(thread) == []


def test_disable_webhooks_sends_none(serve, receiver, tmp_path):
    config = {"http": {"disable_webhooks": True}, "webhooks": {"url": {"disable_loopback": False}}}
    server = serve(project_with(tmp_path, **config))
    job = Job(tmp_path, held=False)
    assert server.client.runs.wait(None, "steps", input=job.input, webhook=receiver.url)["log"] == job.log
    # A webhook is in the outbox from the run's end until the receiver has it.
    assert server.sql("SELECT 1 FROM webhook_deliveries") == []
    assert receiver.requests == []
