"""Generative UI with the official bundler. The rules of its routes are tested in api/ui_test.go."""

import json
import os
import re

import pytest

import contract
from auth_support import key_of
from harness import PYTHON, ROOT, Server, eventually
from protocol_support import run_node_tests
from small_project import write_project

PREFIX = "/team/agents"
SCRIPTS = ROOT / "e2e" / "js"
# As in the Docker image.
BUNDLER_ON_PATH = {"PATH": f"{SCRIPTS / 'node_modules' / '.bin'}{os.pathsep}{os.environ['PATH']}"}
COMPONENT = 'import "./card.css";\nexport default { card: () => <b>WORD</b> };\n'


def test_in_a_browser_with_auth_behind_a_prefix(serve):
    key = key_of("alice")
    server = serve("ui", env=BUNDLER_ON_PATH | {"MOUNT_PREFIX": PREFIX, "CAIRN_API_KEYS": f"alice:{key}"})
    env = {"CAIRN_TEST_URL": server.url + PREFIX, "CAIRN_TEST_KEY": key}
    run_node_tests(SCRIPTS, "frontends/generative_ui.test.js", env)

    example = contract.operations()["POST /ui/{namespace}"]["requestBody"]["content"]["application/json"]["example"]
    assert server.http.post(f"{PREFIX}/ui/py-agent", json=example, headers={"X-Api-Key": key}).is_success


def write_ui_project(folder, component):
    (folder / "card.css").write_text("b { color: teal }")
    (folder / "card.jsx").write_text(component)
    return write_project(folder, ui={"agent": "./card.jsx"})


@pytest.mark.long
def test_dev_builds_again_after_each_edit(tmp_path):
    project = write_ui_project(tmp_path, 'import "absent-package";')
    with Server(project, command="dev", args=["--python", PYTHON], env=BUNDLER_ON_PATH) as server:

        def serves(file, text, namespace="agent"):
            eventually(lambda: text in server.http.get(f"/ui/{namespace}/entrypoint.{file}").text, f"{text} in {file}")

        refusal = server.http.post("/ui/agent", json={"name": "card"})
        assert refusal.status_code == 501
        for report in (refusal.json()["detail"], server.log):
            assert re.search(r'do not compile.*Could not resolve "absent-package".*card\.jsx:1:7', report, re.DOTALL)
            assert "node:internal" not in report
        assert server.client.runs.wait(None, "agent", input={"messages": []})["messages"][-1]["content"] == "one"

        (project / "card.jsx").write_text(COMPONENT.replace("WORD", "mended"))
        serves("js", "mended")
        (project / "card.css").write_text("b { color: plum }")
        serves("css", "plum")

        config = json.loads(server.config.read_text())
        server.config.write_text(json.dumps(config | {"ui": {"renamed": "./card.jsx"}}))
        serves("js", "__LGUI_renamed", "renamed")
        assert server.http.get("/ui/agent/entrypoint.js").status_code == 404


@pytest.mark.long
def test_dev_installs_the_bundler_and_replicas_serve_the_same_files(tmp_path):
    project = write_ui_project(tmp_path, COMPONENT)
    (project / "card.css").write_text('@import "tailwindcss";')
    args = ["--python", PYTHON, "--data-dir", project / ".cairn"]
    with Server(project, command="dev", args=args) as first:
        tags = first.http.post("/ui/agent", json={"name": "card"}, timeout=280).text
        paths = re.findall(r'"http://[^/]+(/[^"]+)"', tags)
        assert len(paths) == 2, tags
        with Server(project, beside=first, args=args) as second:
            for path in paths:
                current = {"If-None-Match": first.http.get(path).headers["ETag"]}
                assert second.http.get(path, headers=current).status_code == 304
    assert not {"package.json", "node_modules"} & {path.name for path in project.iterdir()}
