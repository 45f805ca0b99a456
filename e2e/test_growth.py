"""Storage grows with what a thread gains, and every old checkpoint still reads back."""

import itertools

import pytest

from harness import ROOT
from sdk_support import new_thread, say, texts


def bytes_on_disk(server):
    query = (
        "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = %s::regnamespace AND relkind = 'r'"
    )
    stats = {} if server.mongo is None else server.mongo.command("dbStats")
    return int(server.sql(query, server.schema)[0][0]) + int(stats.get("dataSize", 0) + stats.get("indexSize", 0))


def bytes_of_records(server):
    return server.sql("SELECT coalesce(sum(length(data)), 0) FROM checkpoint_records")[0][0]


def converse(server, thread, graph, turns):
    for turn in turns:
        # Not the SDK's wait, which spends longer parsing the growing answer than the server does making it.
        body = {"assistant_id": graph, "input": say(f"question {turn}")}
        answer = server.http.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()
        assert b"__error__" not in answer.content, answer.text


def assert_old_checkpoints_are_whole(client, thread, turns, per_turn, every):
    final = client.threads.get(thread)["values"]
    assert len(final["messages"]) == turns * per_turn
    assert texts(final)[::per_turn] == [f"question {turn}" for turn in range(turns)]
    starts = client.threads.get_history(thread, limit=1000, metadata={"source": "input"}, select=["checkpoint"])
    assert len(starts) == turns
    for turn, start in itertools.islice(enumerate(reversed(starts)), 1, None, every):
        values = client.threads.get_state(thread, start["checkpoint"])["values"]
        assert values["messages"] == final["messages"][: turn * per_turn]


@pytest.mark.long_twin
def test_two_hundred_turns_of_chat_take_at_most_5_mb(serve):
    server = serve(ROOT / "bench" / "yardstick")
    empty = bytes_on_disk(server)
    thread = new_thread(server.client)
    converse(server, thread, "chat", range(200))
    used = bytes_on_disk(server) - empty
    print(f"growth of chat: {used:,} bytes for 200 turns")
    assert used <= 5_000_000
    assert_old_checkpoints_are_whole(server.client, thread, 200, 4, every=22)


@pytest.mark.parametrize(
    ("graph", "per_turn"),
    [
        ("agent", 6),
        pytest.param("agent_as_subgraph", 6, marks=pytest.mark.long),
        pytest.param("delta_chat", 2, marks=pytest.mark.long_twin),
    ],
)
@pytest.mark.long
def test_later_turns_cost_no_more_than_earlier_ones(serve, graph, per_turn):
    # A schema of its own: space that another test's rows had freed would hide part of the first half.
    server = serve("growth")
    thread = new_thread(server.client)
    sizes = {bytes_on_disk: [], bytes_of_records: []}
    for turns in (range(0), range(40), range(40, 80)):
        converse(server, thread, graph, turns)
        for measure, taken in sizes.items():
            taken.append(measure(server))
    for measure, taken in sizes.items():
        first, second = (after - before for before, after in itertools.pairwise(taken))
        print(f"growth of {graph}, {measure.__name__}: {first:,} then {second:,}, {second / first:.2f} times")
        assert second <= 1.3 * first
    assert_old_checkpoints_are_whole(server.client, thread, 80, per_turn, every=13)
