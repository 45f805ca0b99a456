"""Readiness, logs, metrics and traces, read with Prometheus's and OpenTelemetry's own parsers."""

import http.server
import json
import re
import threading
import uuid

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from harness import Server, eventually


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.exports.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def collector():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector) as started:
        started.exports = []
        threading.Thread(target=started.serve_forever, daemon=True).start()
        yield started
        started.shutdown()


@pytest.fixture(scope="module")
def server(collector, language):
    env = {
        "LOG_JSON": "true",
        "BG_JOB_MAX_RETRIES": 0,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=red%20one",
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_BSP_SCHEDULE_DELAY": 20,
    }
    with Server("observed", env=env, language=language) as started:
        yield started


def run(server, graph, name, thread=None, headers=None, **options):
    """Returns the ids of a run that has ended."""
    thread = thread or server.client.threads.create()["thread_id"]
    body = {"assistant_id": graph, "input": {"name": name}, **options}
    response = server.http.post(f"/threads/{thread}/runs/wait", json=body, headers=headers)
    assert response.status_code == 200
    run_id = response.headers["Content-Location"].rpartition("/")[2]
    return {"thread_id": thread, "run_id": run_id, "request_id": response.headers["X-Request-Id"]}


def logged(server, **fields):
    def find():
        lines = map(json.loads, server.log.rpartition("\n")[0].split("\n"))
        return next((line for line in lines if fields.items() <= line.items()), None)

    return eventually(find, f"a line with {fields}")


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"cairn_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def trace_headers(flags="01"):
    trace_id = uuid.uuid4().hex
    return trace_id, {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-{flags}"}


def spans_of(collector, trace_id, count):
    def find():
        exports = [ExportTraceServiceRequest.FromString(body) for _, _, body in collector.exports]
        spans = [s for e in exports for r in e.resource_spans for scope in r.scope_spans for s in scope.spans]
        found = {span.name: span for span in spans if span.trace_id.hex() == trace_id}
        return len(found) >= count and found

    return eventually(find, f"{count} spans")


def attributes(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


WAIT = "POST /threads/{thread_id}/runs/wait"


@pytest.mark.long_twin
def test_ready_names_each_dependency(server):
    ready = server.http.get("/ready").json()
    assert (ready["ok"], ready["draining"]) == (True, False)
    assert all(ready["services"][name]["ok"] for name in ("postgres", "workers"))


def test_what_runs_print_at_once_carries_each_one_s_ids(server):
    runs = {}
    for name in ("Ann", "Bo"):
        thread = server.client.threads.create()["thread_id"]
        body = {"assistant_id": "talk", "input": {"name": name}}
        made = server.http.post(f"/threads/{thread}/runs", json=body, headers={"X-Request-Id": f"for-{name}"}).json()
        runs[name] = {"thread_id": thread, "run_id": made["run_id"], "request_id": f"for-{name}"}
    for name, ids in runs.items():
        for printed in ("hello", "stderr", "unfinished"):
            logged(server, msg=f"{printed} {name}", level="INFO", **ids)
        logged(server, msg=f"shop: careful {name}", level="WARN", **ids)
        logged(server, msg="run ended", status="success", graph="talk", **ids)
        logged(server, msg="request", method="POST", status=200, **ids)
    logged(server, msg="raw bytes")


def test_a_failure_is_logged_with_its_ids_and_traceback(server, language):
    line = logged(server, msg="the graph raised KeyError", **run(server, "end", "missing"))
    assert {"python": "raise KeyError", "js": "graphs.ts:"}[language] in line["traceback"]


def test_forwarded_headers_stay_out_of_what_subgraphs_and_models_stream_and_store(server):
    thread = f"/threads/{server.client.threads.create()['thread_id']}"
    body = {"assistant_id": "nested", "input": {"name": "x"}, "stream_subgraphs": True}
    modes = ["values", "updates", "debug", "checkpoints", "tasks", "events", "messages", "messages-tuple", "tools"]
    told = {"x-told": "told-secret"}
    seen = {"stream": server.http.post(f"{thread}/runs/stream", json=body | {"stream_mode": modes}, headers=told).text}
    assert "look_up" in seen["stream"]
    update = server.http.post(f"{thread}/state", json={"values": {"name": "y"}}, headers=told).raise_for_status()
    seen |= {"update": update.text, "log": server.log}
    seen |= {part: server.http.get(thread + part).raise_for_status().text for part in ("", "/history", "/runs")}
    for namespace in set(re.findall(r"event: values\|(outer:\S+)", seen["stream"])):
        inner = server.http.post(f"{thread}/history", json={"checkpoint": {"checkpoint_ns": namespace}, "limit": 9})
        seen["subgraph"] = inner.raise_for_status().text
    assert '"work"' in seen["subgraph"]
    assert [where for where, text in seen.items() if "told-secret" in text] == []


@pytest.mark.long_twin
def test_metrics_count_runs_steps_and_commits(server):
    names = ("step_duration_seconds_count", "checkpoint_bytes_total", "checkpoint_commit_lag_seconds_count")
    steps, written, commits = (metric(server, name) for name in names)
    logged(server, msg="run ended", **run(server, "talk", "Cy"))
    assert metric(server, names[0]) == steps + 2
    assert metric(server, names[1]) > written
    assert metric(server, names[2]) > commits
    assert metric(server, "run_duration_seconds_sum", graph="talk", status="success") >= 0.05
    assert metric(server, "run_wait_seconds_count", graph="talk") >= 1
    assert metric(server, "http_requests_total", route="/threads/{thread_id}/runs/wait", status="200") >= 1
    assert metric(server, "workers") >= 1
    eventually(lambda: metric(server, "workers_resident_bytes") > 1 << 20)
    assert server.http.get("/metrics?format=json").status_code == 422


def test_a_trace_goes_from_the_client_through_the_queue_into_nodes(server, collector, language):
    trace_id, headers = trace_headers()
    ids = run(server, "nested", "private words", headers=headers, after_seconds=0.01)
    spans = spans_of(collector, trace_id, 6)
    names = {span.span_id.hex(): name for name, span in spans.items()} | {"00f067aa0ba902b7": "client"}
    assert {name: names[span.parent_span_id.hex()] for name, span in spans.items()} == {
        WAIT: "client",
        "run nested": WAIT,
        "node outer": "run nested",
        "node work": "node outer",
        "model GenericFakeChatModel": "node work",
        "tool look_up": "node work",
    }
    if language == "python":  # only that project uses OpenTelemetry itself
        assert names[server.client.threads.get(ids["thread_id"])["values"]["current_span"]] == "node work"
    assert attributes(spans["run nested"])["cairn.run_id"] == attributes(spans[WAIT])["cairn.run_id"] == ids["run_id"]
    assert attributes(spans["model GenericFakeChatModel"])["gen_ai.usage.output_tokens"] == 5
    assert spans["run nested"].start_time_unix_nano < spans["node work"].end_time_unix_nano
    logged(server, msg="run ended", trace_id=trace_id, **ids)

    path, sent, body = collector.exports[-1]
    assert (path, sent["x-team"]) == ("/v1/traces", "red one")
    assert attributes(ExportTraceServiceRequest.FromString(body).resource_spans[0].resource)["service.name"] == "shop"
    assert not any(b"private words" in body for _, _, body in collector.exports)


@pytest.mark.parametrize(("name", "error"), [("ask", None), ("secret key", "KeyError")])
@pytest.mark.long_twin
def test_a_span_fails_with_its_node_but_not_with_an_interrupt(server, collector, name, error):
    trace_id, headers = trace_headers()
    run(server, "end", name, headers=headers)
    spans = spans_of(collector, trace_id, 3)
    assert [attributes(spans[span]).get("error.type") for span in ("node last", "run end")] == [error, error]
    assert not any(b"secret key" in body for _, _, body in collector.exports)


@pytest.mark.long_twin
def test_a_trace_that_the_client_does_not_sample_is_not_sent(server, collector):
    (unsampled, headers), (later, later_headers) = trace_headers("00"), trace_headers()
    run(server, "nested", "x", headers=headers)
    run(server, "nested", "x", headers=later_headers)
    spans_of(collector, later, 6)
    assert not any(bytes.fromhex(unsampled) in body for _, _, body in collector.exports)


@pytest.mark.long_twin
def test_metrics_count_a_crash(server):
    logged(server, msg="run ended", status="error", **run(server, "end", "crash"))
    assert metric(server, "worker_exits_total", cause="crashed") >= 1
    eventually(lambda: metric(server, "run_duration_seconds_count", graph="end", status="requeued") >= 1)
