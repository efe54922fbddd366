from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from clickstream.analytics import sql
from clickstream.common import ClickstreamError


def test_a_frame_has_real_types_even_with_no_rows(archived, offline):
    event = {"timestamp": 1_767_268_800_001, "revenue": 10_050_001}
    settings = archived(event, event, settings=offline.replace(timezone="Asia/Kathmandu"))
    query = """SELECT timestamp, sum(revenue) AS revenue, sum(1) AS n, timestamp - min(day) AS since
        FROM events WHERE {} GROUP BY timestamp"""
    found, empty = (sql(settings, query.format(test), frame=True) for test in ("true", "false"))
    at = datetime(2026, 1, 1, 17, 45, 0, 1000, ZoneInfo("Asia/Kathmandu"))
    assert found.rows() == [(at, Decimal("2010.0002"), 2, timedelta(hours=17, minutes=45, milliseconds=1))]
    assert found.dtypes == [pl.Datetime("us", "Asia/Kathmandu"), pl.Decimal(38, 4), pl.Int64, pl.Duration("us")]
    assert (empty.schema, len(empty)) == (found.schema, 0)
    for view in ("events", "sessions"):
        assert sql(settings, f"FROM {view}", frame=True).columns == list(sql(settings, f"FROM {view}")[0])


def test_a_frame_has_no_limit_and_keeps_the_order(offline):
    query = "SELECT range AS n, to_seconds(range) AS t FROM range(300000) ORDER BY n DESC"
    found = sql(offline, query, limit=1, frame=True)
    assert found["n"].to_list() == found["t"].dt.total_seconds().to_list() == list(reversed(range(300_000)))


def test_values_inside_others_and_missing_ones_are_converted_too(offline):
    values = "t, [t, NULL], [t]::INTERVAL[1], MAP {1::HUGEINT: t}, {'t': t, 'n': 2::HUGEINT}, (t, 1)"
    query = f"""FROM (SELECT {values} FROM (SELECT INTERVAL 1 MONTH - INTERVAL 1 SECOND AS t)
        UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL) ORDER BY t NULLS FIRST"""
    t = timedelta(days=30, seconds=-1)
    missing, (*found, pair) = sql(offline, query, frame=True).rows()
    assert (missing, found, [*pair.values()]) == ((None,) * 6, [t, [t, None], [t], {1: t}, {"t": t, "n": 2}], [t, 1])


def test_columns_of_one_name_and_a_statement_with_no_result(offline):
    query = "SELECT 1 AS a, 2 AS a, NULL AS b"
    assert [[*row.items()] for row in sql(offline, query, frame=True).to_dicts()] == [[*sql(offline, query)[0].items()]]
    assert sql(offline, query, frame=True).rows() == [(1, 2, None)]
    assert sql(offline, "CREATE TABLE t (a INT)", frame=True).is_empty()


@pytest.mark.parametrize(
    "value",
    [
        "1::HUGEINT << 63",
        "['1'::BIT]",
        "1::BIGNUM",
        "1::UHUGEINT",
        "1::VARIANT",
        "union_value(a := 1)",
        "'10:00:00+02'::TIMETZ",
        "INTERVAL 1000000 YEAR",
    ],
)
def test_a_value_that_a_frame_would_change_is_refused(offline, value):
    with pytest.raises(ClickstreamError, match=r"'odd'.*\nCast it"):
        sql(offline, f"SELECT {value} AS odd", frame=True)
