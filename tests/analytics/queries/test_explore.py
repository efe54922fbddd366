from collections import defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from clickstream.analytics import explore, journey
from support import oracle


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def measures(events, sessions):
    return {
        "users": len({event["person"] for event in events}),
        "sessions": len(sessions),
        "page_views": sum(event["event_type"] == "page_view" for event in events),
        "events": len(events),
        "revenue": sum(event["revenue"] or 0 for event in events if event["currency"] != "EUR") / 10_000,
    }


@pytest.mark.parametrize(
    ("seed", "zone", "every", "by"),
    [
        (0, "Europe/Berlin", "hour", "page"),
        (1, "Australia/Lord_Howe", "hour", "device"),
        (2, "Europe/Berlin", "day", "properties.plan"),
        (3, "UTC", "minute", "exit_page"),
        (4, "Asia/Kathmandu", "day", "event_type"),
    ],
)
def test_explore_agrees_with_plain_loops(world, seed, zone, every, by):
    asked = world.question(seed)
    groups = defaultdict(lambda: ([], set()))
    for event in filter(asked.matches, filter(asked.in_range, asked.events)):
        for key in (None, event[by], oracle.bucket(event["timestamp"], every, ZoneInfo(zone))):
            groups[key][0].append(event)
        if asked.in_range(first := event["session"][0]):
            for key in (None, event[by], oracle.bucket(first["timestamp"], every, ZoneInfo(zone))):
                groups[key][1].add(id(first))

    report = explore(world.settings.replace(timezone=zone), every=every, by=by, **asked.arguments)

    found = {None: report["totals"]} | {row.pop("value"): row for row in report["breakdown"]}
    found |= {ms(row.pop("start")): row for row in report["series"]}
    assert found == {key: measures(*group) for key, group in groups.items()}


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.slow
def test_a_journey_is_the_same_by_either_id(world, is_shared):
    """On a shared browser, a person's anonymous events can be in another user's session."""
    device, person = next(
        (e["user_id"], e["person"])
        for e in world.events
        if e["site"] == "blog"
        and e["user_id"] not in (e["person"][1], e["session_user"])
        and is_shared == (e["person"][1] != e["session_user"])
    )
    sessions = defaultdict(list)
    for event in (theirs := [event for event in world.events if event["person"] == person]):
        sessions[event["session_user"], event["session"][0]["timestamp"], event["channel"]].append(event["event_id"])

    for user in (device, person[1]):
        report = journey(world.settings, user, site="blog")
        assert not report["truncated"]
        assert [
            ((s["user_id"], ms(s["started_at"]), s["channel"]), [event["event_id"] for event in s["timeline"]])
            for s in report["sessions"]
        ] == list(sessions.items())

    report = journey(world.settings, device, site="blog", filters=["event_type!=click"], limit=1)
    newest = [event["event_id"] for event in theirs if event["event_type"] != "click"][-1:]
    assert report["truncated"]
    assert [event["event_id"] for s in report["sessions"] for event in s["timeline"]] == newest


def test_an_alias_does_not_merge_signed_in_users(archived):
    settings = archived({"user_id": "ann"}, {"user_id": "bob", "anonymous_id": "ann", "event_type": "alias"})
    for user, theirs in (("ann", "e0"), ("bob", "e1")):
        assert [e["event_id"] for s in journey(settings, user)["sessions"] for e in s["timeline"]] == [theirs]


def test_names_and_values_stay_text(archived):
    hostile = "x' OR 1=1; --$p0"
    settings = archived(
        {"user_id": hostile, "site": hostile, "properties": '{"it\'s/~": "a=b", "cart": {"size": 2}, "a.b": true}'},
        {"site": hostile, "properties": "{not json"},
        {},
    )
    filters = ["properties.it's/=a=b", "properties.cart.size=2", "properties.a.b=true", f"site={hostile}"]
    report = explore(settings, site=hostile, filters=filters[1:], by="properties.it's/~")
    assert [(row["value"], row["events"]) for row in report["breakdown"]] == [("a=b", 1)]
    assert "No event matches" in explore(settings, filters=filters)["notes"][0]
    (session,) = journey(settings, hostile)["sessions"]
    assert session["timeline"][0]["properties"]["cart"] == {"size": 2}


def test_a_journey_can_be_sent_as_json_whatever_another_producer_put_in_properties(archived):
    texts = ['{"name": "a\\ud83d", "size": 1e999, "rate": NaN}', "[1]", "{not json"]
    (session,) = journey(archived(*({"properties": text} for text in texts)), "ann")["sessions"]
    assert [event["properties"] for event in session["timeline"]] == [
        {"name": "a\ufffd", "size": "inf", "rate": "NaN"},
        {"properties": [1]},
        {"properties": "{not json"},
    ]
