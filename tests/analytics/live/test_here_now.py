from datetime import timedelta
from random import Random

from clickstream.analytics.live.counters import Reader
from clickstream.analytics.ranges import Range
from clickstream.consumers.metrics.definition import Definition
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from clickstream.consumers.store.generations import current_generation
from support.archive import batch
from support.oracle import HOUR, MINUTE

NOW = 1_767_268_800_000 + 2 * MINUTE


def here(settings, events, site=None):
    with Store(settings) as store:
        projection = MetricsProjection(settings, store)
        for first in range(0, len(events), 40):
            projection.apply(*batch(projection.positions(), events[first : first + 40]))
        with store.snapshot() as connection:
            reader = Reader(connection, current_generation(connection, settings.group("metrics")).id, site)
            return reader.people_since(Range(NOW - 5 * MINUTE, NOW, settings.zone), Definition.of(settings))


def test_each_person_counts_once_through_sign_ins_copies_and_any_order_of_arrival(offline):
    random, events, recent = Random(19), [], {"a": set(), "b": set()}
    for person in range(60):
        site, times = random.choice("ab"), sorted(NOW - 1 - int(HOUR * random.random() ** 3) for _ in range(3))
        signs_in = random.randrange(4)
        for at, time in enumerate(times):
            ids = {"anonymous_id": f"b{person}", "user_id": f"{'u' if at >= signs_in else 'b'}{person}"}
            events += [ids | {"event_id": str(at), "site": site, "timestamp": time}] * random.choice((1, 2))
        if times[-1] >= NOW - 5 * MINUTE:
            recent[site].add(person)
    random.shuffle(events)
    assert 30 < here(offline, events) == len(recent["a"] | recent["b"]) < 60
    assert here(offline, [], "a") == len(recent["a"])


def test_it_is_not_known_where_one_person_can_have_two_sessions_in_five_minutes(offline):
    assert (
        here(
            offline.replace(session_gap=timedelta(minutes=4)), [{"event_id": "1", "user_id": "a", "timestamp": NOW - 1}]
        )
        is None
    )
