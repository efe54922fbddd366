import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from clickstream.analytics import paths
from clickstream.common.errors import WrongChoice
from support.oracle import MINUTE, NONE
from support.people import START

BEGAN = datetime.fromtimestamp(START / 1000, UTC)


def is_view(event):
    return event["event_type"] == "page_view"


STEPS = {
    "/": lambda event: is_view(event) and event["page"] == "/",
    "/*": lambda event: is_view(event) and event["page"].startswith("/"),
    "identify": lambda event: event["event_type"] == "identify",
    "/* where properties.plan=pro": lambda event: STEPS["/*"](event) and event["properties.plan"] == "pro",
    "click where properties.plan!=pro": lambda e: e["event_type"] == "click" and e["properties.plan"] != "pro",
    "purchase": lambda event: event["event_type"] == "purchase",
}


def value(event):
    return event["page"] if is_view(event) and event["page"] != NONE else event["event_type"]


@pytest.mark.parametrize("seed", range(14))
def test_agrees_with_plain_loops(world, seed):
    asked, step, before = world.question(seed), list(STEPS)[seed % len(STEPS)], seed % 4 > 1
    skip = ["click"] * (seed % 3 == 1)

    def matches(event):
        return STEPS[step](event) and asked.matches(event)

    sessions, people = defaultdict(list), defaultdict(list)
    for event in asked.events:
        if STEPS[step](event) or event["event_type"] not in ("identify", "page_ping", *skip):
            sessions[id(event["session"])].append(event)
    for events in sessions.values():
        events, person = events[::-1] if before else events, None
        for event, following in zip(events, [*events[1:], None], strict=True):
            if matches(event) and asked.in_range(event):
                person = event["person"]
            if following and (value(following) == value(event) or (matches(event) and matches(following))):
                continue
            if person:
                people[value(following) if following else "(entry)" if before else "(exit)"].append(person)
            person = None
    total = sum(map(len, people.values()))
    expected = [
        {"value": name, "count": len(found), "users": len(set(found)), "share": len(found) / total}
        for name, found in sorted(people.items(), key=lambda row: (-len(row[1]), row[0]))
    ]

    row = expected[0]["value"] if seed % 5 == 0 else None
    report = paths(world.settings, step, before=before, skip=skip, value=row, limit=1000, **asked.arguments)
    assert (report["paths"], report["total"]) == (expected, total)
    assert report["users"] == len(set().union(*people.values())) > 0
    if row:
        assert {(person["site"], person["person_id"]) for person in report["people"]} == set(people[row])


def test_worked_numbers(archived):
    def visit(user, *steps, at=0):
        for n, step in enumerate(steps, at):
            event = {"url": f"https://shop.example{step}"} if step.startswith("/") else {"event_type": step}
            link = {"event_type": "click", "properties": json.dumps({"href": "/cart"})}
            yield (link if step == "link" else event) | {"user_id": user, "timestamp": START + n * MINUTE}

    settings = archived(
        *visit("ann", "/", "/products/a", "identify", "/products/a", "/products/b", "link", "/cart", "/products/a"),
        *visit("ann", "/cart", at=60),
        *visit("bob", "/products/a", "click", "cart.add"),
        *visit("cy", "/products/b", "page_ping", "/cart"),
    )

    def counts(step, **asked):
        return {row["value"]: row["count"] for row in paths(settings, step, **asked)["paths"]}

    assert counts("/products/a") == {"/products/b": 1, "(exit)": 1, "click": 1}
    assert counts("/products/*") == {"/cart": 2, "(exit)": 1, "click": 1}
    assert counts("/products/*", skip=["click"]) == {"/cart": 2, "(exit)": 1, "cart.add": 1}
    assert counts("/products/*", before=True) == {"(entry)": 2, "/": 1, "/cart": 1}
    assert counts("identify") == {"/products/a": 1}
    # The range chooses the step, and cuts no session short.
    assert counts("/products/*", end=BEGAN + timedelta(minutes=2)) == {"/cart": 2, "click": 1}
    assert counts("/products/*", before=True, start=BEGAN + timedelta(minutes=4)) == {"/": 1, "/cart": 1}

    report = paths(settings, "/products/*", value="/cart", limit=1, now=BEGAN + timedelta(minutes=37))
    assert (report["total"], report["users"], report["truncated"]) == (4, 3, True)
    assert report["paths"] == [{"value": "/cart", "count": 2, "users": 2, "share": 0.5}]
    assert (report["people_count"], [person["person_id"] for person in report["people"]]) == (2, ["ann"])
    # Ann's later session is open too, and has no product.
    assert report["notes"] == ["For 1 of the exits, the session is not over and may yet go on."]
    assert paths(settings, "/products/*", now=BEGAN + timedelta(minutes=38))["notes"] == []
    assert paths(settings, "/products/*", value="/crat")["notes"] == [
        "No row has the value '/crat'. Did you mean '/cart'?"
    ]

    empty = paths(settings, "/cart", start=BEGAN + timedelta(days=1))
    assert (empty["paths"], empty["total"]) == ([], 0) and "period" in empty["notes"][0]
    for step, skip in (("/crat", []), ("/cart", ["clikc"])):
        with pytest.raises(WrongChoice, match="Did you mean"):
            paths(settings, step, skip=skip)
