"""A DuckDB connection over the archive, bounded in memory and time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Any

import duckdb
from deltalake import DeltaTable

from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import format_duration
from ...consumers.archive.table import Archive
from ...consumers.tables.reading import Connection, Reader, explained, interrupted_when, open_reader


class TimedOut(ClickstreamError):
    pass


@contextmanager
def read(
    settings: Settings,
    timeout: timedelta | None = None,
    table: DeltaTable | None = None,
    progress: Progress = no_progress,
) -> Iterator[Reader]:
    """A reader of one version of the archive: `table`, or else the newest.

    Another thread tells `progress` what percentage of each step is done. What that raises ends the query.
    """
    archive = Archive(settings)
    table = table or archive.open()
    with (
        open_reader(settings, archive, table) as reader,
        explained(archive, table),
        _watched(reader.connection, timeout, progress),
    ):
        reader.connection.execute("CREATE SCHEMA ours; USE ours")  # `main` is left for the tables of a user's SQL.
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
def _watched(connection: Connection, timeout: timedelta | None, progress: Progress) -> Iterator[None]:
    if progress is not no_progress:
        connection.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    elif timeout is None:
        yield
        return
    began, step, percent = time.monotonic(), 1, 0
    reason: Exception | None = None

    def look() -> None:
        nonlocal step, percent
        if timeout is not None and time.monotonic() - began > timeout.total_seconds():
            raise TimedOut(f"The query took longer than {format_duration(timeout)}. Ask for fewer days.")
        # DuckDB counts each statement from 0, and gives -1 between them.
        if (now := int(connection.query_progress())) >= 0:
            step, percent = step + (now < percent), now
        progress(f"Querying, step {step}", percent, 100)

    def is_over() -> bool:
        nonlocal reason
        try:
            if reason is None:
                look()
        except Exception as error:
            reason = error
        return reason is not None

    try:
        with interrupted_when(connection, is_over):
            yield
    except (duckdb.Error, OSError, ClickstreamError):  # Arrow passes an interrupt on as an OSError.
        if reason is None:
            raise
        raise reason from None
