"""The counters, and reading them.

A counter is the sum of its rows in any number of pieces, which never change. Pieces lie in *piles*, and the piles of
one grain and dimension make a tree. Its root has the newest rows, of any day, and each pile below has one day's.

A breakdown is added by the hour alone. While in that root its rows count for their day too. When they go down, their
sums are added to the tree of days. An aggregate can have a tree of minutes too.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import sqlalchemy as sa

from ...common.times import DAY, GRAINS, Grain
from .counter_pieces import unpack
from .tables import MEASURES, WIDE_MEASURES, counters

KEY = ("grain", "dimension", "bucket", "site", "value")
"""Totals have empty text for their dimension and value."""
TYPES = pl.Schema(
    {"grain": pl.Enum(GRAINS), "dimension": pl.Categorical(), "day": pl.Int64(), "bucket": pl.Int64()}
    | {"site": pl.String(), "value": pl.String()}
    | {name: pl.Int128() if name in WIDE_MEASURES else pl.Int64() for name in MEASURES}
)
"""A row's `day` is the start of its bucket's day."""
WINDOW_TYPES = pl.Schema({"bin": pl.Int32(), "min": pl.Float64(), "max": pl.Float64()})
"""The columns that only the rows of `NUMBERS` have. `bin` is part of their key."""
AGGREGATE, NUMBERS, USERS = "aggregate", "aggregate_numbers", "aggregate_users"
"""An aggregate's dimensions: its sums, the histogram of its numbers, and its distinct users as `visitors`."""
WITH_OWN_DAYS = ("", USERS)
"""Distinct ids do not add up, so the hours of these dimensions do not count for their day."""
ROW_KEY = ("day", "bucket", "site", "value")
"""The columns of a piece, beside its measures."""
PIECE_COLUMNS = (*ROW_KEY, *MEASURES, *WINDOW_TYPES)
ROOT = 0
"""The `branch` of a root."""

_ALL_TIME = 1 << 60
_PIECES_AT_ONCE, _ROWS_AT_ONCE = 1000, 250_000
_MANY_ROWS = 16_384
_EXTREMES = {"min": pl.min("min"), "max": pl.max("max")}

_OF_DIMENSION = (counters.c.generation == sa.bindparam("generation"), counters.c.dimension == sa.bindparam("dimension"))
IN_ROOT = (counters.c.day == 0, counters.c.branch == ROOT)
_IN_DAYS = (counters.c.grain == sa.bindparam("grain"), counters.c.branch != ROOT)
_FIRST_DAY = sa.select(sa.func.min(counters.c.day)).where(*_OF_DIMENSION, *_IN_DAYS)
_OVERLAPPING = sa.select(counters.c.length, counters.c.data).where(
    *_OF_DIMENSION, counters.c.last_bucket >= sa.bindparam("start"), counters.c.first_bucket < sa.bindparam("end")
)
_IN_RANGE = sa.union_all(
    _OVERLAPPING.where(*IN_ROOT, counters.c.grain.in_([sa.bindparam("grain"), sa.bindparam("finer_grain")])),
    _OVERLAPPING.where(*_IN_DAYS, counters.c.day.between(sa.bindparam("first_day"), sa.bindparam("last_day"))),
)


def summed(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """One row for each key and bin, unless its measures all come to zero. Merging and reading combine rows here."""
    key = [*key, "bin"] if "bin" in rows and "bin" not in key else key
    names, extremes = ([name for name in rows.columns if name in some] for some in (MEASURES, _EXTREMES))
    if not names or not len(rows):
        return rows[[*key, *names, *extremes]].clear()
    measures = pl.col(names)
    combined = [measures.sum(), *map(_EXTREMES.__getitem__, extremes)]
    sums = rows.lazy().group_by(key).agg(combined)
    # Where URLs are distinct most keys occur once, which their hashes show in a quarter of the time.
    is_repeated = rows[list(key)].hash_rows().is_duplicated() if len(rows) > _MANY_ROWS else None
    if is_repeated is not None and is_repeated.sum() < len(rows) / 2:
        once = rows.lazy().filter(~is_repeated).select(*key, measures.fill_null(0), *extremes)
        sums = pl.concat([once, rows.lazy().filter(is_repeated).group_by(key).agg(combined)])
    return sums.filter(pl.any_horizontal(measures != 0)).collect(engine="in-memory")


def days_of(changes: pl.DataFrame) -> pl.DataFrame:
    """The rows that the hours of its breakdowns make for whole days."""
    hours = changes.filter(~pl.col("dimension").cast(pl.String).is_in(WITH_OWN_DAYS), grain="hour")
    return summed(hours.with_columns(grain=pl.lit("day", TYPES["grain"]), bucket="day"), [*KEY, "day"])


def read_counters(
    connection: sa.Connection,
    generation: int,
    grain: Grain,
    dimension: str,
    columns: Sequence[str],
    start: int | None = None,
    end: int | None = None,
    site: str | None = None,
) -> Iterator[pl.DataFrame]:
    """The rows from `start` to before `end`, which are starts of buckets. They come in parts, yet to be summed."""
    start, end = -_ALL_TIME if start is None else start, _ALL_TIME if end is None else end
    sought = {"generation": generation, "grain": grain, "dimension": dimension, "start": start, "end": end}
    sought |= {"finer_grain": "hour" if dimension not in WITH_OWN_DAYS and grain == "day" else grain}
    sought |= {"first_day": start - 2 * DAY, "last_day": end + DAY}
    time = "day" if grain == "day" else "bucket"
    needed = list({time, *columns, *(() if site is None else ["site"])})

    def rows_of(pieces: list[bytes]) -> pl.DataFrame:
        stored = {column.name: column for column in unpack(pieces, needed)[0]}
        stored["bucket"], buckets = stored[time], stored[time].to_numpy()
        is_wanted = (buckets >= start) & (buckets < end)
        if site is not None:
            is_wanted &= (stored["site"] == site).to_numpy()
        zeros = pl.Series(np.zeros(len(buckets), np.int64))
        stored |= {name: zeros.cast(TYPES[name]) for name in columns if name not in stored}
        rows = pl.DataFrame({name: stored[name] for name in columns})
        return rows if is_wanted.all() else rows[np.flatnonzero(is_wanted)]

    pieces, held = [], 0
    with connection.execute(_IN_RANGE, sought, execution_options={"yield_per": 100}) as stored:
        for length, data in stored:
            pieces.append(data)
            if (held := held + length) >= _ROWS_AT_ONCE or len(pieces) == _PIECES_AT_ONCE:
                yield rows_of(pieces)
                pieces, held = [], 0
    if pieces:
        yield rows_of(pieces)


def all_counters(connection: sa.Connection, generation: int, start: int | None = None) -> Iterator[pl.DataFrame]:
    """Likewise for every grain and dimension, with the `KEY` and every measure."""
    dimensions = sa.select(counters.c.dimension).filter_by(generation=generation).distinct()
    for dimension in connection.scalars(dimensions).all():
        columns = PIECE_COLUMNS if dimension == NUMBERS else (*ROW_KEY, *MEASURES)
        for grain in GRAINS:
            for rows in read_counters(connection, generation, grain, dimension, columns, start):
                yield rows.with_columns(pl.col(MEASURES).fill_null(0), grain=pl.lit(grain), dimension=pl.lit(dimension))


def first_day(connection: sa.Connection, generation: int, dimension: str) -> int | None:
    below = connection.scalar(_FIRST_DAY, {"generation": generation, "grain": "day", "dimension": dimension})
    in_root = read_counters(connection, generation, "day", dimension, ["day"], end=below)
    return min((day for rows in in_root for day in rows["day"].unique()), default=below)
