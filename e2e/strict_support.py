"""A server on the `strict` project, in both languages, for tests of what a graph refuses."""

import pytest

from probed import Probed

DURABILITIES = [pytest.param("sync", marks=pytest.mark.long), "async", "exit"]


@pytest.fixture(scope="module", params=["python", "js"])
def server(request):
    with Probed("strict", language=request.param, BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS=0) as started:
        started.language = request.param
        yield started


@pytest.fixture
def thread(server):
    return server.thread()


FIXTURES = server, thread


def row(thread):
    return thread.server.client.threads.get(thread.id)


def history(thread):
    return thread.server.client.threads.get_history(thread.id, limit=100)


def everything(thread):
    """All that clients can read of a thread, but for its times."""
    shown = {key: row(thread)[key] for key in ("status", "error", "values", "interrupts")}
    return shown, thread.server.client.threads.get_state(thread.id, subgraphs=True), history(thread)


def questions(thread):
    """The ids of the pending interrupts, by what they ask."""
    return {item["value"]: item["id"] for item in thread.state()["interrupts"]}


def answer(thread, graph, answers, **request):
    ids = questions(thread)
    return thread.wait(graph, command={"resume": {ids[asked]: given for asked, given in answers.items()}}, **request)


def flag(thread, name):
    return thread.server.probes / f"{thread.id}.{name}"
