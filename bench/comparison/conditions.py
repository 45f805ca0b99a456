"""The hardware and the versions that a result was taken on."""

import json
import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from comparison.servers import AEGRA_PINS
from compat.servers import PINS
from harness import BINARY, PYTHON


def version_of(program: str) -> str:
    if not shutil.which(program):
        return "not installed"
    printed = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    return re.search(r"\d+\.\d+(\.\d+)?", printed)[0]


def pinned(requirements: Path, package: str) -> str:
    return re.search(rf"^{package}==(.+)$", requirements.read_text(), re.MULTILINE)[1]


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores ({processor}) and {memory:.0f} GiB under {platform.system()}"


def describe(duration: float) -> str:
    cairn = subprocess.run([BINARY, "version"], capture_output=True, text=True, check=True).stdout.split()[1]
    npm = json.loads((PINS / "package.json").read_text())["dependencies"]
    return (
        f"{hardware()}, with timed loops of {duration:g} s. Cairn `{cairn}`, Aegra {pinned(AEGRA_PINS, 'aegra-api')}, "
        f"`langgraph-api` {pinned(PINS / 'requirements.txt', 'langgraph-api')}, "
        f"`@langchain/langgraph-cli` {npm['@langchain/langgraph-cli']}; "
        f"LangGraph {version('langgraph')} on Python {version_of(PYTHON)}, "
        f"LangGraph.js {npm['@langchain/langgraph']} on Node.js {version_of('node')}; "
        f"PostgreSQL {version_of('initdb')}, MongoDB {version_of('mongod')}."
    )
