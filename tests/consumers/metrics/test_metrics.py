import json
import struct
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from random import Random

import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.runtime.positions import Conflict, Move, Position
from clickstream.consumers.state import keys, pieces
from clickstream.consumers.state.pieces import Dictionary
from clickstream.consumers.store import Store, tables
from support import on_both_databases, on_seeds, oracle
from support.oracle import HOUR, MINUTE
from support.pipeline import apply, frame, scattered_at_random, stored_counters

NOON = 1_767_268_800_000  # 2026-01-01T12:00Z
HASHED = 17570994882186325401

# Each instant is at a change of the clocks, or at a midnight that is not on a UTC hour.
CLOCKS = [
    ("UTC", "2026-01-01T00:00"),
    ("America/New_York", "2026-03-08T07:00"),
    ("America/New_York", "2026-11-01T06:00"),
    ("America/Havana", "2026-03-08T05:00"),
    ("America/Havana", "2026-11-01T05:00"),
    ("Australia/Lord_Howe", "2026-04-04T15:00"),
    ("Australia/Lord_Howe", "2026-10-03T15:30"),
    ("Asia/Kolkata", "2026-01-01T18:30"),
    ("Asia/Kathmandu", "2026-01-01T18:15"),
]


def event(minutes, **fields):
    plain = {"event_id": f"at-{minutes}", "user_id": "u", "timestamp": NOON + round(minutes * MINUTE), "partition": 0}
    return plain | {"event_type": "page_view", "site": "default"} | fields


def totals(settings, *batches):
    with Store(settings) as store:
        for batch in batches:
            apply(MetricsProjection(settings, store), batch)
    return stats(settings, check_lag=False)["totals"]


@on_seeds(sqlite=2 * len(CLOCKS), postgresql=6)
def test_numbers_equal_the_oracle(offline, seed):
    random, clock = Random(seed), CLOCKS[seed % len(CLOCKS)]
    gap, count_bots = random.choice((5, 30, 30, 150)), random.random() < 0.5
    cache_size, disorder = random.choice((1, 8_000, 1 << 30)), random.choice((0, HOUR, 1000 * HOUR))
    hours, users = random.choice((1, 4, 12, 60)), random.choice((1, 2, 8))
    defining = {"timezone": clock[0], "session_gap": timedelta(minutes=gap), "count_bots": count_bots}
    settings = offline.replace(worker={"cache_size": cache_size}, **defining)
    centre = int(datetime.fromisoformat(clock[1]).replace(tzinfo=UTC).timestamp()) * 1000
    log = []
    for _ in range(random.randint(1, 120)):
        # On a coarse grid, so that equal times and gaps of exactly the limit are common.
        instant = centre + random.randint(-6 * hours, 6 * hours) * 5 * MINUTE + random.choice((0, 0, 0, 1, -1))
        log.append(oracle.random_event(random, instant, users, ids=80) | {"partition": random.choice((0, 0, 0, 7))})
    log.sort(key=lambda event: event["timestamp"] + random.uniform(0, disorder))
    cuts = sorted({0, len(log), *(random.randrange(len(log)) for _ in range(random.choice((0, 3, 14))))})

    with Store(settings) as store:
        projection = MetricsProjection(settings, store)
        for start, end in pairwise(cuts):
            mishap = random.choice(("restart", "rebalance", "failed commit", None, None, None))
            if mishap == "restart":
                projection = MetricsProjection(settings, store)
            elif mishap == "rebalance":
                projection.forget([0])
            elif mishap == "failed commit":
                with pytest.raises(Conflict):
                    projection.apply(frame(log[start:]), [Move(0, Position(0, "topic", -1), Position(0, "topic", 9))])
            with scattered_at_random(random):
                apply(projection, log[start:end])
        projection.claim([0])
        projection.apply_inbox()
    assert stored_counters(settings) == oracle.count(log, **defining)


def test_a_gap_of_exactly_the_limit_does_not_split(offline):
    found = totals(offline, [event(0), event(30), event(60 + 1 / MINUTE)])
    assert (found["sessions"], found["bounces"], found["duration_seconds"]) == (2, 1, 1800)


@pytest.mark.parametrize(("kind", "bounces"), [("session_start", 1), ("$pageleave", 1), ("click", 0)])
def test_what_a_tracker_sends_by_itself_leaves_a_bounce_a_bounce(offline, kind, bounces):
    assert totals(offline, [event(0), event(1, event_type=kind)])["bounces"] == bounces


def test_a_day_that_begins_within_a_minute_has_its_events(offline):
    settings = offline.replace(timezone="Africa/Monrovia")
    totals(settings, [event(0, timestamp=44_668_800_000)])  # 1971-06-02T00:00Z, and 23:15:30 there.
    (day,) = stats(settings, every="day", check_lag=False)["series"]
    assert (day["start"][:10], day["events"]) == ("1971-06-01", 1)


def test_a_late_event_joins_two_sessions(offline):
    assert totals(offline, [event(0), event(50)])["sessions"] == 2
    found = totals(offline, [event(25)])
    assert (found["sessions"], found["bounces"], found["duration_seconds"]) == (1, 0, 3000)


def test_a_late_event_finds_the_end_of_a_session_many_hours_long(offline):
    hourly = [[event(hour * 60 + minute) for minute in (0, 20, 40)] for hour in range(9)]
    found = totals(offline, *hourly, [event(-10)], [event(130)])
    assert (found["sessions"], found["events"], found["duration_seconds"]) == (1, 29, 530 * 60)


def test_a_duplicate_of_a_duplicate_is_one_though_hours_from_the_first(offline):
    found = totals(offline, *([event(minutes, event_id="same")] for minutes in (0, 60, 120, 240)))
    assert (found["events"], found["duplicates"]) == (2, 2)


def test_excluded_events_do_not_make_their_corrected_copies_duplicates(offline):
    settings = offline.replace(exclude=[{"version": "bad", "from": "2026-01-01T12:00", "to": "2026-01-01T13:00"}])
    bad = [event(minutes, version="bad", revenue=990_000) for minutes in (-1, 0, 60)]
    found = totals(settings, bad, [event(0, version="good", revenue=10_000)])
    assert (found["events"], found["duplicates"], found["revenue"]) == (3, 0, 199)


def test_a_batch_that_is_wholly_excluded_still_moves_offsets(offline):
    settings = offline.replace(exclude=[{"site": "default"}])
    assert totals(settings, [event(0)])["events"] == 0
    with Store(settings) as store:
        assert MetricsProjection(settings, store).positions()[0].offset == 1


@on_both_databases
def test_the_first_and_last_possible_times_are_counted(offline):
    last = int(datetime(8999, 12, 31, 23, 59, tzinfo=UTC).timestamp()) * 1000
    found = totals(offline.replace(timezone="Asia/Tokyo"), [event(0, timestamp=0), event(1, timestamp=last)])
    assert (found["visitors"], found["sessions"]) == (2, 2)


@on_both_databases
@pytest.mark.slow
def test_a_million_of_the_largest_amounts_overflow_no_sum(offline, database):
    """They are one session's, in one commit. The next day has as many."""
    sign = 1 if database == "sqlite" else -1
    most = frame([event(0, revenue=sign * 10**13)]).select(pl.all().gather([0] * 10**6))
    most = most.with_columns(event_id=pl.int_range(10**6).cast(pl.String))
    with Store(offline) as store:
        projection = MetricsProjection(offline, store)
        projection.apply(most, [Move(0, None, first := Position(0, "topic", 10**6))])
        apply(projection, [event(1, revenue=sign * 10_000)])
        later = most.with_columns(pl.col("timestamp") + 24 * HOUR)
        projection.apply(later, [Move(0, first._replace(offset=10**6 + 1), first._replace(offset=10**7))])
    for by in ("page", "channel"):
        report = stats(offline, by=by, check_lag=False)
        assert report["totals"]["revenue"] == report["breakdown"][0]["revenue"] == sign * (2 * 10**15 + 1)


def test_amounts_that_could_not_be_read_are_counted_in_a_note(offline):
    amounts = ['"19,99"', "1e30", '{"eur": 5}', "25", '"25.5"', "null", '""']
    log = [event(n, properties=f'{{"revenue": {amount}}}') for n, amount in enumerate(amounts)]
    log += [event(10, properties='{"revenue": "10M"}', event_type="group"), event(11, properties='["revenue"')]
    log.append(event(13, properties='{"revenue": "19,99"}', event_type="Checkout Started"))
    totals(offline, [*log, log[0], event(12, properties='{"revenue": "5 $"}', revenue=50_000)])
    assert "leaves out 3 event(s) whose amount could not be read" in " ".join(stats(offline, check_lag=False)["notes"])


@on_both_databases
def test_a_worker_that_was_overtaken_changes_nothing(offline):
    with Store(offline) as store:
        stalled, other = MetricsProjection(offline, store), MetricsProjection(offline, store)
        apply(stalled, [event(0)])
        apply(other, [event(1)])
        before = stored_counters(offline)
        for start in (Position(0, "topic", 1), None):
            with pytest.raises(Conflict):
                stalled.apply(frame([event(1)]), [Move(0, start, Position(0, "topic", 2))])
    assert stored_counters(offline) == before


def test_workers_follow_their_generation_and_warn_of_other_settings(offline, caplog):
    totals(offline, [event(0)])
    changed = offline.replace(session_gap="1m")
    assert totals(changed, [event(10)])["sessions"] == 1
    assert "session_gap = 30m" in caplog.text


@on_both_databases
@pytest.mark.slow
def test_pieces_are_merged_and_the_cache_keeps_to_its_size(offline):
    settings = offline.replace(worker={"cache_size": 20_000})
    with Store(settings) as store:
        projection = MetricsProjection(settings, store)
        for number in range(60):
            apply(projection, [event(number, user_id=f"{number}-{user}") for user in range(20)])
            assert projection._state.size <= 20_000
        with store.snapshot() as connection:
            assert connection.scalar(sa.select(sa.func.max(tables.state.c.piece))) < 9
    assert stats(settings, check_lag=False)["totals"]["sessions"] == 1200


def test_stored_hashes_never_change():
    # xxh3 of "default\0u\0e", and that plus 3 times the golden ratio's 64 bits.
    hashed = keys.hashes(frame([event(0, event_id="e")]), "site", "user_id", "event_id")
    assert hashed.tolist() == [HASHED]
    assert keys.salted(hashed, np.array([3])).tolist() == [(HASHED + 3 * 0x9E3779B97F4A7C15) % 2**64]


def test_a_blob_of_version_1_opens():
    header = {"columns": [["key", "<u8"], ["site", "<u4"]], "codes": [4, 9], "words": ["blog", "shop"]}
    blob = struct.pack("<BI", 1, 0) + json.dumps(header).encode() + b"\n" + struct.pack("<QIQI", 5, 9, 6, 4)
    words = Dictionary()
    dtype = np.dtype([("key", "<u8"), ("added_since", "<u4"), ("site", "<u4")])
    rows = pieces.unpack(blob, words, dtype)
    assert words.texts(rows["added_since"]) == ["(none)", "(none)"]
    assert (rows["key"].tolist(), words.texts(rows["site"])) == ([5, 6], ["shop", "blog"])
    with pytest.raises(ClickstreamError, match="too new"):
        pieces.unpack(b"\x03" + blob[1:], words, dtype)
