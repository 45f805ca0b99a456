"""The cairn command: what it prints, and how it explains what keeps it from starting."""

import contextlib
import re
import socket
import subprocess
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BINARY, PYTHON, Server, clean_environment
from small_project import write_project


@pytest.fixture
def unstarted(tmp_path):
    """A server with a project and an empty schema."""
    with contextlib.closing(Server(write_project(tmp_path))) as server:
        yield server


def cairn(*args, env=None, cwd=None):
    env = env or clean_environment()
    return subprocess.run([BINARY, *map(str, args)], env=env, cwd=cwd, capture_output=True, text=True, timeout=120)


def complaint(server, *args, **env):
    """Why it would not serve."""
    result = cairn("serve", "--config", server.config, "--port", 0, "--python", PYTHON, *args, env=server.env | env)
    assert result.returncode == 1, result.stderr
    assert "goroutine" not in result.stderr
    return result.stderr


def test_version_and_help():
    assert re.fullmatch(r"cairn \S+ \(go.+\)\n", cairn("version").stdout)
    assert cairn("--version").stdout == cairn("version").stdout
    assert "absent.json" in cairn("dev", "--no-browser", "--allow-blocking", "--config", "absent.json").stderr
    assert {"dev", "serve", "migrate", "version"} <= set(cairn().stdout.split())
    unknown = cairn("serve", "--nope")
    assert unknown.returncode != 0
    assert "--nope" in unknown.stderr


def test_migrate_needs_no_project_and_can_be_repeated(unstarted, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("empty")
    first, second = (cairn("migrate", env=unstarted.env, cwd=elsewhere) for _ in range(2))
    assert re.search(r"\([1-9]\d* migrations applied", first.stdout), first.stderr
    assert "(0 migrations applied" in second.stdout
    assert unstarted.sql("SELECT count(*) FROM threads") == [(0,)]


def test_two_servers_start_together_on_an_empty_database(unstarted):
    with contextlib.closing(Server(unstarted.config, beside=unstarted)) as other, ThreadPoolExecutor() as pool:
        for server in list(pool.map(Server.start, [unstarted, other])):
            assert server.client.assistants.count() == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n"graphs": {,}}', "line 2"),
        ("{}", "graphs: .*required"),
        ('{"graphs": {"a": "./none.py:graph"}}', r"graphs\.a: .*none\.py does not exist"),
        ('{"graphs": {"a": "./agent.py"}}', r"graphs\.a: .*colon"),
        ('{"graphs": {"a": "./agent.py:graph"}, "env": 1}', "env: .*env file"),
        ('{"graphs": {"a": "./agent.py:graph"}, "env": {"CAIRN_WORKERS": "many"}}', r"env\.CAIRN_WORKERS: .*number"),
        ('{"graphs": {"a": "./agent.py:graph"}, "priority": {"path": "./a.py:b"}}', "priority: not supported"),
    ],
)
def test_a_mistake_in_the_config(unstarted, text, expected):
    unstarted.config.write_text(text)
    assert re.search(f"{re.escape(str(unstarted.config))}: .*{expected}", complaint(unstarted))


def test_no_config(tmp_path):
    assert re.search(r"langgraph\.json: .*--config", cairn("serve", "--port", 0, cwd=tmp_path).stderr)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("\nimport not_installed", r'agent\.py", line 2.*No module named .not_installed'),
        ("def (", r'agent\.py", line 1.*SyntaxError'),
        ("other = 1", "(no|not) .*graph"),
    ],
)
def test_a_graph_that_does_not_load(unstarted, source, expected):
    unstarted.config.with_name("agent.py").write_text(source)
    assert re.search(rf"langgraph\.json: graphs\.agent.*{expected}", complaint(unstarted), re.DOTALL)


def test_a_python_without_langgraph(unstarted, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    assert re.search("--python: .*bare.* pip install langgraph", complaint(unstarted, "--python", tmp_path / "bare"))


def test_a_port_in_use(unstarted):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert re.search(f":{port}.*in use.*--port", complaint(unstarted, "--port", port))


def test_no_postgresql_installed(unstarted, tmp_path):
    """The system's own cannot be hidden, so the only one on offer is made too old."""
    for name in ("postgres", "initdb"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 9.6'\n")
        (tmp_path / name).chmod(0o755)
    message = complaint(unstarted, DATABASE_URI="", CAIRN_POSTGRES_BIN=str(tmp_path))
    assert re.search(r"PostgreSQL 15 or newer.*Install it with:\s+[^\n]*postgresql.*DATABASE_URI", message, re.DOTALL)
