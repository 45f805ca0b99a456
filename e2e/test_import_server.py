"""`cairn import --from` a live server, and from Aegra's tables, into a Cairn with built-in auth."""

import pytest

from auth_support import bearer, key_of, sdk_as
from harness import PROJECTS, Server, eventually
from moving_support import at, counts, fill, import_from, new_id, say, stock

USERS = {"CAIRN_API_KEYS": ",".join(f"{name}:{key_of(name)}" for name in ("alice", "bob", "carol", "dave"))}


@pytest.fixture(scope="module")
def target():
    with Server("moving", backend="mongo", env=USERS) as started:
        yield started


@pytest.fixture(scope="module")
def source():
    with Server("moving", env=USERS) as started:
        started.alice = sdk_as(started, bearer("alice"))
        started.threads, started.assistant = fill(started.alice)
        yield started


@pytest.fixture(scope="module")
def alice(source, target):
    """Her client for the target, after the import."""
    # Her items come without an owner, so the first import stops at them.
    first = import_from(target, source.url, CAIRN_IMPORT_API_KEY=key_of("alice"))
    assert (first.returncode, counts(first)) == (1, (7, 1, 2, 0)), first.said
    assert "name one with --owner" in first.said
    assert "It does not give earlier checkpoints" in first.said
    assert f'"{source.threads["fan"]}": it has its values, but no longer waits at ["part"]' in first.said
    second = import_from(target, source.url, "--header", f"Authorization: Bearer {key_of('alice')}", "--owner", "alice")
    assert (second.returncode, counts(second), counts(second, "Up to date already")) == (
        0,
        (0, 0, 0, 103),
        (7, 1, 2, 0),
    )
    assert key_of("alice") not in first.said + second.said
    return sdk_as(target, bearer("alice"))


def only(document, keys):
    return {key: document[key] for key in keys.split()}


@pytest.mark.long
def test_threads_have_their_current_state(source, alice):
    for mode, thread in source.threads.items():
        # No API shows what a Send was given, so the import has named that thread instead.
        state = "values" if mode == "fan" else "values next"
        for read, keys in (("get_state", state), ("get", "metadata created_at updated_at")):
            old, new = (only(getattr(client.threads, read)(thread), keys) for client in (source.alice, alice))
            assert new == old


@pytest.mark.long
def test_a_paused_thread_asks_again_and_resumes(source, alice):
    thread = source.threads["review"]
    assert alice.runs.wait(thread, source.assistant)["__interrupt__"][0]["value"] == "approve?"
    values = alice.runs.wait(thread, source.assistant, command={"resume": "yes"})
    assert (values["answers"], values["turns"]) == ([["a draft", "yes"]], 2)


@pytest.mark.long
def test_assistants_crons_and_items_are_equal(source, alice):
    def seen(client):
        items = client.store.search_items([], limit=200)["items"]
        return (
            client.assistants.get(source.assistant),
            [
                only(version, "version name config metadata")
                for version in client.assistants.get_versions(source.assistant)
            ],
            [cron | {"now": None} for cron in client.crons.search()],
            {item["key"]: only(item, "namespace value created_at updated_at") for item in items},
        )

    assert seen(alice) == seen(source.alice)


@pytest.mark.long
def test_a_cron_runs_for_its_owner(source, target, alice):
    [cron] = [cron["cron_id"] for cron in alice.crons.search(assistant_id=source.assistant)]
    target.sql("UPDATE crons SET on_run_completed = 'keep', next_run_date = now() WHERE cron_id = %s", cron)
    alice.crons.create("other", schedule="0 0 29 2 *")  # has the server look at its crons now
    [thread] = eventually(lambda: alice.threads.search(metadata={"cron_id": cron}, status="idle"), "the cron's run")
    [run] = alice.runs.list(thread["thread_id"])
    assert run["kwargs"]["config"]["configurable"]["langgraph_auth_user_id"] == "alice"
    assert thread["values"]["messages"][0]["content"] == "leap"


@pytest.mark.long
def test_another_user_sees_nothing(target, alice):
    bob = sdk_as(target, bearer("bob"))
    assert (bob.threads.count(), bob.crons.count(), bob.store.search_items([])["items"]) == (0, 0, [])
    assert sorted(assistant["name"] for assistant in bob.assistants.search()) == ["desk", "other"]


def test_aegras_users_keep_what_is_theirs(target):
    with stock() as aegra:
        aegra.sql((PROJECTS / "moving" / "aegra.sql").read_text())
        aegra.graph.invoke(say("hello", "review"), at("paused"))
        aegra.graph.invoke(say("hello"), at("before auth") | {"metadata": {"customer": "dave"}})
        aegra.graph.invoke(say("hello"), at("deleted"))
        aegra.store.put(("users", "carol", "notes"), "key", {"hers": True})
        done = import_from(target, aegra.uri, "--owner-key", "customer")
    assert (done.returncode, counts(done)) == (1, (3, 1, 1, 1)), done.said
    assert 'Not imported: cron "broken": schedule' in done.said

    carol, dave = (sdk_as(target, bearer(name)) for name in ("carol", "dave"))
    names = [
        sorted(thread["metadata"]["imported_thread_id"] for thread in user.threads.search()) for user in (carol, dave)
    ]
    assert names == [["paused", "unused"], ["before auth"]]
    assert carol.threads.get(new_id("unused"), include=["ttl"])["ttl"]["ttl_minutes"] == 90
    assert [version["name"] for version in carol.assistants.get_versions(new_id("helper"))] == ["second", "first"]
    [cron] = carol.crons.search()
    assert (cron["assistant_id"], cron["thread_id"], cron["timezone"]) == (
        new_id("helper"),
        new_id("paused"),
        "Asia/Tokyo",
    )
    assert [len(user.store.search_items(["users", "carol"])["items"]) for user in (carol, dave)] == [1, 0]
    resumed = carol.runs.wait(new_id("paused"), new_id("helper"), command={"resume": "yes"})
    assert resumed["answers"] == [["a draft", "yes"]]
