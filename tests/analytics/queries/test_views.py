import shutil
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from clickstream.analytics import explore, funnel, journey, retention, sql
from clickstream.analytics.queries.engine import TimedOut, connect, rows
from clickstream.common.errors import ClickstreamError, Damaged
from clickstream.consumers.tables import views
from clickstream.schemas.dimensions import DIMENSIONS
from support import oracle

DAY = 24 * oracle.HOUR

SESSION_DIMENSIONS = [name for name, row in DIMENSIONS.items() if row.of != "event"]


def at(*parts):
    return datetime(2025, *parts, tzinfo=UTC)


@pytest.mark.parametrize(
    ("options", "start", "end"),
    [
        ({}, at(9, 1), at(12, 1)),
        ({}, at(10, 4), at(10, 26)),
        ({"count_bots": True, "session_gap": timedelta(minutes=10)}, at(10, 26), at(10, 27)),
    ],
)
@pytest.mark.slow
def test_the_views_give_the_live_numbers(world, options, start, end):
    rules = [{"site": "blog", "source": "app"}, {"from": "2025-10-10", "to": "2025-10-12"}]
    settings = world.settings.replace(exclude=rules, **options)
    log = [
        event
        for event in world.log
        if (event["site"], event["source"]) != ("blog", "app")
        and not at(10, 10).timestamp() <= event["timestamp"] / 1000 < at(10, 12).timestamp()
    ]
    counters = {
        (site, bucket, dimension, value): measures
        for (site, grain, bucket, dimension, value), measures in oracle.count(log, **options).items()
        if grain == "day" and start.timestamp() <= bucket / 1000 < end.timestamp()
    }

    found = defaultdict(Counter)
    for row in sql(settings, "SELECT *, epoch_ms(started_at) AS ms FROM sessions", start=start, end=end):
        measures = {"sessions": 1, "bounces": row["is_bounce"], "duration_ms": round(row["duration_seconds"] * 1000)}
        measures |= {"events": row["events"], "page_views": row["page_views"], "revenue": round(row["revenue"] * 1e4)}
        for name in SESSION_DIMENSIONS:
            found[row["site"], row["ms"] // DAY * DAY, name, row[name]].update(measures)
    found = {key: {name: n for name, n in measures.items() if n} for key, measures in found.items()}
    assert found == {key: measures for key, measures in counters.items() if key[2] in SESSION_DIMENSIONS}

    events = sum(measures.get("events", 0) for key, measures in counters.items() if not key[2])
    assert explore(settings, start=start, end=end)["totals"]["events"] == events


def test_a_later_epoch_is_later_in_the_log():
    source = """(SELECT 'shop' AS site, 'ann' AS user_id, 'e' AS event_id, now() AS timestamp, *
        FROM (VALUES (1, 0, 5), (0, 0, 9), (1, 1, 7)) positions(epoch, partition, "offset"))"""
    assert duckdb.sql(f'SELECT epoch, "offset" FROM ({views.duplicates(source)})').fetchall() == [(1, 5)]


@pytest.mark.parametrize("folder", ["it's plain", "site=other"])
def test_other_days_are_not_opened(archived, offline, tmp_path, folder):
    times = [int(at(10, day).timestamp() * 1000) for day in (1, 10, 20)]
    settings = archived(*({"timestamp": time} for time in times), settings=offline.replace(data_dir=tmp_path / folder))
    (file,) = settings.data_dir.rglob("day=2025-10-01/*.parquet")
    file.write_bytes(b"damaged")
    query = "SELECT site, epoch_ms(timestamp) AS ms FROM records"
    with connect(settings, at(10, 10).date(), at(10, 10).date()) as connection:
        assert rows(connection, query) == [{"site": "default", "ms": times[1]}]
    with pytest.raises(Damaged, match=f"{file.name} is cut short"), connect(settings) as connection:
        rows(connection, query)


def test_the_arrow_reader_gives_the_same_answers(world, tmp_path):
    """It reads S3, and folders that DuckDB would misread."""
    copied = world.settings.replace(data_dir=shutil.copytree(world.settings.data_dir, tmp_path / "site=other"))
    arguments = world.question(1).arguments | {"site": "blog", "start": at(10, 24), "end": at(10, 27), "by": "page"}
    report = explore(copied, **arguments)
    assert report["breakdown"] and report == explore(world.settings, **arguments)


def test_an_empty_archive_gives_empty_answers(offline):
    reports = funnel(offline, ["/a", "b"], by="channel"), retention(offline), journey(offline, "ann"), explore(offline)
    assert all("archive is empty" in report["notes"][0] for report in reports)
    assert [step["users"] for step in reports[0]["steps"]] == [0, 0]
    assert sql(offline, "FROM sessions") == []


def test_a_wrong_site_or_range_is_told_the_right_one(world):
    assert "Choose from: 'default', 'blog'" in explore(world.settings, site="blgo")["notes"][0]
    assert "runs from 2025-09-30" in retention(world.settings, end=at(1, 1))["notes"][0]
    with pytest.raises(ClickstreamError, match="--from must be before --to"):
        explore(world.settings, start=at(2, 1), end=at(1, 1))


def test_a_slow_query_is_ended_and_leaves_no_files(offline):
    with pytest.raises(TimedOut, match="200ms"):
        sql(offline, "SELECT sum(hash(range)) FROM range(1e15::BIGINT)", timeout=timedelta(milliseconds=200))
    assert not list((offline.data_dir / "queries").iterdir())


def test_sql_gives_what_json_can_hold(offline):
    query = """SELECT 1 AS a, sum(2) AS a, 1.50 AS price, 'nan'::DOUBLE AS odd, INTERVAL 90 SECOND AS pause,
        [{t: TIMESTAMPTZ '2026-01-01 00:00:00+00'}] AS nested"""
    assert sql(offline.replace(timezone="Asia/Tokyo"), query) == [
        {"a": 1, "a_": 2, "price": 1.5, "odd": "nan", "pause": 90, "nested": [{"t": "2026-01-01T09:00:00+09:00"}]}
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("SELECT usr_id FROM events", "user_id"),
        ("FROM clicks", "events and sessions"),
        ("SELECT 'x'::INT", "Could not convert"),
        (" ", "empty"),
        ("FROM range(11)", "more than 10 rows"),
    ],
)
def test_bad_sql_gets_two_lines_at_most(offline, query, message):
    with pytest.raises(ClickstreamError, match=message) as raised:
        sql(offline, query, limit=10)
    assert str(raised.value).count("\n") <= 1
