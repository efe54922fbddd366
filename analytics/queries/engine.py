"""A DuckDB connection over the archive, bounded in memory and time."""

import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import duckdb
from deltalake import DeltaTable

from ...common.errors import ClickstreamError, Unavailable
from ...common.settings import Settings
from ...common.text import printable
from ...common.times import format_duration
from ...consumers.archive.table import SCHEMA, Archive
from .views import literal

Connection = duckdb.DuckDBPyConnection

# In a folder's name, DuckDB would take these for a pattern or a partition.
_MISREAD = re.compile(r"[*?\[=%\\]")


class TimedOut(ClickstreamError):
    pass


@contextmanager
def connect(
    settings: Settings,
    first_day: date | None = None,
    last_day: date | None = None,
    *,
    timeout: timedelta | None = None,
    table: DeltaTable | None = None,
) -> Iterator[Connection]:
    """A connection with two views of one version of the archive: `table`, or else the newest.

    `records` has the rows of the UTC days from `first_day` to `last_day`, both included, and `all_records` has
    every row. Neither reads a file until it is queried. Times can be fetched as Arrow, or as `epoch_ms(…)`.
    """
    archive = Archive(settings)
    config: dict[str, Any] = {
        "memory_limit": f"{settings.archive.query_memory}B",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "preserve_insertion_order": False,
    }
    with (
        scratch_folder(settings) as folder,
        duckdb.connect(config=config | {"temp_directory": folder}) as connection,
        _explained(archive.name),
        _deadline(connection, timeout),
    ):
        connection.execute(f"SET enable_progress_bar = false; SET TimeZone = {literal(settings.timezone)}")
        with archive.guard():
            source = _source(connection, table or archive.open(), archive.is_local)
        days = [f"day {test} DATE '{day}'" for test, day in ((">=", first_day), ("<=", last_day)) if day]
        connection.execute(f"CREATE VIEW all_records AS FROM {source}")
        connection.execute(f"CREATE VIEW records AS FROM all_records WHERE {' AND '.join(days) or 'true'}")
        yield connection


def scratch_folder(settings: Settings) -> tempfile.TemporaryDirectory[str]:
    """In `data_dir`, since the system's temporary folder may be small, or in memory."""
    (parent := settings.data_dir / "queries").mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=parent)


def rows(connection: Connection, query: str, parameters: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    return connection.sql(query, params=parameters).to_arrow_table().to_pylist()


def _source(connection: Connection, table: DeltaTable | None, is_local: bool) -> str:
    files = sorted(table.file_uris(), reverse=True) if table else []
    if files and is_local and not _MISREAD.search(str(Path(files[0]).parent.parent)):
        # DuckDB opens the first file for its columns, and then only those of the days that a query names.
        return (
            f"read_parquet([{', '.join(map(literal, files))}], hive_partitioning = true, hive_types = {{'day': DATE}})"
        )
    connection.register("archive", table.to_pyarrow_dataset() if table and files else SCHEMA.empty_table())
    return "archive"


@contextmanager
def _deadline(connection: Connection, timeout: timedelta | None) -> Iterator[None]:
    if timeout is None:
        yield
        return
    done, expired = threading.Event(), threading.Event()

    def watch() -> None:
        done.wait(timeout.total_seconds())
        while not done.is_set():  # An interrupt that falls between two statements is lost.
            expired.set()
            connection.interrupt()
            done.wait(0.01)

    watcher = threading.Thread(target=watch, name="query-deadline", daemon=True)
    watcher.start()
    try:
        yield
    except (duckdb.Error, OSError, ClickstreamError):  # Arrow passes an interrupt on as an OSError.
        if not expired.is_set():
            raise
        raise TimedOut(f"The query took longer than {format_duration(timeout)}. Ask for fewer days.") from None
    finally:
        done.set()
        watcher.join()


@contextmanager
def _explained(archive: str) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise ClickstreamError(
            "The query ran out of memory, or of disk in data_dir. Ask for fewer days, or raise archive.query_memory."
        ) from None
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise Unavailable(f"The archive at {archive} could not be read: {first_line(error)}") from None
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


def first_line(error: Exception) -> str:
    return printable(str(error).partition("\n")[0][:300])
