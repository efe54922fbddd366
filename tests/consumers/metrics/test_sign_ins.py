"""A visit goes on through a sign-in, in any order and on any worker."""

import threading
from datetime import datetime, timedelta
from itertools import permutations
from random import Random

import pytest
from confluent_kafka import murmur2

from clickstream.admin.groups import set_paused
from clickstream.admin.replay import prune
from clickstream.analytics import stats, verify
from clickstream.consumers.metrics import run_state
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.runtime.positions import Conflict
from clickstream.consumers.state.slices import State
from clickstream.consumers.store import Store
from support import on_both_databases, on_seeds, oracle
from support.archive import batch, write_archive
from support.oracle import HOUR, MINUTE
from support.pipeline import apply, scattered_at_random, stored_counters

NOON = 1_767_268_800_000
PARTITIONS = 4
AD = "https://shop.example/?utm_source=google&utm_medium=cpc"


def placed(event, partitions=PARTITIONS):
    return event | {"partition": murmur2(event["user_id"].encode(), partitions)}


def event(minutes, user, browser=None, **fields):
    plain = {"event_id": f"at-{minutes}", "timestamp": NOON + minutes * MINUTE, "event_type": "page_view"}
    return placed(plain | {"site": "default", "user_id": user, "anonymous_id": browser} | fields)


def worker(settings, store, partitions):
    projection = MetricsProjection(settings, store)
    projection.partition_count = PARTITIONS
    projection.claim(partitions)
    return projection


def count_apart(settings, events):
    """One at a time, with a worker for each partition."""
    with Store(settings) as store:
        workers = [worker(settings, store, [partition]) for partition in range(PARTITIONS)]
        for one in events:
            apply(workers[one["partition"]], [one])
        for each in workers:
            each.apply_inbox()
    report = stats(settings, by="channel", check_lag=False)
    return report["totals"], {row["value"]: (row["sessions"], row["revenue"]) for row in report["breakdown"]}


@on_seeds(sqlite=11, postgresql=3)
def test_numbers_equal_the_oracle(offline, seed):
    """Few users on few browsers sign in and out, share a browser, use two, and have a server send their orders."""
    random = Random(seed)
    session_gap, cache_size = timedelta(minutes=random.choice((5, 30, 30, 150))), random.choice((1, 1 << 30))
    hours, users, browsers = random.choice((1, 3, 8, 20)), random.choice((1, 2, 6)), random.choice((1, 1, 2, 4))
    disorder, is_widened = random.choice((0, HOUR, 1000 * HOUR)), random.random() < 0.5
    settings = offline.replace(worker={"cache_size": cache_size}, session_gap=session_gap)
    times = (NOON + random.randint(0, 12 * hours) * 5 * MINUTE + random.choice((0, 0, 0, 1)) for _ in range(150))
    log = [
        oracle.signing_in(random, oracle.random_event(random, time, users) | {"site": "default"}, browsers)
        for time in list(times)[: random.randint(1, 150)]
    ]
    log.sort(key=lambda one: one["timestamp"] + random.uniform(0, disorder))
    log = [placed(one, 7 if is_widened and 2 * n > len(log) else PARTITIONS) for n, one in enumerate(log)]

    with Store(settings) as store:
        workers, unread, size = [worker(settings, store, []) for _ in range(2)], log, random.choice((4, 12, 60))
        owners = [0] * 7
        workers[0].claim(range(7))
        while unread:
            partition, one = random.randrange(7), random.randrange(2)
            workers[owners[partition]].forget([partition])
            workers[one].claim([partition])
            owners[partition], one = one, random.randrange(2)
            next_up = unread[: random.randint(1, size)]
            if ours := [event for event in next_up if owners[event["partition"]] == one]:
                with scattered_at_random(random):
                    apply(workers[one], ours)
                unread = [event for event in unread if event not in ours]
            else:
                workers[one].apply_inbox()
        for each in workers:
            each.apply_inbox()
    assert stored_counters(settings) == oracle.count(log, session_gap=session_gap)


VISIT = [
    event(0, "laptop", "laptop", url=AD),
    event(5, "ann", "laptop", url="https://shop.example/checkout"),
    event(20, "ann", event_type="purchase", revenue=400_000),
]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_an_order_from_a_server_is_credited_to_the_ad_that_began_the_visit(offline, order):
    assert VISIT[0]["partition"] != VISIT[1]["partition"]
    totals, channels = count_apart(offline, [VISIT[n] for n in order])
    assert (totals["visitors"], totals["sessions"], totals["bounces"], totals["duration_seconds"]) == (1, 1, 0, 1200)
    assert channels == {"Paid Search": (1, 40)}


def test_two_users_of_one_browser_are_never_merged(offline):
    totals, channels = count_apart(offline, [*VISIT, event(8, "bob", "laptop", revenue=10_000)])
    assert (totals["visitors"], channels) == (2, {"Paid Search": (1, 40), "Direct": (1, 1)})


def test_a_late_event_from_another_device_undoes_a_join(offline):
    _, channels = count_apart(offline, [*VISIT, event(2, "ann", "phone")])
    assert channels == {"Paid Search": (1, 0), "Direct": (1, 40)}


def test_a_live_event_of_a_long_visit_reads_only_recent_state(offline, monkeypatch):
    count_apart(offline, VISIT[:2] + [event(minutes, "ann", "laptop") for minutes in range(25, 600, 25)])
    hours, pieces = set(), State.pieces
    monkeypatch.setattr(State, "pieces", lambda *given: hours.add(given[1]) or pieces(*given))
    _, channels = count_apart(offline, [event(600, "ann", "laptop", revenue=70_000)])
    assert channels == {"Paid Search": (1, 7)}
    assert min(where.hour for where in hours if where.kind in ("sessions", "summaries")) >= NOON // HOUR + 9


@on_both_databases
def test_of_two_workers_that_apply_one_inbox_only_one_commits(offline, monkeypatch):
    home = VISIT[0]["partition"]
    with Store(offline) as store:
        stalled, other = worker(offline, store, [home]), worker(offline, store, [home])
        apply(stalled, VISIT[:1])
        apply(worker(offline, store, []), VISIT[1:])
        count = stalled._count
        monkeypatch.setattr(stalled, "_count", lambda *batch: (count(*batch), other.apply_inbox())[0])
        with pytest.raises(Conflict):
            stalled.apply_inbox()
    assert stats(offline, check_lag=False)["totals"]["sessions"] == 1


def test_prune_applies_a_paused_groups_inbox_before_it_freezes(settings):
    with Store(settings) as store:
        for one in VISIT:
            apply(worker(settings, store, []), [one])
    set_paused(settings, "metrics", True)
    prune(settings, datetime(2026, 1, 5), threading.Event())
    assert stats(settings, check_lag=False)["totals"]["sessions"] == 1


@on_both_databases
def test_verify_allows_for_an_inbox_that_is_not_empty(offline):
    write_archive(offline, VISIT)
    with Store(offline) as store:
        for one in VISIT:
            projection = worker(offline, store, [])
            projection.apply(*batch(projection.positions(), [one]))
        assert not projection.has_settled()
    assert stats(offline, check_lag=False)["totals"]["sessions"] == 2
    assert verify(offline)["ok"]


def test_a_late_event_reads_each_hour_of_a_long_visit_only_a_few_times(offline, monkeypatch):
    hours = 200
    with Store(offline) as store:
        visit = [event(minutes, "kiosk", "screen") for minutes in range(0, hours * 60, 20)]
        apply(worker(offline, store, range(PARTITIONS)), visit)
    sought, find = [], run_state.find
    monkeypatch.setattr(run_state, "find", lambda *given: sought.append(len(given[-1])) or find(*given))
    totals, _ = count_apart(offline, [event(-1, "kiosk", "screen")])
    assert totals["sessions"] == 1
    assert hours < sum(sought) < 10 * hours
