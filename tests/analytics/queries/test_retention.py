from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import dropwhile
from zoneinfo import ZoneInfo

import pytest

from clickstream.analytics import retention
from clickstream.common.errors import WrongChoice
from support.oracle import HOUR, PASSIVE
from support.people import START

ZONES = ("UTC", "Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu", "America/Los_Angeles", "Europe/Berlin")
NOW = datetime(2025, 11, 3, 12, tzinfo=UTC)
STEPS = {
    None: lambda event: event["event_type"] not in PASSIVE,
    "purchase": lambda event: event["event_type"] == "purchase",
    "/* where channel!=Email": lambda event: (
        event["event_type"] == "page_view" and event["page"].startswith("/") and event["channel"] != "Email"
    ),
}
PAIRS = [(None, None)] * 12 + [(one, other) for one in STEPS for other in STEPS if one or other]


@pytest.mark.parametrize("seed", range(len(PAIRS)))
def test_agrees_with_plain_loops(world, seed):
    asked, zone = world.question(seed), ZoneInfo(ZONES[seed // 2 % len(ZONES)])
    every, length, periods = (("day", 1, 20), ("week", 7, 3))[seed % 2]
    start_step, return_step = PAIRS[seed]

    def period(instant):
        day = datetime.fromtimestamp(instant // 1000, zone).date()
        return day - timedelta(day.weekday() if every == "week" else 0)

    people, users, sizes = defaultdict(list), defaultdict(Counter), Counter()
    for event in asked.events:
        people[event["person"]].append(event)
    for events in people.values():
        if not (events := list(dropwhile(lambda event: not STEPS[start_step](event), events))):
            continue
        first = period(events[0]["timestamp"])
        if period(asked.start or 10**12) <= first <= period((asked.end or 10**13) - 1) and asked.matches(events[0]):
            returns = filter(STEPS[return_step], events[1:]) if return_step else filter(STEPS[None], events)
            users[first].update({period(event["timestamp"]) for event in returns})
            sizes[first] += 1
    today, expected = period(int(NOW.timestamp() * 1000)), []
    for first, counts in sorted(users.items()):
        days = [first + timedelta(n * length) for n in range(periods + 1)]
        cells = [
            {"period": n, "users": counts[day], "rate": counts[day] / sizes[first], "finished": day < today}
            for n, day in enumerate(days)
            if day <= today
        ]
        start = datetime(first.year, first.month, first.day, tzinfo=zone).isoformat()
        expected.append({"start": start, "users": sizes[first], "periods": cells})

    settings = world.settings.replace(timezone=zone.key)
    assert expected
    arguments = asked.arguments | {"start_step": start_step, "return_step": return_step}
    assert retention(settings, every=every, periods=periods, now=NOW, **arguments)["cohorts"] == expected


def test_a_nightly_identify_neither_starts_a_cohort_nor_is_a_return(archived):
    nightly = [(user, "identify", day) for user in ("ann", "bob") for day in range(4)]
    settings = archived(
        *(
            {"user_id": user, "event_type": kind, "timestamp": START + day * 24 * HOUR}
            for user, kind, day in [*nightly, ("ann", "page_view", 1), ("ann", "click", 3)]
        )
    )

    [cohort] = retention(settings, every="day", periods=2)["cohorts"]

    assert (cohort["start"][:10], [cell["users"] for cell in cohort["periods"]]) == ("2025-10-02", [1, 0, 1])
    [cohort] = retention(settings, every="day", periods=2, start_step="identify")["cohorts"]
    assert [cell["users"] for cell in cohort["periods"]] == [2, 1, 0]


def test_from_purchase_to_purchase(archived):
    # START is a Wednesday.
    days = {"ann": (0, 1, 7, 7), "bob": (0, 14), "cy": (2,), "di": (7, 14)}
    orders = [(user, "purchase", day) for user in days for day in days[user]]
    views = [("di", "page_view", 0), ("cy", "page_view", 7), ("ed", "page_view", 0)]
    settings = archived(
        *(
            {"user_id": user, "event_type": kind, "timestamp": START + day * 24 * HOUR}
            for user, kind, day in orders + views
        )
    )
    asked = {"start_step": "purchase", "return_step": "purchase", "now": datetime(2025, 10, 16, tzinfo=UTC)}

    def table(**more):
        cohorts = retention(settings, **asked | more)["cohorts"]
        return {row["start"][:10]: (row["users"], [cell["users"] for cell in row["periods"]]) for row in cohorts}

    def listed(**cell):
        return sorted(person["person_id"] for person in retention(settings, **asked, **cell)["people"])

    assert table() == {"2025-09-29": (3, [1, 1, 1]), "2025-10-06": (1, [0, 1])}
    assert table(return_step=None) == {"2025-09-29": (3, [3, 2, 1]), "2025-10-06": (1, [1, 1])}
    assert table(periods=100_000, end=datetime(2025, 10, 2, tzinfo=UTC)) == {"2025-09-29": (3, [1, 1, 1])}
    assert listed(cohort="2025-10-01") == ["ann", "bob", "cy"]
    assert listed(cohort="2025-09-29", later=0) == ["ann"]
    assert listed(cohort="2025-09-29", later=2, periods=1, end=datetime(2025, 10, 2, tzinfo=UTC)) == ["bob"]
    for day, notes in {"2025-09-22": ["No cohort has the day 2025-09-22."], "2025-10-06": []}.items():
        report = retention(settings, **asked, cohort=day, later=0)
        assert (report["people"], report["notes"]) == ([], notes)
    wrong = {
        "Did you mean 'purchase'": {"return_step": "purchse"},
        "--cohort": {"later": 1},
        "a day": {"cohort": "May"},
    }
    for message, more in wrong.items():
        with pytest.raises(WrongChoice, match=message):
            table(**more)
