"""Installs the official dev servers, and starts them and Cairn on copies of one project."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from harness import PROJECTS, ROOT, Server, clean_environment, eventually, free_port

PINS = Path(__file__).parent / "official"
INSTALLED = ROOT / ".tools" / "official"

FLOWS = "steps ask fail gated ask_both nested shallow_ask nested_fail chat nested_chat tools settings"
PROTOCOL = "agent custom"
FILES = {"python": ("graphs.py", "graphs.py"), "js": ("graphs.ts", "graphs.mjs")}

QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}


def install(language):
    folder = INSTALLED / language
    pins = PINS / {"python": "requirements.txt", "js": "package-lock.json"}[language]
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == pins.read_text():
        return
    print(f"Installing the official {language} server into {folder}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    if language == "python":
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", "--no-compile", "-r", pins], check=True)
    else:
        shutil.copytree(PINS, folder)
        subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=folder, check=True)
    stamp.write_text(pins.read_text())


def write_config(language, folder, config):
    config = {"dependencies": ["."]} | config
    if language == "js":
        config["node_version"] = "20"
        for file in ("shared.ts", "package.json"):
            shutil.copy(PROJECTS / file, folder)
        (folder / "node_modules").symlink_to(INSTALLED / "js" / "node_modules")
    (folder / "langgraph.json").write_text(json.dumps(config))


@contextlib.contextmanager
def project(language):
    """A copy, because the official servers write their data beside the config."""
    with tempfile.TemporaryDirectory(prefix="cairn-compat-") as name:
        folder, graphs = Path(name), {}
        for source, names, file in zip(("flows", "protocol"), (FLOWS, PROTOCOL), FILES[language], strict=True):
            (folder / source).mkdir()
            shutil.copy(PROJECTS / source / file, folder / source)
            graphs |= {graph: f"./{source}/{file}:{graph}" for graph in names.split()}
        write_config(language, folder, {"graphs": graphs})
        yield folder


@contextlib.contextmanager
def cairn(language):
    with project(language) as folder:
        server = Server(folder / "langgraph.json", env={"GATES": folder})
        try:
            yield server.start().url, folder
        finally:
            server.close()


@contextlib.contextmanager
def dead_end():
    """Variables that send calls for other hosts to a port that is held here and refuses them."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        yield proxies | {name.upper(): value for name, value in proxies.items()} | {"LANGSMITH_ENDPOINT": url}


@contextlib.contextmanager
def launched(command, folder, env, port, log, probe="/ok"):
    """Yields the URL and the process of a server that is kept from other hosts, and ends with all that it started."""
    url = f"http://127.0.0.1:{port}"
    with dead_end() as offline, log.open("w") as output:
        env = clean_environment() | QUIET | offline | env
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams)

        def ready():
            assert process.poll() is None, f"the server exited: see {log}"
            with contextlib.suppress(httpx.TransportError):
                return client.get(probe).is_success

        try:
            # With custom auth, the JS server asks for credentials here too.
            with httpx.Client(base_url=url, headers={"Authorization": "Bearer probe"}, trust_env=False) as client:
                eventually(ready, f"the server that logs to {log}", 300)
            yield url, process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def serve_official(language, folder, env, log=None):
    """Launches an official server for the project in a folder."""
    program = {"python": "bin/langgraph", "js": "node_modules/.bin/langgraphjs"}[language]
    port = free_port()
    command = [INSTALLED / language / program, "dev", "--host", "127.0.0.1", "--port", str(port), "--no-browser"]
    command += ["--no-reload", "--n-jobs-per-worker", "10", *(["--allow-blocking"] if language == "python" else [])]
    return launched(command, folder, env, port, log or INSTALLED / f"{language}.log")


@contextlib.contextmanager
def official(language):
    with project(language) as folder, serve_official(language, folder, {"GATES": str(folder)}) as (url, _):
        yield url, folder
