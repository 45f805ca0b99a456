"""The quickstart as a new user meets it: a copied binary, and no database but the private one."""

import json
import re
import shutil
import subprocess

import harness
from harness import ROOT, eventually


def processes():
    """The parent and the command of each process that still runs, by its id."""
    listing = subprocess.run(["ps", "-Aww", "-o", "pid=,ppid=,stat=,args="], capture_output=True, text=True, check=True)
    rows = [line.split(None, 3) for line in listing.stdout.splitlines()]
    return {int(row[0]): (int(row[1]), row[-1]) for row in rows if not row[2].startswith("Z")}


def descendants(server):
    running, family = processes(), {server.process.pid}
    while children := {pid for pid, (parent, _) in running.items() if parent in family} - family:
        family |= children
    commands = " ".join(running[pid][1] for pid in family)
    assert "cairn-worker" in commands
    assert "checkpointer" in commands, "PostgreSQL's processes were not found"
    return family


def test_an_approval_survives_kill_9_and_no_process_is_left(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "BINARY", shutil.copy(harness.BINARY, tmp_path))
    monkeypatch.chdir(tmp_path)
    project = tmp_path / "quickstart"
    shutil.copytree(ROOT / "examples" / "quickstart", project, ignore=shutil.ignore_patterns(".*"))
    server = serve(project, private=True)

    thread = server.client.threads.create()["thread_id"]
    paused = server.client.runs.wait(thread, "agent", input={"messages": ["Refund order 1001"]})
    (request,) = paused["__interrupt__"][0]["value"]["action_requests"]
    assert (request["name"], request["args"]) == ("refund_order", {"order_id": 1001})

    family = descendants(server)
    server.kill()
    eventually(lambda: not family & processes().keys(), "the killed server's processes to end")

    server.start()
    assert server.client.threads.get(thread)["status"] == "interrupted"
    approval = {paused["__interrupt__"][0]["id"]: {"decisions": [{"type": "approve"}]}}
    result = server.client.runs.wait(thread, "agent", command={"resume": approval})
    assert result["messages"][-1]["content"] == "[scripted model] Refunded $39 for order 1001, a desk lamp."

    family = descendants(server)
    assert server.stop() == 0
    eventually(lambda: not family & processes().keys(), "the stopped server's processes to end")


def test_the_readmes_requests_work_and_approve_once(serve):
    server = serve(ROOT / "examples" / "quickstart")
    script = re.search(r"```sh\n(THREAD=.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    script = script.replace("http://127.0.0.1:8123", server.url)
    twice = f"{script}\necho\n{script[script.rindex('curl') :]}"
    printed = subprocess.run(["sh", "-c", twice], env={**server.env, "no_proxy": "*"}, capture_output=True, check=True)
    first, second = (json.loads(line) for line in printed.stdout.splitlines() if line.strip())
    assert first["messages"][-1]["content"] == "[scripted model] Refunded $39 for order 1001, a desk lamp."
    assert second["__error__"]["error"] == "UnknownInterruptError"
