"""Runs `cairn check` on a server's database."""

import json
import shutil
import subprocess

from harness import BINARY, PROJECTS, PYTHON
from portable_support import environment


def copy_project(name, folder):
    shutil.copytree(PROJECTS / name, folder)
    shutil.copy(PROJECTS / "package.json", folder)
    (folder / "node_modules").symlink_to(PROJECTS / "node_modules")
    return folder


def check(server, config, *args, **env):
    """With --json, the result's `report` is what it printed."""
    command = [BINARY, "check", "--config", config, "--python", PYTHON, *args]
    done = subprocess.run(command, env=environment(server, **env), capture_output=True, text=True, timeout=280)
    if "--json" in args:
        assert done.returncode in (0, 2), done.stderr
        done.report = json.loads(done.stdout)
        assert done.report["ok"] == (done.returncode == 0)
    return done
