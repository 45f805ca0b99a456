"""Fills a server with a shop's day of work for the console to show, and runs the scripts of web/test against it.

As a program it takes a screenshot of every view:  scripts/with-services python e2e/console_support.py FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, Server, clean_environment

RETURNS = """Here is how returns work for **order 1001**:

| Item | Paid | Return by |
|---|---|---|
| Desk lamp | $39 | 14 January |
| Spare bulb | $6 | 14 January |

1. Print the label from your [order page](https://shop.example/orders/1001).
2. Write `RMA-1001` on the box, and leave it at any depot."""


def run(server, assistant, given, thread=None, **metadata):
    thread = thread or server.client.threads.create(metadata=metadata)["thread_id"]
    server.client.runs.wait(thread, assistant, input=given, raise_error=False, config={"recursion_limit": 2000})
    return thread


def chat(server, *texts, thread=None, **metadata):
    for text in texts:
        thread = run(server, "support", {"messages": [{"role": "user", "content": text}]}, thread, **metadata)
    return thread


def damaged_chat(server):
    """A bit is flipped in its newest checkpoint."""
    thread = chat(server, "Where is order 1001? It was due on Friday.", "And order 1002?")
    server.sql(
        """UPDATE checkpoint_records SET data = set_byte(data, 20, get_byte(data, 20) # 1)
           WHERE (storage_key, seq) = (
               SELECT storage_key, max(seq) FROM checkpoint_records JOIN threads USING (storage_key)
               WHERE thread_id = %s AND kind = 1 GROUP BY storage_key)""",
        thread,
    )
    return thread


def forked_chat(server):
    threads = server.client.threads
    thread = chat(server, "My lamp arrived with a cracked shade. Can I send it back?", user="ada", channel="email")
    answer = threads.get(thread)["values"]["messages"][-1]
    threads.update_state(thread, {"messages": [answer | {"content": RETURNS}]})
    chat(server, "Thanks. And where is order 1002?", thread=thread)
    fork_at = threads.get_state(thread)["checkpoint"]["checkpoint_id"]
    for order in (1002, 1001):
        question = {"messages": [{"role": "user", "content": f"Please refund order {order}."}]}
        server.client.runs.wait(thread, "support", input=question, checkpoint_id=fork_at)
    return thread


def versioned_assistant(server):
    assistants = server.client.assistants
    context = {"model": "small", "tone": "formal", "refund_limit": 50}
    made = assistants.create("support", name="Support, Europe", description="Answers shoppers by mail", context=context)
    assistants.update(made["assistant_id"], context=context | {"tone": "warm"})
    assistants.update(made["assistant_id"], context=context | {"model": "large", "tone": "warm", "refund_limit": 200})
    return made["assistant_id"]


def seed(server, scratch):
    """Returns the ids of what it made, by name."""
    client = server.client
    ids = {"assistant": versioned_assistant(server), "damaged": damaged_chat(server)}
    for number, text in enumerate(
        ["Where is order 1002?", "Has order 1001 shipped yet?", "Do you deliver on Sundays?"]
    ):
        chat(server, text, user=f"shopper-{number}")
    ids["report"] = run(server, "research", {"topic": "cobalt prices", "sources": 3}, title="Cobalt prices, weekly")
    run(server, "research", {"topic": "battery recycling", "review": True}, title="Battery recycling in the EU")
    ids["failed"] = run(server, "research", {"topic": "paywalled freight rates"}, title="Freight rates to Rotterdam")
    ids["failedRun"] = client.runs.list(ids["failed"])[0]["run_id"]
    ids["retried"] = run(server, "research", {"topic": f"crash-once {scratch}/crashed"}, title="Lithium supply")
    ids["retriedRun"] = client.runs.list(ids["retried"])[0]["run_id"]
    ids["long"] = run(server, "long_chat", {"steps": 998, "turns": 200})
    ids["forked"] = forked_chat(server)

    brief = {"input": {"topic": "cobalt prices"}, "on_run_completed": "keep"}
    ids["cron"] = client.crons.create("research", schedule="30 7 1 1 *", timezone="Europe/Paris", **brief)["cron_id"]
    client.crons.create("research", schedule="0 18 * * mon-fri", timezone="America/New_York", enabled=False, **brief)
    client.crons.create("research", schedule="@every 6h", **brief)
    for namespace, key, value in [
        ("users.ada.preferences", "contact", {"channel": "email", "language": "en", "quiet_hours": [22, 7]}),
        ("users.ada.memories", "lamp", {"text": "Her desk lamp arrived with a cracked shade", "order": 1001}),
        ("users.grace.preferences", "contact", {"channel": "sms", "language": "fr", "account": 2**63 - 1}),
        ("policies", "returns", {"days": 30, "text": "Unused items can be sent back within 30 days"}),
    ]:
        client.store.put_item(namespace.split("."), key, value)
    return ids


def add_past_runs(server, thread):
    """Repeats the thread's run over the past day, with more by day than by night and a few that fail."""
    server.sql(
        """INSERT INTO runs (run_id, thread_id, assistant_id, status, metadata, kwargs, multitask_strategy, attempt,
                             error, due_at, created_at, started_at, updated_at)
           SELECT gen_random_uuid(), thread_id, assistant_id, outcome, metadata, kwargs, multitask_strategy, 1,
                  CASE outcome WHEN 'error' THEN '{"error": "RateLimitError", "message": "Slow down"}'::json END,
                  at, at, at, at + (0.4 + 4 * random() ^ 3) * interval '1 second'
           FROM runs, LATERAL (
               SELECT now() - n * interval '17 seconds' - interval '2 minutes' AS at,
                      CASE WHEN random() < 0.02 THEN 'interrupted'
                           WHEN random() < CASE WHEN n BETWEEN 1500 AND 1750 THEN 0.3 ELSE 0.01 END THEN 'error'
                           ELSE 'success' END AS outcome
               FROM generate_series(1, 5000) n WHERE random() < 0.6 + 0.38 * sin(n / 800.0)) past
           WHERE thread_id = %s""",
        thread,
    )


def browse(arguments, **settings):
    """Runs Node.js in web/test. The scripts find the settings in CAIRN_TEST_CONSOLE."""
    with tempfile.TemporaryDirectory() as scratch:
        env = clean_environment() | {"CAIRN_TEST_CONSOLE": json.dumps(settings), "TMPDIR": scratch}
        command, folder = ["node", *arguments], ROOT / "web" / "test"
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


if __name__ == "__main__":
    with Server("console") as started, tempfile.TemporaryDirectory() as temporary:
        made = seed(started, temporary)
        add_past_runs(started, made["retried"])
        browse(["screenshots.js", str(Path(sys.argv[1]).resolve())], url=started.url, ids=made)
