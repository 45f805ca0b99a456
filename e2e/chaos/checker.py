"""Judges what was committed against what the clients were told. Each check yields the violations that it finds."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, groupby, pairwise

import httpx

from chaos.load import STEPS

EVERYTHING = 1000
CUSTOM_EVENTS = [f"{step}.{part}" for step in STEPS for part in range(3)]


def violations(clients, conversations):
    def check(client, conversation):
        try:
            found = list(check_conversation(client, conversation))
        except httpx.HTTPStatusError as error:
            found = [f"it cannot be read: {error.response.text}"]
        return [f"thread {conversation.thread}: {text}" for text in found]

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(chain.from_iterable(pool.map(check, cycle(clients), conversations)))


def check_conversation(client, conversation):
    if conversation.complaint:
        yield f"its client gave up: {conversation.complaint}"
    if not conversation.thread:
        return
    runs = client.runs.list(conversation.thread, limit=EVERYTHING)
    history = client.threads.get_history(conversation.thread, limit=EVERYTHING)[::-1]
    thread = client.threads.get(conversation.thread)
    yield from check_runs(conversation.accepted, runs, thread["status"])
    yield from check_history(history)
    yield from check_turns(conversation.expected, (thread["values"] or {}).get("log", []))
    for events in conversation.streams:
        yield from check_stream(events)


def check_runs(accepted, runs, thread_status):
    statuses = {run["run_id"]: run["status"] for run in runs}
    for run in accepted - statuses.keys():
        yield f"accepted run {run} is lost"
    for run in statuses.keys() - accepted:
        yield f"run {run} exists, and no client was told of it"
    for run, status in statuses.items():
        if status != "success":
            yield f"run {run} is {status}"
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
