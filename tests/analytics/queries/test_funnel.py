from collections import defaultdict
from datetime import timedelta
from statistics import median

import pytest

from clickstream.analytics import funnel
from clickstream.common.errors import WrongChoice
from support.people import STEPS


def fills(event, step):
    return STEPS[step](event)


def best_attempt(events, steps, window, may_start):
    best = []
    for number, first in enumerate(events):
        if fills(first, steps[0]) and may_start(first):
            attempt = [first]
            for event in events[number + 1 :]:
                is_in_time = event["timestamp"] - first["timestamp"] <= window
                if is_in_time and len(attempt) < len(steps) and fills(event, steps[len(attempt)]):
                    attempt.append(event)
            best = max(best, attempt, key=len)
    return best


def summary(attempts, steps):
    found = []
    for n, step in enumerate(steps):
        pauses = [a[n]["timestamp"] - a[n - 1]["timestamp"] for a in attempts if len(a) > n]
        found.append((step, len(pauses), median(pauses) / 1000 if n and pauses else None))
    return found


def shown(steps):
    return [(step["step"], step["users"], step["median_seconds"]) for step in steps]


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_plain_loops(world, seed):
    asked = world.question(seed)
    steps = asked.random.choices(("page_view", "page_view", "/a", "/a*", "click", "purchase"), k=1 + (seed + 1) % 4)
    window = asked.random.choice((1, 60_000, 1_800_000, 86_400_000, 10**10))
    by = asked.random.choice((None, "referrer", "properties.plan", "last.channel"))
    people, attempts = defaultdict(list), defaultdict(list)
    for event in filter(asked.in_range, asked.events):
        people[event["person"]].append(event)
    for events in people.values():
        if attempt := best_attempt(events, steps, window, asked.matches):
            attempts[attempt[0].get(by)].append(attempt)

    report = funnel(world.settings, steps, window=(window := timedelta(milliseconds=window)), by=by, **asked.arguments)

    assert attempts
    assert shown(report["steps"]) == summary([a for group in attempts.values() for a in group], steps)
    if by:
        found = {row["value"]: shown(row["steps"]) for row in report["breakdown"]}
        assert found == {value: summary(group, steps) for value, group in attempts.items()}
    if seed % 2:
        value, row = max(attempts.items(), key=lambda item: len(item[1]))
        which = {"dropped": 1} if len(steps) > 1 else {"reached": 1}
        report = funnel(world.settings, steps, window=window, by=by, value=value, limit=500, **which, **asked.arguments)
        assert sorted((p["site"], p["person_id"]) for p in report["people"]) == sorted(
            a[0]["person"] for a in row if len(a) == 1
        )


def test_an_ad_click_a_sign_in_and_a_purchase_are_one_story(archived):
    advert = "https://shop.example/offer?utm_source=google&utm_medium=cpc"
    settings = archived(
        {"user_id": "phone", "anonymous_id": "phone", "url": advert},
        {"user_id": "phone", "anonymous_id": "phone", "url": "https://shop.example/cart"},
        {"user_id": "ann", "anonymous_id": "phone", "event_type": "identify"},
        {"user_id": "bob", "anonymous_id": "phone", "event_type": "refund"},
        {"user_id": "ann", "event_type": "purchase"},
        {"user_id": "cy", "url": "https://shop.example/cart"},
    )
    steps = funnel(settings, ["/cart", "purchase", "refund"], filters=["channel=Paid Search"])["steps"]
    assert shown(steps) == [("/cart", 1, None), ("purchase", 1, 180), ("refund", 0, None)]
    steps = funnel(settings, ["/cart", "purchase"])["steps"]
    assert [(step["rate"], step["step_rate"]) for step in steps] == [(1, None), (0.5, 0.5)]


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (["click", "purchse"], {}, r"never seen .* 'purchse'.* Did you mean 'purchase'\?\nChoose from: 'page_view', "),
        (["/a'; --"], {}, r"never seen a view of the page .*\nChoose from: .*'/app#/cart'"),
        (["click"], {"by": "contry"}, r"Did you mean 'country'\?\nChoose from: page, .*properties\.NAME"),
        (["click"], {"filters": ["country"]}, "not a filter"),
        (["click"], {"filters": ["country=DE"] * 21}, "at most 20"),
        (["click"] * 13, {}, "1 to 12 steps"),
        (["click", "click"], {"dropped": 2}, "is the last"),
        (["click"], {"reached": 2}, "no step 2"),
    ],
)
def test_a_wrong_question_is_told_the_right_ones(world, steps, options, message):
    with pytest.raises(WrongChoice, match=message):
        funnel(world.settings, steps, **options)
