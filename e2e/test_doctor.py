"""`cairn init`, `cairn doctor` and `cairn health`, on projects and databases that are sound and that are not."""

import json
import re
import subprocess
import types
import uuid
from urllib.parse import urlsplit

import psycopg
import pytest

from harness import BINARY, PROJECTS, PYTHON, Server, clean_environment, eventually, free_port, shared_database
from proxy import Proxy
from small_project import write_project


def cairn(*args, env=None):
    return subprocess.run(
        [BINARY, *map(str, args)], env=env or clean_environment(), capture_output=True, text=True, timeout=240
    )


def doctor(project, *args, env=None, **variables):
    """Returns the report, having checked that the exit status agrees with it."""
    fresh = clean_environment() | {"DATABASE_URI": shared_database(), "CAIRN_SCHEMA": f"e2e_{uuid.uuid4().hex}"}
    done = cairn("doctor", "--config", project, "--port", 0, "--python", PYTHON, *args, env=(env or fresh) | variables)
    assert done.returncode == bool(lines(done.stdout, "FAIL")), done.stdout + done.stderr
    return done.stdout


def lines(report, verdict):
    return dict(re.findall(rf"^{verdict} +(.+?)  +(.*(?:\n +.*)*)", report, re.MULTILINE))


def answer(server):
    reply = server.client.runs.wait(None, "agent", input={"messages": [{"role": "user", "content": "Hello"}]})
    return reply["messages"][-1]["content"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init") / "my agent"
    assert cairn("init", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def server(project):
    with Server(project) as started:
        yield started


def test_a_new_project_answers(server, project):
    assert answer(server).startswith("You said: Hello")
    assert (project / ".env").stat().st_mode & 0o077 == 0


def test_a_new_typescript_project_answers(serve, tmp_path):
    assert cairn("init", tmp_path, "--language", "typescript").returncode == 0
    (tmp_path / "node_modules").symlink_to(PROJECTS / "node_modules")
    assert answer(serve(tmp_path)).startswith("You said: Hello")


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / ".env").write_text("KEY=mine")
    assert "Left as they were: .env" in cairn("init", tmp_path).stdout
    (tmp_path / "agent.py").unlink()
    again = cairn("init", tmp_path)
    assert (again.returncode, "is a project already" in again.stderr) == (1, True)
    assert ((tmp_path / ".env").read_text(), (tmp_path / "agent.py").exists()) == ("KEY=mine", False)


def test_doctor_writes_beside_a_running_server_and_leaves_nothing(server, project):
    report = doctor(project, "--port", server.port, env=server.env)
    assert {"auth", "interpreter", "graph", "postgres", "schema", "checkpoints", "store"} <= lines(report, "ok").keys()
    assert "in use" in lines(report, "warn")["address"]
    assert server.client.threads.search(metadata={"cairn_doctor": True}) == []
    assert server.sql("SELECT count(*) FROM store_items") == [(0,)]


def test_doctor_neither_upgrades_a_schema_nor_commits_it_to_a_key(server, project):
    report = doctor(project, env=server.env, LANGGRAPH_AES_KEY="k" * 32)
    assert {"migrations", "checkpoints"} <= lines(report, "ok").keys()
    assert server.sql("SELECT count(*) FROM encryption_keys") == [(0,)]
    assert server.sql("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'cairn_doctor_%'") == [(0,)]

    [(newest,)] = server.sql("DELETE FROM migrations WHERE id = (SELECT max(id) FROM migrations) RETURNING version_id")
    try:
        assert "lacks 1 migrations" in lines(doctor(project, env=server.env), "warn")["schema"]
        assert server.sql("SELECT FROM migrations WHERE version_id = %s", newest) == []
    finally:
        server.sql("INSERT INTO migrations (version_id, is_applied) VALUES (%s, true)", newest)


def test_doctor_names_a_mistake_in_the_config(tmp_path):
    write_project(tmp_path, graphs={})
    assert "graphs: must name at least one" in lines(doctor(tmp_path), "FAIL")["config"]


def test_doctor_reports_all_that_fails_and_how_to_mend_it(tmp_path):
    write_project(tmp_path, ui={"agent": "./absent.tsx"})
    (tmp_path / "agent.py").write_text("import not_installed")
    report = doctor(
        tmp_path,
        CAIRN_JWT_JWKS_URL=f"http://127.0.0.1:{free_port()}/keys",
        DATABASE_URI=f"postgres://me:hush@127.0.0.1:{free_port()}/db",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}",
    )
    failures = lines(report, "FAIL")
    assert "absent.tsx does not exist; correct the key ui" in failures.pop("ui")
    assert failures.keys() == {"traces", "auth", "graphs", "postgres"}
    assert all("To mend it: " in text for text in failures.values())
    assert "No module named 'not_installed'" in failures["graphs"]
    assert "hush" not in report


@pytest.mark.long
def test_doctor_writes_to_mongodb_once_it_is_in_use(serve, project):
    server = serve(project, backend="mongo")
    assert "wrote one to mongo" in lines(doctor(project, env=server.env), "ok")["checkpoints"]


def test_doctor_names_a_missing_interpreter_and_database(project):
    uri = urlsplit(shared_database())._replace(path="/absent").geturl()
    failures = lines(doctor(project, "--python", "/no/python", DATABASE_URI=uri), "FAIL")
    assert "/no/python" in failures["interpreter"]
    assert "create the database" in failures["postgres"]


def test_doctor_embeds_with_the_store_s_model(tmp_path):
    write_project(tmp_path, store={"index": {"dims": 3, "embed": "./embed.py:embed"}})
    (tmp_path / "embed.py").write_text("def embed(texts):\n    return [[1.0, 2.0] for _ in texts]")
    assert "dims" in lines(doctor(tmp_path), "FAIL")["store"]


def test_readiness_and_health_follow_the_database(serve, server, project):
    shared = psycopg.conninfo.conninfo_to_dict(shared_database())
    postgres = types.SimpleNamespace(port=int(shared["port"]))
    with Proxy(postgres) as proxy:
        through = shared_database().replace(f":{postgres.port}/", f":{proxy.server_address[1]}/")
        replica = serve(project, beside=server, database=through, args=["--role", "worker"])
        assert cairn("health", "--port", replica.port).returncode == 0

        postgres.port = free_port()
        proxy.cut()
        health = cairn("health", "--port", replica.port)
        services = json.loads(health.stdout)["services"]
        assert (health.returncode, services["postgres"]["ok"], services["workers"]["ok"]) == (1, False, True)
        assert "127.0.0.1" not in health.stdout
        assert replica.http.get("/ok").status_code == 200
        metrics = replica.http.get("/metrics").text
        assert ('cairn_service_up{service="postgres"} 0' in metrics, "cairn_queue_runs" in metrics) == (True, False)

        postgres.port = int(shared["port"])
        eventually(lambda: replica.http.get("/ready").status_code == 200, "the replica to be ready again")
