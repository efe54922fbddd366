"""Aggregates with minutes, distinct users and percentiles, against plain loops."""

import json
import math
import sys
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from random import Random
from unittest import mock

import polars as pl
import pytest
import sqlalchemy as sa

from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.common.times import from_ms, to_ms
from clickstream.consumers import App, TryAgainLater
from clickstream.consumers.app.aggregates import AggregateProjection, Waiting, aggregates_of
from clickstream.consumers.metrics import counting_projection
from clickstream.consumers.runtime.positions import Conflict, Move, Position
from clickstream.consumers.store import Store, counter_piles, tables
from clickstream.consumers.store.counters import all_counters
from clickstream.consumers.testing import TestKit
from clickstream.schemas import ClickEvent
from clickstream.schemas.wire.batch import to_batch
from support import on_seeds, oracle
from support.oracle import HOUR, MINUTE
from support.pipeline import scattered_at_random
from support.traffic import NOON

PERCENTILES = [0, 7, 50, 99, 99.9, 100]
WINDOW = {"every": "minute", "users": True, "percentiles": PERCENTILES}
NUMBERS = [
    lambda random: random.randrange(-3, 200),
    lambda random: round(random.lognormvariate(5, 0.05), 3),
    lambda random: random.choice((-1, 1)) * 10 ** random.uniform(-323, 308),
    lambda random: random.choice((0.0, -0.0, 5e-324 * random.randrange(300), sys.float_info.max)),
]


def declared(frame=False, before=lambda: None, **options):
    """An app whose aggregate `seen` gives the pairs in each event's properties."""

    def of_event(event):
        before()
        return event.properties["pairs"]

    def of_frame(events):
        before()
        pairs = [(row, *pair) for row, text in events["row", "properties"].rows() for pair in json.loads(text)["pairs"]]
        return pl.DataFrame(pairs, {"row": pl.UInt32, "value": pl.String, "number": pl.Float64}, orient="row")

    (app := App()).aggregate("#", name="seen", frame=frame, **options)(of_frame if frame else of_event)
    return app


def event(time, user, *pairs, site="shop", partition=0):
    fields = {"event_id": f"{time}{pairs}", "user_id": user, "timestamp": time, "received_at": time, "site": site}
    fields |= {"event_type": "view", "origin": "live", "properties": json.dumps({"pairs": pairs})}
    return fields | {"partition": partition, "pairs": pairs}


def feed(projection, log, partitions=(0,), most=10**6):
    """The next events of these partitions. Returns whether there were any."""
    stored, rows, moves = projection.positions(), [], []
    for partition in partitions:
        first = stored[partition].offset if partition in stored else 0
        its = [each | {"offset": n} for n, each in enumerate(e for e in log if e["partition"] == partition)]
        if its := its[first : first + most]:
            rows += its
            moves.append(Move(partition, stored.get(partition), Position(0, "topic", first + len(its))))
    if rows:
        places = {name: pl.Series([row[name] for row in rows]) for name in ("partition", "offset")}
        projection.apply(pl.DataFrame(to_batch(rows)).with_columns(**places), moves)
    return bool(rows)


def count(settings, app, log, now=NOON):
    with Store(settings) as store:
        feed(AggregateProjection(settings, store, aggregates_of(app)["seen"], clock=lambda: now), log)


def ask(settings, start=None, end=None, **query):
    return stats(
        settings, by="seen", start=start and from_ms(start), end=end and from_ms(end), check_lag=False, **query
    )


def observations(log, key):
    found = defaultdict(list)
    for each in {(e["site"], e["user_id"], e["event_id"]): e for e in log}.values():
        for value, number in each["pairs"]:
            found[key(each["timestamp"], value)].append(((each["site"], each["user_id"]), each["event_id"], number))
    return found


def check(row, observed):
    numbers, users = sorted(number for *_, number in observed), len({user for user, *_ in observed})
    assert (row["events"], row["min"], row["max"]) == (len({each[:2] for each in observed}), numbers[0], numbers[-1])
    if row["users"] is None:
        assert row["users_at_least"] <= users <= row["users_at_most"]
    else:
        assert row["users"] == users
    if max(map(abs, numbers)) > 10**12:
        assert row["sum"] is None
    else:
        assert row["sum"] == pytest.approx(float(sum(Decimal(str(n)) for n in numbers)), 1e-12, len(numbers) * 1e-9)
    for percentile in PERCENTILES:
        exact = Fraction(numbers[max(math.ceil(Fraction(str(percentile)) * len(numbers) / 100), 1) - 1])
        assert abs(Fraction(row[f"p{percentile}"]) - exact) <= abs(exact) / 100
        assert row["min"] <= row[f"p{percentile}"] <= row["max"]


@on_seeds(sqlite=6, postgresql=2)
def test_rows_equal_plain_loops_whatever_the_batches_workers_crashes_and_outages(offline, seed):
    random = Random(seed)
    zone, minutes = random.choice(("UTC", "Asia/Kathmandu", "Pacific/Auckland")), random.choice((3, 150, 3000))
    worker = {"cache_size": random.choice((1, 1 << 30)), "minute_retention": timedelta(hours=20)}
    settings = offline.replace(timezone=zone, worker=worker)
    number = NUMBERS[seed % len(NUMBERS)]
    log = [
        event(
            NOON - random.randrange(minutes * MINUTE),
            f"u{random.randrange(12)}",
            *[(random.choice("aaabc"), number(random)) for _ in range(random.randrange(4))],
            site=random.choice(("shop", "shop", "blog")),
            partition=random.randrange(3),  # So every user is in every partition.
        )
        for _ in range(150)
    ]
    log += random.sample(log, 20)

    def sometimes(error, share):
        if random.random() < share:
            raise error

    is_frame, now = random.random() < 0.5, NOON - 10 * HOUR
    app = declared(is_frame, lambda: sometimes(TryAgainLater, 0.2 if is_frame else 0.01), **WINDOW)
    adding = counting_projection.add_counters
    with (
        Store(settings) as store,
        scattered_at_random(random),
        mock.patch.object(counter_piles, "_LARGEST_PIECE", random.choice((30, 16_384))),
        mock.patch.object(counter_piles, "_OUTWEIGHED_IN_ROOT", 1),
    ):

        def start(partitions):
            projection = AggregateProjection(settings, store, aggregates_of(app)["seen"], clock=lambda: now)
            projection.partition_count = 3
            projection.claim(partitions)
            return projection

        workers = {partitions: start(partitions) for partitions in ((0, 2), (1,))}
        unfinished = list(workers)
        with mock.patch.object(counting_projection, "add_counters", lambda *a: (adding(*a), sometimes(OSError, 0.1))):
            while unfinished:
                partitions, now = random.choice(unfinished), min(now + HOUR, NOON)
                try:
                    with suppress(Waiting, Conflict):
                        if not feed(workers[partitions], log, partitions, random.choice((5, 40))):
                            unfinished.remove(partitions)
                except OSError:
                    workers[partitions] = start(partitions)
        now = NOON
        for projection in workers.values():
            projection.apply_inbox()
            projection.tick({})

    kept_from = oracle.bucket(NOON - 20 * HOUR, "hour", settings.zone)
    for grain in ("minute", "hour", "day"):
        expected = observations(log, lambda time, value: (oracle.bucket(time, grain, settings.zone), value))  # noqa: B023
        rows = ask(settings, every=grain)["breakdown_series"]
        rows = {(to_ms(datetime.fromisoformat(row["start"])), row["value"]): row for row in rows}
        assert rows.keys() == {key for key in expected if grain != "minute" or key[0] >= kept_from}
        for key, row in rows.items():
            assert row["users"]
            check(row, expected[key])
    for _ in range(4):
        first, last = sorted(NOON - MINUTE * n for n in random.sample(range(minutes + 1), 2))
        site = random.choice((None, "shop"))
        report = ask(settings, first, last, site=site)
        span = range(*(to_ms(datetime.fromisoformat(report[side])) for side in ("from", "to")))
        assert span == range(first, last) or (first < kept_from and "keeps its minutes from" in str(report["notes"]))
        expected = observations(
            [e for e in log if e["timestamp"] in span and site in (None, e["site"])], lambda _, v: v
        )
        assert {row["value"] for row in report["breakdown"]} == expected.keys()
        for row in report["breakdown"]:
            check(row, expected[row["value"]])


def test_users_of_several_buckets_are_given_only_where_they_are_known(offline):
    visits = [(0, "ann"), (1, "ann"), (2, "bob"), (70, "ann"), (24 * 60, "ann")]
    count(offline, declared(**WINDOW), [event(NOON + minute * MINUTE, user, ("mug", 1)) for minute, user in visits])

    def users(first, last):
        report = ask(offline, NOON + first * MINUTE, NOON + last * MINUTE)
        assert ("do not add up" in str(report["notes"])) == (report["breakdown"][0]["users"] is None)
        return [number for name, number in report["breakdown"][0].items() if name.startswith("users")]

    assert [users(0, 1), users(-5, 5), users(-5, 200)] == [[1], [2], [2]]
    assert [users(0, 2), users(0, 48 * 60)] == [[None, 1, 2], [None, 2, 3]]


def test_each_minute_has_its_own_largest_values(offline):
    log = [event(NOON, "ann", ("mug", 9), ("tea", 1), ("pot", 5)), event(NOON + MINUTE, "ann", ("mug", 1), ("tea", 2))]
    count(offline, declared(every="minute"), log)
    report = ask(offline, every="minute", limit=1)
    assert report["breakdown"] == [{"value": "mug", "events": 2, "sum": 10}]
    assert [(row["start"][11:16], row["value"]) for row in report["breakdown_series"]] == [
        ("12:00", "mug"),
        ("12:01", "tea"),
    ]


def test_with_percentiles_the_most_frequent_value_is_first_and_not_the_slowest(offline):
    count(offline, declared(**WINDOW), [event(NOON, "ann", ("mug", 1), ("pot", 900)), event(NOON, "bob", ("mug", 2))])
    report = ask(offline, end=NOON + MINUTE, every="minute", limit=1)
    assert [row["value"] for row in report["breakdown"] + report["breakdown_series"]] == ["mug", "mug"]
    assert report["to"] == "2026-01-01T12:01:00+00:00"


def test_old_minutes_are_removed_and_neither_a_late_event_nor_a_longer_retention_half_fills_them(offline):
    app, later = declared(**WINDOW), NOON + 7 * 24 * HOUR + HOUR
    log = [event(NOON, "ann", ("mug", 1)), event(NOON + HOUR, "ann", ("mug", 2))]
    count(offline, app, log)
    assert len(ask(offline, every="minute")["breakdown_series"]) == 2
    assert "minute" not in str(ask(offline, every="minute")["notes"])
    count(offline, app, [*log, event(NOON, "bob", ("mug", 3))], later)
    longer = offline.replace(worker={"minute_retention": "30d"})
    count(longer, app, [*log, event(NOON, "bob", ("mug", 3)), event(NOON, "cy", ("mug", 4))], later)

    report = ask(longer, every="minute")
    assert [row["sum"] for row in report["breakdown_series"]] == [2]
    assert "seen keeps its minutes from 2026-01-01 13:00 on" in str(report["notes"])
    assert [(row["users"], row["sum"]) for row in ask(longer, every="hour")["breakdown_series"]] == [(3, 8), (1, 2)]
    with Store(offline) as store, store.snapshot() as connection:
        stored = pl.concat(all_counters(connection, 1), how="diagonal").filter(grain="minute")
        hours = connection.scalars(sa.select(tables.state.c.hour).filter_by(kind="minute_users"))
        assert (set(stored["bucket"]), set(hours)) == ({NOON + HOUR}, {NOON // HOUR + 1})


def test_it_says_when_it_cannot_give_minutes(offline):
    count(offline, declared(), [event(NOON, "ann", ("mug", 1))])
    report = ask(offline, every="minute")
    assert report["breakdown_every"] == "hour" and "seen keeps no minutes" in str(report["notes"])
    assert "seen is kept by the hour, not by the minute." in ask(offline, NOON + MINUTE)["notes"]
    assert "minute" not in str(ask(offline, NOON)["notes"])
    assert "rows by page are for the whole range" in str(stats(offline, by="page", every="minute", check_lag=False))
    assert "page is kept by the hour" in str(stats(offline, by="page", start=from_ms(NOON + MINUTE), check_lag=False))


def test_the_numbers_keep_their_options_until_a_replay_and_say_so(offline):
    log = [event(NOON + n, f"u{n}", ("mug", n)) for n in (1, 2, 3)]
    count(offline, declared(users=True), log[:1])
    count(offline, declared(percentiles=[50]), log[:2])
    report = ask(offline)
    assert report["breakdown"] == [{"value": "mug", "events": 2, "sum": 3, "users": 2, "min": 1, "max": 2}]
    assert "declares percentiles=[50], but its numbers keep users=True until `clickstream replay seen" in str(report)
    count(offline, declared(users=True), log)
    assert ask(offline)["breakdown"][0]["users"] == 3 and "replay" not in str(ask(offline))


@pytest.mark.parametrize("frame", [False, True])
@pytest.mark.slow
def test_only_finite_numbers_are_observations_and_a_rank_is_not_rounded_up(frame):
    app = App()

    @app.aggregate("#", frame=frame, percentiles=[7, 50])
    def sizes(given):
        return given.with_columns(value=pl.lit("all"), number="title") if frame else [("all", float(given.title))]

    with TestKit(app, now=datetime(2026, 1, 1, tzinfo=UTC)) as kit:
        kit.run([ClickEvent(user_id="ann", title=str(n)) for n in (*range(1, 101), "nan", "inf")])
        assert [(row["p7"], row["p50"]) for row in kit.rows("sizes")] == [(7, 50)]
        assert ["a finite number" in letter.error for letter in kit.dead_letters] == [True, True]
        with pytest.raises(ClickstreamError, match="keeps minutes"):
            kit.rows("sizes", every="minute")


@pytest.mark.parametrize(
    "options",
    [
        {"every": "second"},
        {"percentiles": [101]},
        {"percentiles": 99},
        {"percentiles": [math.nan]},
        {"percentiles": [100 / 3]},
    ],
)
def test_wrong_options_are_named(options):
    with pytest.raises(ClickstreamError, match=f"^{next(iter(options))}: "):
        declared(**options)
