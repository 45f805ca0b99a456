"""Starts the built binary as a user would, and gives tests the official clients for it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import psycopg
from langgraph_sdk import get_client, get_sync_client

import contract
import mongo_support

ROOT = Path(__file__).parent.parent
PROJECTS = ROOT / "e2e" / "projects"
BINARY = os.environ.get("CAIRN_TEST_BINARY", str(ROOT / "bin" / "cairn"))
PYTHON = os.environ.get("CAIRN_TEST_PYTHON", sys.executable)
BACKEND = os.environ.get("CAIRN_TEST_BACKEND", "postgres")

# Whatever the developer's shell says about databases, tracing or models must not reach a test's server.
UNWANTED = re.compile(
    r"CAIRN_|LS_|MONGODB_|DATABASE_|POSTGRES_|REDIS_|LANGSMITH_|LANGCHAIN_|LANGGRAPH_|BG_JOB_|PORT$|.*_API_KEY$"
)


def shared_database():
    uri = os.environ.get("CAIRN_TEST_DATABASE_URI")
    assert uri, "CAIRN_TEST_DATABASE_URI is not set: run the tests with `make test` or scripts/with-services"
    return uri


def clean_environment():
    return {name: value for name, value in os.environ.items() if not UNWANTED.match(name)}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, what="the condition", timeout=60):
    """Returns the first true result of check."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Server:
    """One replica. `project` is a folder under e2e/projects, or a path to a project or its config.

    It gets a schema of its own, unless `beside` names a replica whose database to share.
    With `private` it has no DATABASE_URI. A value of None in `env` unsets the variable.
    `backend` is postgres or mongo, and `mongo` the URI of another MongoDB server than the shared one.
    """

    def __init__(
        self,
        project,
        *,
        env=None,
        args=(),
        command="serve",
        beside=None,
        database=None,
        private=False,
        backend=None,
        mongo=None,
        language="python",
    ):
        path = PROJECTS / project
        name = {"python": "langgraph.json", "js": "langgraph.js.json"}[language]
        self.config = path / name if path.is_dir() else path
        self.database = None if private else database or (beside.database if beside else shared_database())
        self.schema = "cairn" if private else beside.schema if beside else f"e2e_{uuid.uuid4().hex}"
        self._owns_schema = not (private or beside or database)
        settings = {"DATABASE_URI": self.database, "CAIRN_SCHEMA": self.schema, "CAIRN_WORKERS": "1", **(env or {})}
        settings = self._choose_backend(backend, mongo, beside) | settings
        self.env = {name: str(value) for name, value in (clean_environment() | settings).items() if value is not None}
        self._folder = tempfile.TemporaryDirectory(prefix="cairn-e2e-")
        self._log = Path(self._folder.name) / "log"
        self._log.touch()
        self._command = [BINARY, command, "--config", str(self.config), *map(str, args)]
        if "--data-dir" not in args:
            self._command += ["--data-dir", str(Path(self._folder.name) / "data")]
        if "--python" not in args and command == "serve":
            self._command += ["--python", PYTHON]
        self.process = None
        self.port = 0

    def _choose_backend(self, backend, mongo, beside):
        self.backend = backend or (beside.backend if beside else BACKEND)
        self.mongo = self.mongo_uri = None
        if self.backend != "mongo":
            return {}
        shares = beside is not None and beside.mongo is not None
        self._owns_mongo = not (shares or mongo)
        if shares:
            self.mongo, self.mongo_uri = beside.mongo, beside.mongo_uri
        else:
            server, name = mongo or mongo_support.shared_mongo(), f"e2e_{uuid.uuid4().hex}"
            self.mongo, self.mongo_uri = mongo_support.client(server)[name], mongo_support.database_uri(server, name)
        return {"LS_DEFAULT_CHECKPOINTER_BACKEND": "mongo", "LS_MONGODB_URI": self.mongo_uri}

    def start(self, timeout=120):
        """Starts it, or starts it again on the same port."""
        earlier = len(self.log)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, "--port", str(self.port)],
                env=self.env,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
            )

        def announced():
            assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.log}"
            return re.search(r"http://127\.0\.0\.1:(\d+)[\s\"]", self.log[earlier:].partition("serving")[2])

        self.port = int(eventually(announced, "the server to start", timeout)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        contract.servers[self.port] = self.env.get("MOUNT_PREFIX", "")
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.client = get_sync_client(url=self.url, api_key=None)
        return self

    def async_client(self):
        return get_client(url=self.url, api_key=None)

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def logged(self, message):
        """The records of a JSON log that have this message."""
        # Not splitlines, which also breaks at characters that JSON leaves unescaped.
        return [json.loads(line) for line in self.log.split("\n") if f'"msg":"{message}"' in line]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, timeout=60):
        """Sends SIGTERM and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout)

    def worker_pids(self):
        listing = subprocess.run(["ps", "-Aww", "-o", "pid=,ppid=,args="], capture_output=True, text=True, check=True)
        rows = [line.split(None, 2) for line in listing.stdout.splitlines()]
        return [int(row[0]) for row in rows if row[1:2] == [str(self.process.pid)] and "cairn-worker" in row[2]]

    def sql(self, query, *params):
        """Runs a statement with the server's schema on the search path. It sees MongoDB's records as their table."""
        with psycopg.connect(self.database, autocommit=True, options=f"-c search_path={self.schema}") as connection:
            records = contextlib.nullcontext()
            if self.mongo is not None and mongo_support.TABLE.search(query):
                records = mongo_support.records_as_table(connection, self.mongo)
                query = mongo_support.TABLE.sub("checkpoint_records", query)
            with records:
                cursor = connection.execute(query, params or None)
                return cursor.fetchall() if cursor.description is not None else None

    def close(self):
        contract.servers.pop(self.port, None)
        if self.process is not None and self.process.poll() is None:
            self.kill()
        if self._owns_schema:
            self.sql(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE")
        if self.mongo is not None and self._owns_mongo:
            self.mongo.client.drop_database(self.mongo)
        self._folder.cleanup()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        print(self.log[-20000:])
        self.close()
