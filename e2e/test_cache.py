"""langgraph_sdk.cache, on two replicas."""

import uuid

import pytest

from harness import Server, eventually


@pytest.fixture(scope="module")
def replicas():
    env = {"LANGGRAPH_AES_KEY": "k" * 32}
    # Neither replica may run the other's runs, or a cache in each process would pass too.
    with Server("cache", env=env, args=["--role", "api"]) as api, Server("cache", env=env, beside=api) as worker:
        yield api, worker


@pytest.fixture
def call(replicas):
    def call(token="ada", replica=0, **request):
        body, headers = {"assistant_id": "cache", "input": request}, {"Authorization": token}
        answer = replicas[replica].http.post("/runs/wait", json=body, headers=headers).json()
        return answer.get("__error__") or answer["result"]

    return call


@pytest.mark.undocumented
def test_a_route_on_one_replica_finds_what_a_graph_stored_on_another(replicas, call):
    value = {"text": "confidential\x00", "list": [1, 2.5, None]}
    assert call(op="get", key="greeting") is None
    call(op="put", key="greeting", value=value)
    assert replicas[0].http.get("/cached/greeting").json() == call(op="get", key="greeting") == value
    stored = str(replicas[0].sql("SELECT encode(key_hash, 'escape'), value::text FROM cache_entries"))
    assert ("greeting" in stored, "confidential" in stored) == (False, False)


def test_auth_handlers_of_both_replicas_share_it(call):
    assert call("ada", 0) == call("ada", 1) != call("bob", 1)


def test_an_entry_expires(replicas, call):
    call(op="put", key="brief", value=1, ttl=600)
    assert call(op="get", key="brief") == 1
    replicas[0].sql("UPDATE cache_entries SET expires_at = expires_at - interval '600 s'")
    assert call(op="get", key="brief") is None


def test_swr_goes_through_each_status(call):
    status, first = call(op="swr", key="profile")
    assert (status, call(op="swr", key="profile", fresh_for=3600)) == ("miss", ["fresh", first])
    assert call(op="get", key="profile") is None

    assert call(op="swr", key="profile") == ["stale", first]
    eventually(lambda: call(op="swr", key="profile", fresh_for=3600)[1] != first, "the refresh")
    _, second = call(op="swr", key="profile", fresh_for=3600)
    status, third = call(op="swr", key="profile", max_age=1e-6)
    assert (status, third in (first, second)) == ("expired", False)


def test_mutate_stores_a_value_or_loads_again(call):
    chosen, fresh = str(uuid.uuid4()), {"op": "swr", "key": "mutated", "fresh_for": 3600}
    assert call(**fresh, mutate=[chosen]) == ["miss", chosen]
    assert call(**fresh) == ["fresh", chosen]
    _, loaded = call(**fresh, mutate=[])
    assert call(**fresh)[1] == loaded != chosen


def test_a_loaders_error_is_logged_only_if_no_caller_gets_it(replicas, call):
    assert call(op="load_badly", key="failing", error="KeyError")["error"] == "KeyError"
    call(op="swr", key="failing")
    assert call(op="load_badly", key="failing", error="OSError") == "stale"
    eventually(lambda: "a loader of the cache raised OSError" in replicas[1].log)
    assert "a loader of the cache raised KeyError" not in replicas[1].log


def test_a_dict_becomes_the_model_whether_it_was_loaded_read_or_given(call):
    assert call(op="dicts") == ["Profile"] * 3


def test_bad_arguments_raise_in_the_caller(call):
    assert call(op="put_object")["error"] == "TypeError"
    assert "max_age" in call(op="swr", key="times", fresh_for=5, max_age=1)["message"]
