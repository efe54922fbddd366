"""From decoded events to the table's rows, and back."""

import zlib

import polars as pl
from deltalake import DeltaTable

from ...common.times import DAY
from ...schemas.dimensions import DERIVED_COLUMNS, IS_BOT
from ...schemas.rules import TIMES
from ...schemas.values import REVENUE_UNIT
from ..enrichment import Enricher
from ..metrics.definition import Definition
from .files import file_entries
from .table import SCHEMA

ENRICHED = DERIVED_COLUMNS | {"is_bot": IS_BOT}
COLUMN_TYPES = pl.DataFrame(SCHEMA.empty_table()).schema


def to_rows(events: pl.DataFrame, epoch: int, definition: Definition) -> pl.DataFrame:
    rows = events.with_columns(
        pl.col(TIMES) * 1000,
        revenue=pl.col("revenue").cast(pl.Decimal(38, 4)) / REVENUE_UNIT,
        epoch=epoch,
        day=pl.col("timestamp") // DAY,
    )
    return enriched(rows, definition)


def from_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Whichever columns are given, in the units of the wire."""
    return rows.with_columns(
        pl.selectors.datetime().dt.epoch("ms"),
        (pl.selectors.decimal().cast(pl.Decimal(38, 4)) * REVENUE_UNIT).cast(pl.Int64),
    )


def enriched(rows: pl.DataFrame, definition: Definition) -> pl.DataFrame:
    """As the table has them, with the derived columns worked out afresh. Any other that they lack is null."""
    rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in COLUMN_TYPES.items() if name not in rows)
    enricher = Enricher(rows, definition)
    derived = [derived_column(enricher, name) for name in ENRICHED]
    return rows.with_columns(*derived, enrichment=enrichment_of(definition)).select(SCHEMA.names).cast(COLUMN_TYPES)


def derived_column(enricher: Enricher, name: str) -> pl.Series:
    values, rows = enricher.values(IS_BOT) if name == "is_bot" else enricher.labels(ENRICHED[name])
    return pl.Series(name, values, COLUMN_TYPES[name])[rows]


def outdated_files(table: DeltaTable, definition: Definition) -> list[str]:
    """The paths of those with a row that was enriched by another release, or under other settings."""
    files, current = file_entries(table), enrichment_of(definition)
    if "min.enrichment" in files:
        is_current = pl.all_horizontal(
            pl.col("min.enrichment", "max.enrichment") == current, pl.col("null_count.enrichment") == 0
        )
        files = files.filter(~is_current.fill_null(False))
    return files["path"].to_list() if len(files) else []


def enrichment_of(definition: Definition) -> int:
    """Stands for all that the derived columns depend on."""
    given = definition.enrichment, sorted(ENRICHED), definition.ignored_referrers, sorted(definition.channels.items())
    return zlib.crc32(repr(given).encode()) >> 1
