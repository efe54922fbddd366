import uuid

import pytest
from prometheus_client import REGISTRY

from clickstream.analytics import stats
from clickstream.consumers.metrics.exposed import MAX_SITES, MAX_TYPES
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.runtime.positions import Conflict, Move, Position
from clickstream.consumers.store import Store
from clickstream.consumers.store.groups import read_groups
from support.pipeline import apply, frame

BOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"


@pytest.fixture
def own(offline):
    """Metrics outlive a test, so each has a group of its own."""
    return offline.replace(group_prefix=uuid.uuid4().hex, collector={"sources": [{"key": "k", "site": "shop"}]})


def event(event_type="page_view", site="default", **fields):
    usual = {"event_id": uuid.uuid4().hex, "user_id": "u", "timestamp": 1_767_268_800_000, "partition": 0}
    return usual | {"event_type": event_type, "site": site, "origin": "live"} | fields


def series(settings, name):
    return {
        tuple(value for label, value in sample.labels.items() if label != "group"): sample.value
        for family in REGISTRY.collect()
        for sample in family.samples
        if sample.name == f"clickstream_{name}_total" and sample.labels["group"] == settings.group("metrics")
    }


def above_zero(settings, name):
    return {labels: value for labels, value in series(settings, name).items() if value}


def test_they_are_what_the_live_numbers_count(own):
    sale = event("purchase", revenue=199_900)
    others = [event(), event("purchase", revenue=10_000, user_agent=BOT), event("purchase", revenue=-50_000)]
    others += [event("Order Completed", revenue=70_000, currency="JPY"), event("purchase", "shop")]
    with Store(own) as store:
        projection = MetricsProjection(own, store)
        assert series(own, "purchases") == {("default",): 0, ("shop",): 0}
        assert series(own, "revenue")["shop", "purchase"] == 0
        apply(projection, [sale, sale, *others])
        apply(projection, [sale, event("purchase", revenue=10_000, origin="import")])
    assert above_zero(own, "counted_events") == {
        ("default", "page_view"): 1,
        ("default", "purchase"): 3,
        ("default", "Order Completed"): 1,
        ("shop", "purchase"): 1,
    }
    assert above_zero(own, "revenue") == {("default", "purchase"): pytest.approx(20.99)}
    assert above_zero(own, "refunds") == {("default", "purchase"): 5}
    assert series(own, "purchases") == {("default",): 2, ("shop",): 1}
    totals = stats(own, site="default", check_lag=False)["totals"]
    assert (totals["events"], float(totals["revenue"])) == (5, 15.99)


def test_a_batch_that_did_not_commit_and_a_replay_add_nothing(own):
    with Store(own) as store:
        projection = MetricsProjection(own, store)
        apply(projection, [event()])
        with pytest.raises(Conflict):
            projection.apply(frame([event("purchase")]), [Move(0, None, Position(0, "topic", 2))])
        apply(projection, [event()])
        with store.snapshot() as connection:
            generation = read_groups(connection)[projection.group].generation
        apply(MetricsProjection(own, store, generation), [event("purchase")])
    assert above_zero(own, "counted_events") == {("default", "page_view"): 2}


def test_a_flood_of_names_is_bounded_and_hides_no_purchase(own):
    with Store(own) as store:
        projection = MetricsProjection(own, store)
        apply(projection, [event(f"type-{n}", f"site-{n}") for n in range(1000)])
        apply(projection, [event("purchase", "new"), event("renewal", "new", revenue=10_000)])
        apply(projection, [event(f"paid-{n}", f"{n}" + "x" * 2000, revenue=1) for n in range(1000)])
        apply(projection, [event("purchase", site) for site in ("shop", "new", "late")])
    counted = series(own, "counted_events")
    assert [counted[site, "purchase"] for site in ("shop", "new", "(other)")] == [1, 2, 1]
    assert (counted["new", "renewal"], sum(counted.values())) == (1, 2005)
    assert len(counted) <= (2 * MAX_SITES + 3) * 4 + 2 * MAX_TYPES
    assert max(len(site) for site, _ in counted) == 512
