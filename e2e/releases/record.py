"""Has a released binary write a database and an archive in each variant. Run it with scripts/record-release."""

import argparse
import json
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import harness
from auth_support import http_as, ok, sdk_as
from harness import Server, eventually
from releases.dataset import FOLDER, VARIANTS, Dataset, say

SETTINGS = {"HOLD_SLOW_RUNS": "1", "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": "0.05", "CAIRN_DURABILITY": "sync"}
# The time that is left, once the first cron exists, to stop the last server before that cron fires.
CRON_DELAY = timedelta(seconds=30)


def new_thread(client, name):
    return client.threads.create(metadata={"name": name})["thread_id"]


def head(client, thread):
    return client.threads.get_state(thread)["checkpoint"]["checkpoint_id"]


def write_assistant(client, graph):
    """Three versions, of which the second is in use."""
    made = client.assistants.create(graph, name="Clerk", config={"configurable": {"tone": "curt"}})
    for tone in ("warm", "stern"):
        client.assistants.update(made["assistant_id"], config={"configurable": {"tone": tone}}, metadata={"tone": tone})
    client.assistants.set_latest(made["assistant_id"], 2)
    return {"assistant": made["assistant_id"]}


def edit_default_assistant(admin, graph):
    (default,) = admin.assistants.search(graph_id=graph)
    admin.assistants.update(default["assistant_id"], description="Edited by an admin")
    return {"default_assistant": default["assistant_id"]}


def write_fork(client, graph):
    """The first message is long, so that later values are stored as deltas and the state apart from its thread."""
    thread = new_thread(client, "fork")
    client.runs.wait(thread, graph, input=say("trunk " + " ".join(f"né{number}" for number in range(300))))
    trunk, tips = head(client, thread), {}
    for branch in ("left", "right"):
        client.runs.wait(thread, graph, input=say(branch), checkpoint_id=trunk)
        tips[branch] = head(client, thread)
    client.threads.update_state(thread, {"log": ["edited"]}, as_node="reply")
    return {"fork": thread, "tips": tips | {"right": head(client, thread)}}


def write_pause(client, graph):
    thread = new_thread(client, "paused")
    (pause,) = client.runs.wait(thread, graph, input=say("ask"))["__interrupt__"]
    return {"paused": thread, "interrupt": pause["id"]}


def write_items(client):
    client.store.put_item(["notes", "drinks"], "tea", {"text": "green tea", "stars": 5, "tags": ["hot", "né"]})
    client.store.put_item(["notes", "drinks"], "coffee", {"text": "black coffee", "stars": 2})
    client.store.put_item(["notes", "food"], "cake", {"text": "lemon cake", "stars": 4})


def start_slow_run(client, graph):
    """The server is stopped in the middle of it, as in an upgrade, and so puts it back in the queue."""
    thread = new_thread(client, "handed over")
    run = client.runs.create(thread, graph, input=say("slow"))
    eventually(lambda: client.threads.get_state(thread)["next"] == ["reply"], "the slow run's first step")
    return {"handed_over": {"thread_id": thread, "run_id": run["run_id"]}}


def write_waiting_work(client, assistant, tick):
    """The cron is yearly. Its tick passes while no server runs, so it fires once whenever the data is opened."""
    run = client.runs.create(new_thread(client, "queued"), assistant, input=say("queued"))
    schedule = f"{tick.second} {tick.minute} {tick.hour} {tick.day} {tick.month} *"
    cron = client.crons.create_for_thread(new_thread(client, "cron"), assistant, schedule=schedule, input=say("tick"))
    return {"queued": {"thread_id": run["thread_id"], "run_id": run["run_id"]}, "cron": cron}


def reads(http, made):
    """The requests whose answers must not change. They leave out the threads that go on unasked."""
    for thread in (f"/threads/{made['fork']}", f"/threads/{made['paused']}"):
        yield "GET", thread, None
        yield "GET", f"{thread}/state?subgraphs=true", None
        yield "GET", f"{thread}/runs", None
        yield "POST", f"{thread}/history", {"limit": 1000}
    for tip in made["tips"].values():
        yield "GET", f"/threads/{made['fork']}/state/{tip}", None
    (task,) = ok(http.get(f"/threads/{made['paused']}/state"))["tasks"]
    subgraph = {"checkpoint_ns": task["checkpoint"]["checkpoint_ns"]}
    yield "POST", f"/threads/{made['paused']}/history", {"limit": 1000, "checkpoint": subgraph}
    yield "POST", "/threads/search", {"status": "interrupted", "sort_by": "created_at"}
    yield "POST", "/threads/search", {"values": {"log": ["heard ask"]}, "sort_by": "created_at"}
    yield "POST", "/threads/search", {"metadata": {"name": "fork"}, "sort_by": "created_at"}
    for assistant in (made["assistant"], made["default_assistant"]):
        yield "GET", f"/assistants/{assistant}", None
        yield "POST", f"/assistants/{assistant}/versions", {}
    yield "GET", "/store/items?namespace=notes.drinks&key=tea", None
    yield "POST", "/store/items/search", {"namespace_prefix": ["notes"], "filter": {"stars": {"$gte": 4}}}
    yield "POST", "/store/items/search", {"namespace_prefix": ["notes"], "query": "coffee", "limit": 1}
    yield "POST", "/store/namespaces", {"prefix": ["notes"]}


def record(dataset):
    """Returns the time at which the crons are due."""
    manifest = [{"graph": graph} for graph in ("python", "js")]
    env = SETTINGS | dataset.env
    with Server("released", backend=dataset.backend, env=env) as server:
        client, admin = sdk_as(server, dataset.credentials()), sdk_as(server, dataset.credentials("root"))
        write_items(client)
        for made in manifest:
            made |= edit_default_assistant(admin, made["graph"])
            for write in (write_assistant, write_fork, write_pause, start_slow_run):
                made |= write(client, made["graph"])
        assert server.stop() == 0
        # A replica in this role executes no runs, so they stay in the queue.
        with Server("released", beside=server, env=env, args=["--role", "api"]) as api:
            tick, http = datetime.now(UTC) + CRON_DELAY, http_as(api, dataset.credentials())
            for made in manifest:
                made |= write_waiting_work(sdk_as(api, dataset.credentials()), made["assistant"], tick)
                made["answers"] = [
                    {"request": [method, path, body], "answer": ok(http.request(method, path, json=body))}
                    for method, path, body in reads(http, made)
                ]
            assert api.stop() == 0
        assert server.sql("SELECT 1 FROM crons WHERE last_run_date IS NOT NULL") == [], "a cron has fired too early"
        dataset.write("manifest.json", json.dumps(manifest))
        dataset.dump(server)
        export = [harness.BINARY, "export", "--config", server.config, dataset.archive]
        subprocess.run(export, env=server.env, check=True)
        dataset.archive.chmod(0o644)
    return tick


def main():
    parser = argparse.ArgumentParser(prog="scripts/record-release", description=__doc__)
    parser.add_argument("binary", type=Path, help="the released cairn")
    parser.add_argument("release", help="its version or commit, which names the folder")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    if (FOLDER / arguments.release).exists():
        parser.error(f"{FOLDER / arguments.release} exists, and a release's data is never written again")
    harness.BINARY = str(arguments.binary.resolve())
    (FOLDER / arguments.release).mkdir()
    last_tick = max(record(Dataset(arguments.release, variant)) for variant in VARIANTS)
    print("Waiting until the crons are due")
    time.sleep(max(0, last_tick.timestamp() - time.time()))


if __name__ == "__main__":
    main()
