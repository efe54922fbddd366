"""The live counters, worked out again in SQL from the archive's raw columns."""

import glob
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ...common.errors import ClickstreamError
from ...common.times import GRAINS, MINUTE, bucket_start
from ...consumers.app.declarations import Aggregate
from ...consumers.app.events import matching
from ...consumers.app.pairs import evaluate
from ...consumers.archive.rows import ENRICHED, enriched, from_rows
from ...consumers.archive.table import SCHEMA
from ...consumers.enrichment import are_bots, have_unreadable_revenue
from ...consumers.metrics.batch import COLUMNS
from ...consumers.metrics.definition import Definition
from ...consumers.metrics.histogram import bins
from ...consumers.store.counters import AGGREGATE, NUMBERS, USERS
from ...consumers.store.tables import BILLION, RECOUNTED
from ...consumers.tables import views
from ...schemas.dimensions import DIMENSIONS, OF_SESSION, fields_of
from ...schemas.values import REVENUE_UNIT
from ...schemas.wire.avro import FIELDS
from ..cookieless import is_daily
from ..queries.engine import Connection

COMPARED = (*RECOUNTED, "sum")
"""An aggregate's sum is in billionths."""
EXTREMES = ("min", "max")
"""Of a bin of an aggregate's histogram."""

_POSITION = ("epoch", "partition", "offset")
_SOUND = pa.schema(map(SCHEMA.field, ("site", "user_id", "event_id", "timestamp", "is_bot", *_POSITION)))
_PAIRS = pa.schema(
    [
        *map(SCHEMA.field, _POSITION),
        ("value", pa.string()),
        ("whole", pa.int64()),
        ("billionths", pa.int64()),
        ("number", pa.float64()),
        ("bin", pa.int32()),
    ]
)
_READ = fields_of(*COLUMNS, *_POSITION)
_KEPT = [name for name in _READ if name not in ("url", "referrer", "user_agent", "properties")]
_FRESH = pa.schema(SCHEMA.field(name) for name in {*_KEPT, *ENRICHED, *(row.column for row in DIMENSIONS.values())})
_FRESH = _FRESH.append(pa.field("has_unreadable_revenue", pa.bool_()))
_BUCKETS = f"buckets b ON b.minute = epoch_ms(timestamp) // {MINUTE} * {MINUTE}"


def recount(connection: Connection, source: str, definition: Definition, folder: Path) -> int:
    """Make a table `recounted`, like the store's counters, from the source's records. Returns how many those are."""
    count = _enrich(connection, f"({views.without_excluded(source, definition)})", definition, folder / "fresh.parquet")
    _prepare(connection, definition)
    connection.execute(f"""
        CREATE TABLE visits AS
        SELECT *, started_at AS timestamp FROM ({views.sessions("counted", definition, "user_id")})""")
    add = partial(_add, connection)

    of_events = {"events": "count(*)", "page_views": "count_if(event_type = 'page_view')"}
    of_events["revenue"] = f"sum({views.counted_revenue(definition)}) * {REVENUE_UNIT}"
    of_sessions = {"sessions": "count(*)", "bounces": "count_if(is_bounce)"}
    of_sessions["duration_ms"] = "sum(epoch_ms(ended_at) - epoch_ms(started_at))"
    foreign = f"count_if(revenue IS NOT NULL AND upper(currency) <> {views.literal(definition.currency)})"
    unreadable = "count_if(has_unreadable_revenue)"
    add("duplicates", duplicates="count(*)")
    add("(FROM firsts WHERE is_bot)", bot_events="count(*)")
    noted = {"other_currency_events": foreign, "unreadable_revenue_events": unreadable}
    add("counted", **of_events, **noted, cookieless_events=f"count_if({is_daily('user_id')})")
    for grain in GRAINS:
        visitors = views.visitors(f"counted JOIN {_BUCKETS}", f'b."{grain}"')
        connection.execute(f"""
            INSERT INTO recounted BY NAME
            SELECT '{grain}' AS grain, '' AS dimension, bucket, {views.label("site")} AS site, '' AS value,
                count(*) AS visitors
            FROM ({visitors}) GROUP BY 3, 4""")
    add("visits", **of_sessions)
    for dimension in definition.counted("event"):
        add("counted", dimension.name, views.value_of(dimension), **of_events)
    of_sessions |= {
        "events": "sum(events)",
        "page_views": "sum(page_views)",
        "revenue": f"sum(revenue) * {REVENUE_UNIT}",
    }
    for dimension in definition.counted(*OF_SESSION):
        add("visits", dimension.name, f'"{dimension.name}"', **of_sessions)
    return count


def recount_aggregate(
    aggregate: Aggregate, connection: Connection, source: str, definition: Definition, folder: Path
) -> int:
    """Likewise for an aggregate. Its function gives the pairs, and SQL chooses the events that count and sums them."""
    names, count = ", ".join(f'"{name}"' for name in (*FIELDS, *_POSITION)), 0
    query = f"SELECT {names} FROM ({views.without_excluded(source, definition, aggregate.name)})"
    window = definition.window
    with (
        pq.ParquetWriter(folder / "fresh.parquet", _SOUND) as sound_file,
        pq.ParquetWriter(folder / "pairs.parquet", _PAIRS) as pairs_file,
    ):
        for batch in connection.sql(query).to_arrow_reader(10_000):
            rows = matching(pl.DataFrame(batch), aggregate.patterns).with_row_index("row")
            rows = rows.with_columns(is_bot=are_bots(rows))
            wanted = rows if definition.count_bots else rows.filter(~pl.col("is_bot"))
            pairs, failures, postponed = evaluate(aggregate, window, from_rows(wanted))
            if postponed:
                raise ClickstreamError(f"Could not compare: {aggregate.name} asks to wait. {postponed.reason}")
            pairs = pairs.with_columns(bin=bins(pairs["number"].to_numpy()) if window.percentiles else 0)
            sound = rows.filter(~pl.col("row").is_in(list(failures)))
            sound_file.write_table(sound.select(_SOUND.names).to_arrow().cast(_SOUND))
            pairs_file.write_table(pairs.join(rows, "row").select(_PAIRS.names).to_arrow().cast(_PAIRS))
            count += len(rows)
    connection.execute(f"CREATE VIEW fresh AS FROM {parquet(folder / 'fresh.parquet')}")
    _prepare(connection, definition)
    connection.execute(f"""
        CREATE VIEW pairs AS
        SELECT site, user_id, timestamp, {views.LOG_ORDER}, {views.label("value")} AS given, number, bin,
            whole::HUGEINT * {BILLION} + billionths AS exact
        FROM {parquet(folder / "pairs.parquet")} JOIN counted USING ({views.LOG_ORDER});
        CREATE VIEW sums AS
        SELECT site, user_id, timestamp, {views.LOG_ORDER}, given, sum(exact) AS exact FROM pairs GROUP BY ALL""")
    add = partial(_add, connection, value="given")
    add("sums", AGGREGATE, events="count(*)", sum="sum(exact)")
    if window.users:
        add("sums", USERS, visitors="count(DISTINCT user_id)")
    if window.has_numbers:
        add("pairs", NUMBERS, bin="bin", events="count(*)", min="min(number)", max="max(number)")
    is_gone = f"bucket < {definition.minutes_from}" if window.minutes else "true"
    connection.execute(f"DELETE FROM recounted WHERE grain = 'minute' AND {is_gone}")
    return count


def _prepare(connection: Connection, definition: Definition) -> None:
    """From the view `fresh`."""
    _make_buckets(connection, definition)
    connection.execute(f"""
        CREATE TABLE duplicates AS {views.duplicates("fresh")};
        CREATE VIEW firsts AS {views.without_duplicates("fresh", "duplicates")};
        CREATE VIEW counted AS {views.without_bots("firsts", definition)};
        CREATE TABLE recounted (
            grain TEXT, dimension TEXT, bucket BIGINT, site TEXT, value TEXT, bin INTEGER, min DOUBLE, max DOUBLE,
            {", ".join(f"{measure} HUGEINT DEFAULT 0" for measure in COMPARED)}
        )""")


def _add(
    connection: Connection, source: str, dimension: str = "", value: str = "''", *, bin: str = "NULL", **measures: str
) -> None:
    sums = ", ".join(f"coalesce({sql}, 0) AS {name}" for name, sql in measures.items())
    for grain in GRAINS[1:] if dimension in DIMENSIONS else GRAINS:
        connection.execute(f"""
            INSERT INTO recounted BY NAME
            SELECT '{grain}' AS grain, '{dimension}' AS dimension, b."{grain}" AS bucket,
                {views.label("site")} AS site, {value} AS value, {bin} AS bin, {sums}
            FROM {source} JOIN {_BUCKETS}
            GROUP BY 3, 4, 5, 6""")


def _enrich(connection: Connection, source: str, definition: Definition, file: Path) -> int:
    """The stored dimensions are not used: the live numbers may follow other settings."""
    names, count = ", ".join(f'"{name}"' for name in _READ), 0
    with pq.ParquetWriter(file, _FRESH) as writer:
        for batch in connection.sql(f"SELECT {names} FROM {source}").to_arrow_reader(100_000):
            rows = enriched(pl.DataFrame(batch), definition)
            rows = rows.with_columns(has_unreadable_revenue=have_unreadable_revenue(rows))
            writer.write_table(rows.select(_FRESH.names).to_arrow().cast(_FRESH))
            count += len(rows)
    connection.execute(f"CREATE VIEW fresh AS FROM {parquet(file)}")
    return count


def parquet(file: Path) -> str:
    """A file as a relation. DuckDB takes its name for a pattern."""
    return f"read_parquet({views.literal(glob.escape(str(file)))}, hive_partitioning = false)"


def _make_buckets(connection: Connection, definition: Definition) -> None:
    found = connection.sql(f"SELECT DISTINCT epoch_ms(timestamp) // {MINUTE} * {MINUTE} FROM fresh").fetchall()
    starts = {grain: [bucket_start(minute, grain, definition.zone) for (minute,) in found] for grain in GRAINS}
    connection.register("buckets", pa.table(starts, pa.schema((grain, pa.int64()) for grain in GRAINS)))
