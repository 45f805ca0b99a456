"""Judges what was committed against what the clients were told. Each check yields the violations that it finds."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, groupby, pairwise

import httpx

from chaos.load import STEPS, other_user

EVERYTHING = 1000
CUSTOM_EVENTS = [f"{step}.{part}" for step in STEPS for part in range(3)]


def violations(replicas, conversations):
    """`replicas` has, for each replica to read through, a client for each user."""

    def check(clients, conversation):
        found = []
        try:
            for text in check_conversation(clients[conversation.user], conversation):
                found.append(text)
        except httpx.HTTPStatusError as error:
            found.append(f"it cannot be read: {error.response.text}")
        return [f"{'child ' * conversation.is_child}thread {conversation.thread}: {text}" for text in found]

    with ThreadPoolExecutor(len(replicas)) as pool:
        return list(chain.from_iterable(pool.map(check, cycle(replicas), conversations)))


def check_conversation(client, conversation):
    if conversation.complaint:
        yield f"its client gave up: {conversation.complaint}"
    yield from check_privacy(conversation)
    if not conversation.thread:
        return
    runs = client.runs.list(conversation.thread, limit=EVERYTHING)
    history = client.threads.get_history(conversation.thread, limit=EVERYTHING)[::-1]
    thread = client.threads.get(conversation.thread)
    yield from check_runs(conversation.accepted, runs, thread["status"], conversation.refused)
    yield from check_attempts(conversation.attempts, runs)
    yield from check_history(history)
    yield from check_turns(conversation.expected, (thread["values"] or {}).get("log", []))
    for events in conversation.streams:
        yield from check_stream(events)
    if conversation.items:
        stored = client.store.search_items(["notes", conversation.thread], limit=EVERYTHING)["items"]
        yield from check_items(conversation.items, stored)


def check_privacy(conversation):
    user, other = conversation.user, other_user(conversation.user)
    for answer in conversation.trespasses:
        if answer.status != 404:
            yield f"{user} got {answer.status} for a thread of {other}: {answer.request}"
    for answer in conversation.answers + conversation.trespasses:
        if other in answer.text:
            yield f"{user} saw data of {other} in the answer to {answer.request}"
    if other in repr(conversation.streams):
        yield f"{user} saw data of {other} in a stream"


def check_items(acknowledged, stored):
    values = {item["key"]: item["value"] for item in stored}
    for key, value in acknowledged.items():
        if values.get(key) != value:
            yield f"acknowledged item {key} is lost"


def check_attempts(attempts, runs):
    for run in runs:
        if run["run_id"] in attempts and run["attempt"] > attempts[run["run_id"]]:
            yield f"run {run['run_id']} was executed again because the pool was full"


def check_versions(written, versions):
    if lost := sorted(set(written) - {version["version"] for version in versions}):
        yield f"the edited assistant has lost versions {lost}"


def check_cron(cron, runs):
    if cron["last_skip"]:
        yield f"the cron skipped a tick: {cron['last_skip']}"
    elif not runs:
        yield "the cron never fired"
    for run in runs:
        if run["status"] != "success":
            yield f"the cron's run {run['run_id']} is {run['status']}: {run['error']}"


def check_runs(accepted, runs, thread_status, refused=()):
    statuses = {run["run_id"]: run["status"] for run in runs}
    for run in accepted - statuses.keys():
        yield f"accepted run {run} is lost"
    for run in statuses.keys() - accepted:
        yield f"run {run} exists, and no client was told of it"
    for run in runs:
        if run["status"] in ("pending", "running"):
            yield f"run {run['run_id']} never ended: it is {run['status']}"
        elif run["status"] != ("error" if run["run_id"] in refused else "success"):
            yield f"run {run['run_id']} is {run['status']}: {run['error']}"
    if thread_status != "idle":
        yield f"the thread is {thread_status}"


def check_history(history):
    """Two executions at once would give a checkpoint two children, or mix their checkpoints."""
    ids = [state["checkpoint"]["checkpoint_id"] for state in history]
    parents = [(state["parent_checkpoint"] or {}).get("checkpoint_id") for state in history]
    if history and parents != [None, *ids[:-1]]:
        yield "its history is forked"
    stretches = Counter(run for run, _ in groupby(state["metadata"]["run_id"] for state in history))
    for run, count in stretches.items():
        if count > 1:
            yield f"run {run} is interleaved with another"


def check_turns(expected, log):
    answers = Counter((entry.partition(":")[0], entry.partition(" by ")[2]) for entry in log if " by " in entry)
    for (turn, answer), uses in answers.items():
        if uses > 1:
            yield f"in turn {turn}, {answer!r} was used {uses} times"
    if log != expected:
        yield f"its turns are {log}, not {expected}"


def check_stream(events):
    if not events or events[-1].name != "end" or events[-1].data["status"] != "success":
        yield f"a stream ended with {events[-1:]}"
    ids = [event.id for event in events if event.id]
    if ids != sorted(set(ids)):
        yield f"a stream has a duplicate or is out of order: {ids}"
    if events and events[0].name not in ("metadata", "gap"):
        yield f"a stream has an unannounced gap before {events[0]}"
    for before, event in pairwise(events):
        # Within an attempt ids count up by one. Its first and last events are numbered apart.
        if before.id and event.id and event.name not in ("metadata", "end") and event.id != before.id + 1:
            yield f"a stream has an unannounced gap between {before} and {event}"
    custom = [event.data for event in events if event.name == "custom"]
    if all(event.name != "gap" for event in events):
        if missing := set(CUSTOM_EVENTS) - set(custom):
            yield f"a stream has an unannounced gap: it lacks {sorted(missing)}"
        # Only another attempt may say the same again.
        if sum(event.name == "metadata" for event in events) == 1 and len(custom) > len(set(custom)):
            yield f"a stream has a duplicate: {custom}"
