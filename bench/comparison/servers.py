"""Starts each server on a copy of the yardstick, with empty databases that commit to disk."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import mongo_support
from compat import servers as official_servers
from harness import BINARY, PYTHON, ROOT, free_port
from infrastructure import Mongo, Postgres, Valkey

YARDSTICK = ROOT / "bench" / "yardstick"
WORKER_MODULES = ROOT / "engines" / "langgraph" / "js" / "node_modules"
AEGRA = ROOT / ".tools" / "aegra"
AEGRA_PINS = Path(__file__).parent / "aegra-requirements.txt"
NO_ACCESS_LOG = {"LOG_LEVEL": "WARNING"}


@dataclass
class Running:
    url: str
    pid: int
    postgres: Postgres | None = None
    mongo: Mongo | None = None

    def resident_mib(self) -> tuple[float, float]:
        """Of the server's own process, and with all that it started."""
        listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,rss="], capture_output=True, text=True, check=True)
        rows = [tuple(map(int, line.split())) for line in listing.stdout.splitlines()]
        kibibytes = {pid: size for pid, _, size in rows}
        family = [self.pid]
        for member in family:
            family += [pid for pid, parent, _ in rows if parent == member]
        return kibibytes[self.pid] / 1024, sum(kibibytes[pid] for pid in family) / 1024

    def checkpoint(self) -> None:
        """Gives every measurement the same starting point for full-page writes."""
        self.postgres.sql("CHECKPOINT")

    def stored_bytes(self) -> tuple[int, int]:
        """In tables and indexes, and written to the WAL or MongoDB's journal so far."""
        [(disk, wal)] = self.postgres.sql(
            "SELECT sum(pg_total_relation_size(relid)), pg_current_wal_insert_lsn() - '0/0' FROM pg_stat_user_tables"
        )
        if self.mongo:
            client = mongo_support.client(self.mongo.uri)
            wal += client.admin.command("serverStatus")["wiredTiger"]["log"]["log bytes written"]
            client.admin.command("fsync")
            disk += int(client.cairn.command("dbStats")["totalSize"])
        return int(disk), int(wal)


@contextlib.contextmanager
def project(language: str, modules: Path = WORKER_MODULES) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cairn-bench-") as name:
        folder = Path(name)
        shutil.copytree(YARDSTICK / language, folder / language)
        config = {"python": "langgraph.json", "js": "langgraph.js.json"}[language]
        shutil.copy(YARDSTICK / config, folder / "langgraph.json")
        if language == "js":
            shutil.copy(YARDSTICK / "package.json", folder)
            (folder / "node_modules").symlink_to(modules)
        yield folder


@contextlib.contextmanager
def cairn(log: Path, language: str = "python", mongo: bool = False, **settings: str) -> Iterator[Running]:
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres(fsync=True))
        mongod = stack.enter_context(Mongo()) if mongo else None
        env = NO_ACCESS_LOG | {"DATABASE_URI": postgres.uri} | settings
        if mongod:
            env |= {"LS_DEFAULT_CHECKPOINTER_BACKEND": "mongo", "LS_MONGODB_URI": f"{mongod.uri}/cairn"}
        folder, port = stack.enter_context(project(language)), free_port()
        command = [BINARY, "serve", "--python", PYTHON, "--host", "127.0.0.1", "--port", str(port)]
        url, process = stack.enter_context(official_servers.launched(command, folder, env, port, log))
        yield Running(url, process.pid, postgres, mongod)


@contextlib.contextmanager
def aegra(log: Path, redis: bool = False) -> Iterator[Running]:
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres(fsync=True))
        folder, port = stack.enter_context(project("python")), free_port()
        env = NO_ACCESS_LOG | {"AEGRA_CONFIG": "langgraph.json", "HOST": "127.0.0.1", "PORT": str(port)}
        env["DATABASE_URL"] = postgres.uri.replace("postgres:", "postgresql:", 1)
        if redis:
            env |= {"REDIS_BROKER_ENABLED": "true", "REDIS_URL": stack.enter_context(Valkey()).uri}
        command = [AEGRA / "bin" / "uvicorn", "aegra_api.main:app", "--host", "127.0.0.1", "--port", str(port)]
        command += ["--no-access-log"]
        url, process = stack.enter_context(official_servers.launched(command, folder, env, port, log, "/live"))
        yield Running(url, process.pid, postgres)


@contextlib.contextmanager
def official(log: Path, language: str) -> Iterator[Running]:
    with (
        project(language, official_servers.INSTALLED / "js" / "node_modules") as folder,
        official_servers.serve_official(language, folder, NO_ACCESS_LOG, log) as (url, process),
    ):
        yield Running(url, process.pid)


def python_for_aegra() -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    on_path = filter(None, (shutil.which(f"python3.{minor}") for minor in range(12, 16)))
    for python in (sys.executable, *on_path, *sorted(pyenv.glob("3.*/bin/python"))):
        check = [python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if subprocess.run(check, capture_output=True).returncode == 0:
            return str(python)
    sys.exit("Aegra needs Python 3.12 or newer on PATH. Install one, or leave Aegra out of --servers.")


def install_aegra() -> None:
    stamp = AEGRA / "installed"
    if stamp.exists() and stamp.read_text() == AEGRA_PINS.read_text():
        return
    print(f"Installing Aegra into {AEGRA}", flush=True)
    subprocess.run([python_for_aegra(), "-m", "venv", "--clear", AEGRA], check=True)
    subprocess.run([AEGRA / "bin" / "pip", "install", "-q", "--no-compile", "-r", AEGRA_PINS], check=True)
    stamp.write_text(AEGRA_PINS.read_text())
