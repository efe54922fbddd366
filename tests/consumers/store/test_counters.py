import json
import struct
import zlib
from collections import Counter, defaultdict
from itertools import starmap
from random import Random
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import sqlalchemy as sa

from clickstream.analytics.live.counters import Reader
from clickstream.analytics.ranges import Range
from clickstream.common import ClickstreamError
from clickstream.common.errors import Damaged
from clickstream.common.times import DAY, GRAINS, HOUR
from clickstream.consumers.store import Store, counter_piles, counters, summing, tables
from clickstream.consumers.store.counter_piles import add_counters, copy_counters
from clickstream.consumers.store.counters import TYPES, first_day
from clickstream.consumers.store.generations import add_generation
from clickstream.consumers.store.migrations import counter_rows
from support import on_both_databases
from support.pipeline import as_changes, counters_of

ZONE = ZoneInfo("Asia/Kolkata")
FIRST = 20_000 * DAY - 11 * HOUR // 2
PIECES = tables.counters.c


@pytest.fixture
def store(offline, monkeypatch):
    """Its pieces are small, so that a few rows make a deep tree."""
    monkeypatch.setattr(counter_piles, "_LARGEST_PIECE", 12)
    monkeypatch.setattr(counter_piles, "_OVERHEAD", 1)
    monkeypatch.setattr(counter_piles, "_HASHED_BRANCHES", 3)
    monkeypatch.setattr(counters, "_MANY_ROWS", 8)
    monkeypatch.setattr(counters, "_ROWS_AT_ONCE", 50)
    with Store(offline) as store:
        yield store


def page(value, hour=0, site="shop"):
    return site, "hour", FIRST + hour * HOUR, "page", value


def add(store, *commits):
    for changes in commits:
        with store.transaction() as connection:
            add_counters(connection, 1, as_changes(changes, ZONE))


def stored(store, generation=1):
    with store.snapshot() as connection:
        return counters_of(connection, generation)


def random_commits(seed, count):
    random = Random(seed)
    for _ in range(count):
        measure, most = random.choice([("events", 2), ("page_views", 2), ("revenue", 10**25)])
        yield {
            page(f"/é{random.randrange(25)}", random.choice((0, 0, 0, 23, 24, 60)), random.choice(("shop", "blog"))): {
                measure: random.randint(-most, most)
            }
            for _ in range(random.choice((1, 3, 8, 40)))
        }


def sums_of(commits):
    sums = defaultdict(Counter)
    for changes in commits:
        for (site, _, hour, dimension, value), measures in changes.items():
            sums[site, "hour", hour, dimension, value].update(measures)
            sums[site, "day", hour - (hour - FIRST) % DAY, dimension, value].update(measures)
    sums = {key: {name: n for name, n in measures.items() if n} for key, measures in sums.items()}
    return {key: measures for key, measures in sums.items() if measures}


@on_both_databases
def test_counters_are_the_sums_of_all_commits_and_whole_days_can_be_copied(store):
    commits = [*random_commits(1, 40), {page("/a"): {"events": 1}, page("/a", 24): {"events": 1}}]
    add(store, *commits)
    assert stored(store) == (expected := sums_of(commits))
    with store.transaction() as connection:
        assert connection.scalar(sa.select(sa.func.max(PIECES.length))) <= 12
        assert connection.scalar(sa.select(sa.func.max(PIECES.branch))) > 64**2
        copy_counters(connection, 1, 2, before=FIRST + DAY)
    assert stored(store, 2) == {key: measures for key, measures in expected.items() if key[2] < FIRST + DAY}


@pytest.mark.parametrize("most_held", [10, 10**6])
def test_a_breakdown_has_its_range_and_site_whether_or_not_it_fits_in_memory(store, monkeypatch, most_held):
    monkeypatch.setattr(summing, "_MOST_HELD", most_held)
    monkeypatch.setattr(summing, "_PARTS", 4)
    add(store, *(commits := list(random_commits(2, 20))))
    for first, end, site in [(0, 72, None), (24, 48, "shop"), (23, 25, None), (0, 1, "blog")]:
        span = Range(FIRST + first * HOUR, FIRST + end * HOUR, ZONE)
        sums = defaultdict(lambda: Counter(events=0, page_views=0, revenue=0))
        for key, measures in sums_of(commits).items():
            if key[1] == "hour" and span.start <= key[2] < span.end and site in (None, key[0]):
                sums[key[4]].update(measures)
        rows = [{"value": value, **measures} for value, measures in sums.items() if any(measures.values())]
        rows.sort(key=lambda row: (-row["page_views"], -row["events"], row["value"]))
        with store.snapshot() as connection:
            assert Reader(connection, 1, site).breakdown(span, "page", 7) == rows[:7]


def test_the_store_grows_with_the_counters_and_not_with_the_commits(store):
    add(store, *[{page(f"/{n}"): {"events": 1} for n in range(30)}] * 40)
    with store.snapshot() as connection:
        assert connection.scalar(sa.select(sa.func.sum(PIECES.length))) <= 3 * len(stored(store))


def test_a_commit_merges_only_so_much_and_later_ones_catch_up(store, monkeypatch):
    def pieces():
        with store.snapshot() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(tables.counters))

    one = {page("/"): {"events": 1}}
    monkeypatch.setattr(counter_piles, "_MERGED_PER_ADDED", 0)
    add(store, *[one] * 40)
    monkeypatch.setattr(counter_piles, "_MERGED_PER_ADDED", 1)
    add(store, one)
    assert 20 < pieces() < 40
    add(store, *[one] * 3)
    assert pieces() < 7 and stored(store) == sums_of([one] * 44)


@on_both_databases
def test_the_first_releases_rows_become_pieces_some_at_a_time(store, monkeypatch):
    monkeypatch.setattr(counter_rows, "_ROWS_AT_ONCE", 20)
    expected = sums_of(list(random_commits(3, 12)))
    expected = {key: {"events": len(key[4]), "revenue": -(2**61)} for key in expected if key[1] == "hour"}
    totals = {("shop", grain, FIRST, "", ""): {"visitors": n} for n, grain in enumerate(GRAINS, 1)}
    expected = sums_of([expected]) | totals
    zeros = {page(f"/left/{n}", 5): {} for n in range(50)}
    key, measures = ("site", "grain", "bucket", "dimension", "value"), {"events": 0, "visitors": 0, "revenue": 0}
    types = {name: sa.Text if TYPES[name] != pl.Int64 and name in key else sa.BigInteger for name in (*key, *measures)}
    old = sa.Table("old", sa.MetaData(), sa.Column("generation", sa.Integer), *starmap(sa.Column, types.items()))
    with store.transaction() as connection:
        generation = add_generation(connection, "metrics", json.dumps({"timezone": ZONE.key}))
        old.create(connection)
        rows = [dict(zip(key, its, strict=True)) | measures | amounts for its, amounts in (expected | zeros).items()]
        connection.execute(old.insert().values(generation=generation), rows)
        counter_rows.pack_rows(connection, "old")
    assert stored(store, generation) == expected


def test_the_first_day_is_found_in_the_root_and_below_it(store):
    def found():
        with store.snapshot() as connection:
            return first_day(connection, 1, "page")

    assert found() is None
    add(store, {page(f"/{n}", 50): {"events": 1} for n in range(20)})
    assert found() == FIRST + 2 * DAY
    add(store, {page("/", 30): {"events": 1}})
    assert found() == FIRST + DAY


@pytest.mark.parametrize("database", ["postgresql"])
def test_workers_that_would_merge_the_same_pieces_neither_wait_nor_count_them_twice(store):
    one, count = {page("/"): {"events": 1}}, sa.select(sa.func.count()).select_from(tables.counters)
    add(store, *[one] * 6)
    with store.snapshot() as reading:
        assert reading.scalar(count) == 6
        with store.transaction() as first, store.transaction() as second:
            for connection in (first, second):
                connection.exec_driver_sql("SET LOCAL lock_timeout = '1ms'")
                add_counters(connection, 1, as_changes(one, ZONE))
            assert (first.scalar(count), second.scalar(count)) == (1, 7)
        assert counters_of(reading, 1) == sums_of([one] * 6)
    assert stored(store) == sums_of([one] * 8)


def test_a_piece_that_is_damaged_or_too_new_is_refused(store):
    add(store, {page("/"): {"events": 1}})
    with store.snapshot() as connection:
        sound = connection.scalar(sa.select(PIECES.data))
    spoilt = [b"", sound[:-1], *(sound[:n] + bytes([sound[n] ^ 1]) + sound[n + 1 :] for n in (0, 3, 7, 11, 40, -2))]
    for data, error, words in [
        *((s, Damaged, "damaged") for s in spoilt),
        (b"\x81" + sound[1:], Damaged, "damaged"),
        (struct.pack("<BI", 3, zlib.crc32(b"\3" + sound[5:])) + sound[5:], ClickstreamError, "new"),
    ]:
        with store.transaction() as connection:
            connection.execute(tables.counters.update().values(data=data))
        with pytest.raises(error, match=words):
            stored(store)
