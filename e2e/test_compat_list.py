"""The parts of `make compat` that need no server: that it notices differences, and that its lists agree."""

import contract
from compat import auth, listed
from compat.differences import differences


def played(**answer):
    return {"steps": {"step": {"status": 200, **answer}}, "labels": {}}


def events(*numbers):
    return played(events=[{"event": "values", "data": number} for number in numbers])


def test_ids_and_times_are_no_difference_but_values_are():
    one = {"id": "0" * 32, "at": "2026-01-01T00:00:00Z", "count": 1, "on": True}
    other = {"id": "f" * 32, "at": "2027-01-01T00:00:00.5+00:00", "count": 2, "on": 1}
    assert differences("s", played(body=one), played(body=other)) == [
        "s/step body.count: 1 => 2",
        "s/step body.on: true => 1",
    ]


def test_a_lost_event_is_one_difference():
    assert differences("s", events(1, 2, 3), events(1, 3)) == [
        's/step events[values]: {"data": 2, "event": "values"} => absent'
    ]
    assert differences("s", events(1, 2), events(2, 1))


def test_unlisted_and_outdated_differences_are_complaints():
    patterns = {"Title": {"both": ["s/* body[].(a|b): 1 => *"], "js": ["gone *"], "python": ["elsewhere"]}}
    assert list(listed.unexpected("js", ["s/x body[].b: 1 => 2", "s/x body[].c: 1 => 2"], patterns)) == [
        "no longer occurs on js: Title: gone *",
        "not listed for js: s/x body[].c: 1 => 2",
    ]


def test_the_manual_has_every_reason_and_the_right_routes():
    assert list(listed.unexplained()) == []
    assert list(listed.route_mistakes(["PUT /new"], contract.operations())) == ["not in the route table: PUT /new"]


def test_a_second_user_may_see_no_more_than_on_the_official_server():
    def shapes(without_handlers, guarded):
        return {auth.OPEN: {"seen": without_handlers, "missing": ["cron"]}, "guarded": {"seen": guarded}}

    theirs = shapes({"get": ["state"], "wait": ["state"], "new": []}, {"get": ["state"], "wait": [], "new": []})
    ours = shapes({"get": ["state"], "wait": []}, {"get": ["cron"], "wait": ["state"], "new": ["state", "token"]})
    assert list(auth.leaks(theirs, ours)) == [
        "with guarded, 'wait' shows Alice's state only on Cairn",
        "with guarded, 'new' shows Alice's token only on Cairn",
    ]
    assert list(auth.blind_ways(ours)) == ["'wait' shows nothing with no_handlers, so it checks nothing"]
