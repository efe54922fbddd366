"""Goals, comparison and products, and the people behind each count."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from json import dumps
from zoneinfo import ZoneInfo

import pytest

from clickstream.analytics import explore, funnel, people
from clickstream.analytics.ranges import Range
from clickstream.common.errors import WrongChoice
from clickstream.common.times import from_ms, to_ms
from support.oracle import GOOGLEBOT, HOUR
from support.people import START, STEPS, amount

DAY = 24 * HOUR
OF_SESSION = ("channel", "exit_page", "visitor", "last.channel", "last.referrer")


def converted(row, goals, in_sessions):
    """The goal events that count for a row, from the row's events in order."""

    def key(event):
        return event["person"], in_sessions and id(event["session"])

    firsts = {key(event): event["timestamp"] for event in reversed(row)}
    return [goal for goal in goals if goal["timestamp"] >= firsts.get(key(goal), 2**60)]


def measures(row, goals):
    users, converters = ({event["person"] for event in events} for events in (row, goals))
    revenue, orders = sum(map(amount, goals)), sum(amount(goal) > 0 for goal in goals)
    return {
        "users": len(users),
        "events": len(row),
        "converters": len(converters),
        "conversion_rate": len(converters) / len(users),
        "orders": orders,
        "goal_revenue": revenue,
        "revenue_per_user": revenue / len(users),
        "revenue_per_order": revenue / orders if orders else None,
    }


@pytest.mark.parametrize(
    ("seed", "by", "goal"),
    [
        (0, "channel", "purchase"),
        (1, "page", "/a*"),
        (2, "first.channel", "purchase where properties.plan=pro and country!=JP"),
        (3, "last.channel", "purchase"),
        (4, "visitor", "/a*"),
        (5, "traits.plan", "purchase"),
        (6, "properties.plan", "purchase"),
        (7, "last.referrer", "c*k"),
        (8, "exit_page", "purchase"),
        (9, "first.country", "purchase"),
    ],
)
def test_goals_and_their_people_agree_with_plain_loops(world, seed, by, goal):
    asked = world.question(seed)
    events = list(filter(asked.in_range, asked.events))
    goals, rows = list(filter(STEPS[goal], events)), defaultdict(list)
    for event in filter(asked.matches, events):
        rows[None].append(event)
        rows[event[by]].append(event)
    won = {value: converted(row, goals, value is not None and by in OF_SESSION) for value, row in rows.items()}

    report = explore(world.settings, by=by, goal=goal, **asked.arguments)

    found = {None: report["totals"]} | {row["value"]: row for row in report["breakdown"]}
    assert found.keys() == rows.keys()
    for value, row in rows.items():
        expected = measures(row, won[value])
        assert {name: found[value][name] for name in expected} == pytest.approx(expected), value
    value = report["breakdown"][0]["value"]
    listed = people(world.settings, by=by, value=value, goal=goal if seed % 2 else None, limit=500, **asked.arguments)
    wanted = {event["person"] for event in (won if seed % 2 else rows)[value]}
    assert listed["people_count"] == len(wanted) > 0
    assert {(person["site"], person["person_id"]) for person in listed["people"]} == wanted
    for person in listed["people"]:
        theirs = [event for event in world.events if event["person"] == (person["site"], person["person_id"])]
        times = [to_ms(datetime.fromisoformat(person[name])) for name in ("first_seen", "last_seen")]
        assert times == [theirs[0]["timestamp"], theirs[-1]["timestamp"]]
        assert person["sessions"] == len({id(event["session"]) for event in theirs})
        assert person["revenue"] == pytest.approx(sum(map(amount, theirs)))
        assert person["traits"].get("plan", "(none)") == theirs[0]["traits.plan"]


def visit(user, day, medium, *then):
    """A page view from a campaign, and then orders of these amounts."""
    url = "https://shop.example/" + (f"?utm_source=ours&utm_medium={medium}" if medium else "")
    orders = [{"event_type": "purchase", "revenue": round(10_000 * revenue)} for revenue in then]
    events = enumerate([{"url": url}, *orders])
    return [{"user_id": user, "timestamp": START + round(day * DAY) + n} | event for n, event in events]


def test_the_drop_is_explained_by_the_row_that_changed_most(archived):
    settings = archived(
        *(event for n in range(10) for event in visit(f"e{n}", 0, "email", *[10] * (n < 4))),
        *(event for n in range(3) for event in visit(f"d{n}", 0, None)),
        *(event for n in range(5) for event in visit(f"d{n}", 1, None, *[20, 5] * (n < 1))),
        *visit("late", 0.6, "sms", 99),
    )
    day = {"start": from_ms(START + DAY), "by": "channel", "goal": "purchase", "compare": True}

    report = explore(settings, now=from_ms(START + DAY + 12 * HOUR - 1), **day)

    assert report["previous"] == {"from": "2025-10-01T00:00:00+00:00", "to": "2025-10-01T12:00:00+00:00"}
    email, direct = report["breakdown"]
    assert (email["value"], email["users"], email["conversion_rate"]) == ("Email", 0, None)
    assert (email["change"]["converters"], email["change"]["revenue"], email["change"]["conversion_rate"]) == (
        -4,
        -40,
        None,
    )
    interval = [email["previous"][f"conversion_{name}"] for name in ("low", "rate", "high")]
    assert interval == pytest.approx([0.16818, 0.4, 0.68733], abs=1e-5)  # Wilson's, as tables give it for 4 of 10.
    assert [direct["previous"][f"conversion_{name}"] for name in ("low", "high")] == [
        0,
        pytest.approx(0.5615, abs=1e-4),
    ]
    assert [direct[name] for name in ("goal_revenue", "revenue_per_user", "revenue_per_order")] == [25, 5, 12.5]
    assert (report["totals"]["change"]["users"], report["notes"]) == (-8, [])

    report = explore(settings, end=from_ms(START + 2 * DAY), sort="change.revenue", limit=2, **day)
    assert ([row["value"] for row in report["breakdown"]], report["truncated"]) == (["SMS", "Email"], True)
    report = explore(settings, end=from_ms(START + 3 * DAY), sort="conversion_rate", **day)
    assert report["breakdown"][0]["value"] == "Direct"
    assert "does not reach back" in report["notes"][0]


def test_the_day_before_is_by_the_clock_on_the_wall():
    zone = ZoneInfo("Europe/Berlin")
    monday, now = datetime(2025, 10, 27, tzinfo=zone), to_ms(datetime(2025, 10, 27, 10, 29, 30, tzinfo=zone))
    before = Range.between(monday, None, zone).before(now)
    assert [from_ms(at, zone).isoformat() for at in before[:2]] == [
        "2025-10-26T00:00:00+02:00",
        "2025-10-26T10:30:00+01:00",
    ]
    before = Range.between(monday + timedelta(hours=10), None, zone).before(now)
    assert [from_ms(at, UTC).strftime("%H:%M") for at in before[:2]] == ["08:30", "09:00"]


def test_a_period_that_begins_within_a_minute_has_one_before_it():
    now = START + 7 * DAY + 1500
    before = Range(now - 7 * DAY, None, ZoneInfo("UTC")).before(now)
    assert before[:2] == (now - 14 * DAY - 58_500, now - 7 * DAY)


def test_the_row_without_a_property_is_said_to_overlap_the_others(archived):
    seen = {"user_id": "ann", "event_type": "experiment.viewed", "properties": dumps({"variant": "b"})}
    settings = archived(*visit("ann", 0, None, 5), seen | {"timestamp": START - 1}, *visit("bob", 0, None))

    report = explore(settings, by="properties.variant", goal="purchase")

    assert [(row["value"], row["users"]) for row in report["breakdown"]] == [("(none)", 2), ("b", 1)]
    assert "also the people of the other rows" in report["notes"][0]
    assert explore(settings, by="properties.variant", filters=["event_type=experiment.viewed"])["notes"] == []


def test_first_and_last_touch_pass_over_direct_visits_and_webhooks(archived):
    webhook = {"event_type": "purchase", "url": None}
    settings = archived(
        webhook | {"timestamp": START - DAY, "revenue": 10_000},
        *visit("ann", 0, "email", 2),
        *visit("ann", 1, "sms"),
        *visit("ann", 2, None, 4),
        webhook | {"timestamp": START + 31 * DAY, "revenue": 80_000},
        webhook | {"timestamp": START + 31 * DAY + 1, "revenue": 160_000},
        {
            "timestamp": START + 40 * DAY,
            "event_type": "identify",
            "properties": '{"plan": "free", "home": {"city": "Ulm"}}',
        },
        {"timestamp": START + 41 * DAY, "event_type": "identify", "properties": '{"plan": "pro"}'},
    )

    def revenue(by, **asked):
        return {row["value"]: row["revenue"] for row in explore(settings, by=by, **asked)["breakdown"]}

    assert revenue("last.channel") == {"Direct": 17, "Email": 2, "SMS": 12}
    assert revenue("visitor") == {"new": 1, "returning": 30}
    later = {"start": from_ms(START + 31 * DAY), "end": from_ms(START + 32 * DAY)}
    assert revenue("last.utm_medium", **later) == {"sms": 8, "(none)": 16}
    assert revenue("first.channel", filters=["traits.plan=pro", "traits.home.city=Ulm"], **later) == {"Email": 24}


def test_products_are_sold_by_orders_and_given_back_by_refunds(archived):
    def event(user, kind, revenue, *lines, **more):
        return {
            "user_id": user,
            "event_type": kind,
            "revenue": revenue,
            "properties": dumps({"products": lines}),
        } | more

    tea, mug = {"name": "Tea", "sku": "t1", "price": 4.5, "quantity": 2}, {"sku": "mug", "price": "10"}
    settings = archived(
        event("ann", "checkout", None, tea, mug),
        event("ann", "purchase", 310_000, tea, mug, tea),
        event("bob", "purchase", 90_000, tea, currency="EUR"),
        event("ann", "refund", -45_000, tea | {"quantity": 1}),
        event("cy", "purchase", 70_000),
        event("cy", "cart", None, 7, {"name": "Pot", "price": "free", "quantity": 1e99}),
        {"properties": '{"products": "none"}'},
        {"properties": '{"products": ['},
    )

    report = explore(settings, by="product", sort="revenue", goal="refund where product=Tea")

    assert [
        tuple(map(row.get, ("value", "units", "revenue", "users", "events", "converters")))
        for row in report["breakdown"]
    ] == [
        ("Tea", 5, 13.5, 2, 4, 1),
        ("mug", 1, 10, 1, 2, 1),
        ("(none)", 0, 7, 1, 2, 0),
        ("Pot", 0, 0, 1, 1, 0),
    ]
    assert (report["totals"]["revenue"], report["totals"]["events"], "units" in report["totals"]) == (33.5, 8, False)
    report = explore(settings, filters=["product=Tea", "product=mug"], every="day", by="event_type")
    assert [report["totals"][name] for name in ("units", "revenue", "events")] == [6, 23.5, 4]
    assert (report["series"][0]["units"], report["breakdown"][0]["units"]) == (6, 7)
    assert [person["person_id"] for person in people(settings, by="product", value="Tea")["people"]] == ["ann", "bob"]


def test_a_refund_by_id_goes_to_the_row_of_the_product_that_was_sold(archived):
    def event(day, revenue, *lines, site="default"):
        lines = [line | {"price": 5} for line in lines]
        return {
            "timestamp": START + day * DAY,
            "revenue": revenue,
            "properties": dumps({"products": lines}),
            "site": site,
        }

    settings = archived(
        event(0, 150_000, {"name": "Tea", "product_id": 1, "quantity": 2}, {"sku": "mug", "product_id": 2}),
        event(1, 50_000, {"name": "Ink", "product_id": 1}, site="blog"),
        event(2, 100_000, {"name": "Pot", "product_id": 4, "id": 1}, {"product_id": 1}),
        event(3, 50_000, {"name": "Bot", "product_id": 1}) | {"user_agent": GOOGLEBOT},
        event(9, -150_000, {"sku": "new", "product_id": 1}, {"product_id": 2}, {"product_id": 3}),
        event(12, 50_000, {"name": "Green tea", "product_id": 1}),
        event(91, -50_000, {"product_id": 2}),
    )

    def units(**asked):
        return {row["value"]: row["units"] for row in explore(settings, by="product", **asked)["breakdown"]}

    assert units() == {"Tea": 1, "mug": 0, "Ink": 1, "Pot": 1, "Green tea": 1, "1": 1, "2": -1, "3": -1}
    assert units(start=from_ms(START + 9 * DAY), filters=["product=Tea"]) == {"Tea": -1}


def test_refunded_ids_that_duckdb_hashes_alike_stay_apart(archived):
    names = {"shop-000-user006": "Tea", "shop-009-user009": "Mug"}
    sold, refunded = [{"sku": sku, "name": name} for sku, name in names.items()], [{"sku": sku} for sku in names]
    settings = archived(
        {"timestamp": START, "revenue": 10_000, "properties": dumps({"products": sold})},
        {"timestamp": START + DAY, "revenue": -10_000, "properties": dumps({"products": refunded})},
    )

    assert {row["value"]: row["units"] for row in explore(settings, by="product")["breakdown"]} == {"Tea": 0, "Mug": 0}


def test_somebody_whom_a_server_has_only_identified_is_new_when_they_come(archived):
    kinds = ("identify", "identify", "page_view", "purchase")
    settings = archived(
        *({"user_id": "ann", "timestamp": START + day * DAY, "event_type": kind} for day, kind in enumerate(kinds))
    )

    rows = explore(settings, by="visitor")["breakdown"]

    assert {row["value"]: (row["events"], row["page_views"]) for row in rows} == {"new": (3, 1), "returning": (1, 0)}


def test_a_basket_is_filtered_by_its_lines(archived):
    def order(user, revenue, *lines):
        products = [{"name": name, "price": price} for name, price in lines]
        event = {"user_id": user, "event_type": "purchase", "revenue": revenue * 10_000}
        return event | {"properties": dumps({"products": products})}

    tea, mug = ("Tea", 5), ("Mug", 100)
    settings = archived(order("ann", 105, tea, mug), order("bob", 100, mug), order("cy", 25, tea, ("Pot", None)), {})

    report = explore(settings, filters=["product!=Tea", "product!~pot"], by="product")
    assert [(row["value"], row["units"], row["revenue"]) for row in report["breakdown"]] == [("Mug", 2, 200)]
    assert report["totals"]["events"] == 3
    assert explore(settings, goal="purchase where product=Tea and product=Mug")["totals"]["converters"] == 1
    assert explore(settings, by="product")["notes"][0].endswith("leave 20.00 USD in no row.")


def test_a_row_has_no_converter_that_the_totals_lack(archived):
    settings = archived(*visit("ann", 0, None, 5), {"url": "/help", "timestamp": START + 10})
    report = explore(settings, filters=["page=/help"], by="channel", goal="purchase")
    assert (report["totals"]["converters"], report["breakdown"][0]["converters"]) == (0, 0)


def test_notes_say_what_would_be_misread(archived):
    euros = {"event_type": "purchase", "revenue": 500_000, "currency": "EUR", "timestamp": START + 2 * DAY + 5}
    settings = archived(*visit("ann", 0.99, "email"), *visit("ann", 2, None, 10), euros)

    later, currency = explore(settings, filters=["channel=Email"], goal="purchase")["notes"]
    assert "a later session" in later
    assert currency == "Revenue is in USD. It leaves out the 1 event(s) in other currencies."
    second_day = {"start": from_ms(START + DAY), "end": from_ms(START + 2 * DAY)}
    assert "does not reach back" in explore(settings, compare=True, **second_day)["notes"][-1]


def test_a_row_is_spelled_as_a_filter_is(archived):
    settings = archived(*visit("ann", 0, "email"), {"user_id": "bob", "country": "DE"})
    assert people(settings, by="country", value="Germany")["people"][0]["person_id"] == "bob"
    assert "Did you mean 'Email'" in people(settings, by="channel", value="Emial")["notes"][0]
    assert funnel(settings, ["page_view"], by="channel", reached=1, value="email")["people_count"] == 1
    assert explore(settings, filters=["page~"])["totals"]["events"] == 2


@pytest.mark.parametrize(
    ("query", "asked", "message"),
    [
        (explore, {"goal": "purchse"}, r"never seen .* Did you mean 'purchase'"),
        (explore, {"goal": "purchase where contry=DE"}, "Did you mean 'country'"),
        (explore, {"by": "first.exit_page"}, "not a dimension"),
        (explore, {"compare": True}, "Give --from"),
        (explore, {"compare": True, "start": datetime(1900, 1, 1), "end": datetime(8000, 1, 1)}, "shorter range"),
        (explore, {"sort": "change"}, "needs --compare"),
        (explore, {"sort": "converters"}, "needs --goal"),
        (explore, {"sort": "1; DROP"}, "not a measure"),
        (people, {"by": "page"}, "go together"),
    ],
)
def test_a_wrong_question_names_its_cause(world, query, asked, message):
    with pytest.raises(WrongChoice, match=message):
        query(world.settings, **asked)
