import json
import threading
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from urllib.parse import parse_qs, urlsplit

import pytest
import ua_parser
from crawleruseragents import is_crawler

from clickstream.common.kafka.cluster import UnknownTopic
from clickstream.producers.simulator.traffic import simulate, traffic
from clickstream.schemas import decode
from clickstream.schemas.values import REVENUE_UNIT
from support.pipeline import read_topic

START = 1_767_225_600_000


def sample(count, seed=1, users=3000):
    return list(islice(traffic(START, 20, users, seed), count))


@pytest.fixture(scope="module")
def records():
    return sample(30_000)


def test_the_seed_decides_the_traffic():
    assert sample(2000) == sample(2000)
    assert sample(1) != sample(1, seed=2)
    assert sample(1, seed=None) != sample(1, seed=None)


@pytest.mark.parametrize("users", [1, 50])
def test_it_has_as_many_people_as_asked(users):
    assert len({record["anonymous_id"] for record in sample(3000, users=users)}) == users


def test_events_arrive_at_the_rate_and_are_marked_as_simulated(records):
    assert [record["received_at"] for record in records] == list(range(START, START + 50 * len(records), 50))
    assert {record["origin"] for record in records} == {"simulated"}


def test_the_funnel_narrows_and_buyers_have_signed_in(records):
    steps = ["page_view", "cart.add", "identify", "purchase"]
    people = [len({record["anonymous_id"] for record in records if record["event_type"] == step}) for step in steps]
    assert people[0] > people[1] > people[2] > people[3] > 0
    for record in records:
        bought = record["event_type"] == "purchase"
        assert bought == (record.get("revenue", 0) > 0 and record["currency"] == "USD")
        assert not bought or record["user_id"] != record["anonymous_id"]


def test_orders_list_their_products_and_sign_ins_have_traits_and_one_variant_sells_more(records):
    variants, carts, orders, plans = {}, Counter(), Counter(), set()
    for record in records:
        properties = json.loads(record.get("properties") or "{}", parse_float=Decimal)
        if "variant" in properties:
            assert variants.setdefault(record["anonymous_id"], properties["variant"]) == properties["variant"]
            carts[properties["variant"]] += 1
        elif record["event_type"] == "identify":
            plans.add(properties["plan"])
        elif record["event_type"] == "purchase":
            orders[variants.get(record["anonymous_id"])] += 1
            total = sum(product["price"] * product["quantity"] for product in properties["products"])
            assert total * REVENUE_UNIT == record["revenue"]
    assert plans == {"free", "plus", "pro"}
    assert orders["free_shipping"] / carts["free_shipping"] > 1.1 * orders["control"] / carts["control"]


def test_visits_follow_links(records):
    seen, followed = defaultdict(set), Counter()
    for record in sorted(records, key=lambda record: record["timestamp"]):
        if (record["referrer"] or "").startswith("https://shop.example"):
            followed[record["referrer"] in seen[record["anonymous_id"]]] += 1
        seen[record["anonymous_id"]].add(record["url"])
    assert followed[True] > max(len(records) / 2, 100 * followed[False])


def test_some_pages_are_popular_and_many_are_rare(records):
    views = sorted(Counter(urlsplit(record["url"]).path for record in records).values())
    assert views[-1] > len(records) / 20
    assert views[500] < 10


def test_visitors_come_from_referrers_and_campaigns(records):
    hosts = {urlsplit(record["referrer"] or "").hostname for record in records}
    media = {medium for record in records for medium in parse_qs(urlsplit(record["url"]).query).get("utm_medium", [])}
    assert hosts >= {None, "www.google.com", "www.facebook.com"}
    assert media >= {"cpc", "email"}


def test_browsers_are_real_and_a_few_are_bots(records):
    agents = Counter(record["user_agent"] for record in records)
    bots = set(filter(is_crawler, agents))
    assert 0.002 < sum(agents[bot] for bot in bots) / len(records) < 0.05
    browsers = [ua_parser.parse_user_agent(agent) for agent in agents.keys() - bots]
    assert {browser.family for browser in browsers} >= {"Chrome", "Chrome Mobile", "Mobile Safari", "Firefox", "Edge"}


def test_a_few_events_are_duplicates_and_a_few_are_late(records):
    first, duplicates = {}, 0
    for record in records:
        if (original := first.setdefault(record["event_id"], record)) is not record:
            duplicates += 1
            assert record | {"received_at": 0} == original | {"received_at": 0}
    late = sum(record["received_at"] > record["timestamp"] for record in first.values())
    assert 0.001 < duplicates / len(records) < 0.02
    assert 0.001 < late / len(records) < 0.02


def test_a_count_is_sent_as_the_traffic_of_the_last_span(settings):
    before, reported = datetime.now(UTC), []
    assert simulate(settings, count=6000, seed=3, span=timedelta(hours=2), progress=reported.append) == 6000
    messages = read_topic(settings)
    events = [decode(message.value()) for message in messages]
    times = sorted(event.timestamp for event in events)
    assert len(events) == reported[-1] == 6000
    assert [message.key().decode() for message in messages] == [event.user_id for event in events]
    assert before - timedelta(hours=2, seconds=1) < times[0] < times[-1] <= datetime.now(UTC)
    assert times[-1] - times[0] > timedelta(minutes=119)


def test_paced_traffic_runs_until_it_is_stopped_and_is_never_ahead_of_the_clock(settings):
    stop = threading.Event()
    stored = simulate(settings, rate=200, seed=3, stop=stop, progress=lambda sent: sent >= 40 and stop.set())
    messages = read_topic(settings)
    assert stored == len(messages) >= 40
    assert all(
        decode(message.value()).timestamp.timestamp() * 1000 <= message.timestamp()[1] + 2 for message in messages
    )


def test_an_unknown_topic_is_refused_before_anything_is_sent(settings):
    with pytest.raises(UnknownTopic, match="topics apply"):
        simulate(settings.replace(topic={"name": "mistyped"}), count=1)
