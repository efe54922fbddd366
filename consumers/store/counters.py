"""Adding to the counters, which all workers share."""

from collections.abc import Sequence

import polars as pl
import sqlalchemy as sa

from .tables import MEASURES, counters

KEY = ("grain", "dimension", "bucket", "site", "value")

_COLUMNS = ("generation", *KEY, *MEASURES)
_ARRAYS = ", ".join("%b::text[]" if counters.c[name].type.python_type is str else "%s::bigint[]" for name in _COLUMNS)


def add_counters(connection: sa.Connection, generation: int, changes: pl.DataFrame) -> None:
    # In the order of the key, or two workers could each hold a row that the other waits for.
    ordered = changes.sort(KEY)
    if connection.dialect.name != "sqlite":
        for chunk in ordered.with_columns(generation=generation).select(_COLUMNS).iter_slices(20_000):
            connection.exec_driver_sql(_upsert(f"SELECT * FROM unnest({_ARRAYS})", MEASURES), tuple(map(_array, chunk)))
        return
    # SQLite has one writer, and a cost for each parameter. Most measures of a dimension are zero.
    for part in ordered.partition_by("dimension"):
        measures = [name for name in MEASURES if part[name].to_numpy().any()]
        marks = ", ".join([str(generation), *"?" * len(KEY), *("?" if name in measures else "0" for name in MEASURES)])
        for chunk in part[[*KEY, *measures]].iter_slices(20_000) if measures else ():
            connection.exec_driver_sql(_upsert(f"VALUES ({marks})", measures), chunk.rows())


def _upsert(rows: str, measures: Sequence[str]) -> str:
    """Plain SQL: SQLAlchemy's handling of parameters would cost more than the write."""
    sums = ", ".join(f"{name} = {counters.name}.{name} + excluded.{name}" for name in measures)
    return (
        f"INSERT INTO {counters.name} ({', '.join(_COLUMNS)}) {rows} "
        f"ON CONFLICT (generation, {', '.join(KEY)}) DO UPDATE SET {sums}"
    )


def _array(column: pl.Series) -> list[str] | str:
    """Numbers go as one literal, which spares the driver a call for each."""
    return column.to_list() if column.dtype == pl.String else f"{{{column.cast(pl.String).str.join(',').item()}}}"


def copy_counters(connection: sa.Connection, source: int, target: int, before: int) -> None:
    rows = sa.select(sa.literal(target), *(counters.c[name] for name in _COLUMNS[1:]))
    rows = rows.where(counters.c.generation == source, counters.c.bucket < before)
    connection.execute(counters.insert().from_select(_COLUMNS, rows))
