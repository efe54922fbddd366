"""A DuckDB connection over the archive, bounded in memory and time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Any

import duckdb
from deltalake import DeltaTable

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import format_duration
from ...consumers.archive.table import Archive
from ...consumers.tables.reading import Connection, Reader, explained, interrupted_when, open_reader


class TimedOut(ClickstreamError):
    pass


@contextmanager
def read(settings: Settings, timeout: timedelta | None = None, table: DeltaTable | None = None) -> Iterator[Reader]:
    """A reader of one version of the archive: `table`, or else the newest."""
    archive = Archive(settings)
    table = table or archive.open()
    with (
        open_reader(settings, archive, table) as reader,
        explained(archive, table),
        _deadline(reader.connection, timeout),
    ):
        yield reader


@contextmanager
def connect(
    settings: Settings,
    first_day: date | None = None,
    last_day: date | None = None,
    *,
    timeout: timedelta | None = None,
    table: DeltaTable | None = None,
) -> Iterator[Connection]:
    """A connection with two views of the raw archive.

    `records` has the rows of the UTC days from `first_day` to `last_day`, both included, and `all_records` has
    every row. Neither reads a file until it is queried. Times can be fetched as Arrow, or as `epoch_ms(…)`.
    """
    with read(settings, timeout, table) as reader:
        days = [f"day {test} DATE '{day}'" for test, day in ((">=", first_day), ("<=", last_day)) if day]
        reader.create("all_records", f"FROM {reader.records(reader.files)}")
        reader.create("records", f"FROM all_records WHERE {' AND '.join(days) or 'true'}")
        yield reader.connection


def rows(connection: Connection, query: str, parameters: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    return connection.sql(query, params=parameters).to_arrow_table().to_pylist()


@contextmanager
def _deadline(connection: Connection, timeout: timedelta | None) -> Iterator[None]:
    if timeout is None:
        yield
        return
    deadline = time.monotonic() + timeout.total_seconds()
    try:
        with interrupted_when(connection, lambda: time.monotonic() > deadline):
            yield
    except (duckdb.Error, OSError, ClickstreamError):  # Arrow passes an interrupt on as an OSError.
        if time.monotonic() <= deadline:
            raise
        raise TimedOut(f"The query took longer than {format_duration(timeout)}. Ask for fewer days.") from None
