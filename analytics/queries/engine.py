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
import polars as pl
import pyarrow as pa
from deltalake import DeltaTable
from pyarrow.dataset import FileSystemDataset

from ...common.errors import ClickstreamError, Unavailable
from ...common.settings import Settings
from ...common.text import printable
from ...common.times import format_duration
from ...consumers.archive.files import check_files, damaged_files, table_files
from ...consumers.archive.rows import ENRICHED, derived_column, outdated_files
from ...consumers.archive.table import SCHEMA, Archive
from ...consumers.enrichment import Enricher
from ...consumers.metrics.definition import Definition
from ...consumers.tables.views import literal
from ...schemas.dimensions import fields_of

Connection = duckdb.DuckDBPyConnection

# In a folder's name, DuckDB would take these for a pattern or a partition.
_MISREAD = re.compile(r"[*?\[=%\\]")
_UNREAD = (duckdb.IOException, duckdb.InvalidInputException)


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
    table = table or archive.open()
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
        _explained(archive, table),
        _deadline(connection, timeout),
    ):
        connection.execute(f"SET enable_progress_bar = false; SET TimeZone = {literal(settings.timezone)}")
        with archive.guard():
            source = _source(connection, table, archive.is_local, Definition.of(settings))
        days = [f"day {test} DATE '{day}'" for test, day in ((">=", first_day), ("<=", last_day)) if day]
        connection.execute(f"CREATE VIEW all_records AS {source}")
        connection.execute(f"CREATE VIEW records AS FROM all_records WHERE {' AND '.join(days) or 'true'}")
        yield connection


def scratch_folder(settings: Settings) -> tempfile.TemporaryDirectory[str]:
    """In `data_dir`, since the system's temporary folder may be small, or in memory."""
    (parent := settings.data_dir / "queries").mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=parent)


def rows(connection: Connection, query: str, parameters: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    return connection.sql(query, params=parameters).to_arrow_table().to_pylist()


def _source(connection: Connection, table: DeltaTable | None, is_local: bool, definition: Definition) -> str:
    """A query for every row with today's columns. Those of an outdated file are derived as it is read."""
    connection.register("no_rows", SCHEMA.empty_table())
    if table is None:
        return "FROM no_rows"
    outdated = set(outdated_files(table, definition))
    paths = {"/".join(uri.split("/")[-2:]): uri for uri in sorted(table.file_uris(), reverse=True)}
    parts = ["FROM no_rows"]
    for is_outdated in (False, True):
        if not (files := {path: uri for path, uri in paths.items() if (path in outdated) == is_outdated}):
            continue
        if is_local and not _MISREAD.search(str(Path(min(files.values())).parent.parent)):
            # DuckDB opens only the first file and those of the days that a query names, unless their columns differ.
            options = f"hive_partitioning = true, hive_types = {{'day': DATE}}, union_by_name = {is_outdated}"
            source = f"read_parquet([{', '.join(map(literal, files.values()))}], {options})"
        else:
            whole = table.to_pyarrow_dataset()
            fragments = [fragment for fragment in whole.get_fragments() if fragment.path in files]
            dataset = FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)
            connection.register(source := f"files_{is_outdated}", dataset)
        if is_outdated:
            derived = ", ".join(_deriving(connection, name, definition) for name in ENRICHED)
            parts.append(f"SELECT * REPLACE ({derived}) FROM (FROM no_rows UNION ALL BY NAME FROM {source})")
        else:
            parts.append(f"FROM {source}")
    return " UNION ALL BY NAME ".join(parts)


def _deriving(connection: Connection, column: str, definition: Definition) -> str:
    """An expression for a derived column. DuckDB leaves it out of a query that does not use it."""
    fields = fields_of(ENRICHED[column])

    def derive(inputs: pa.Array) -> pa.Array:
        return derived_column(Enricher(pl.Series(inputs).struct.unnest(), definition), column).to_arrow()

    options: dict[str, Any] = {"parameters": [duckdb.struct_type(dict.fromkeys(fields, "VARCHAR"))], "type": "arrow"}
    connection.create_function(
        f"derive_{column}", derive, return_type="BOOLEAN" if column == "is_bot" else "VARCHAR", **options
    )
    return f"derive_{column}(struct_pack({', '.join(fields)})) AS {column}"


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
def _explained(archive: Archive, read: DeltaTable | None) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise ClickstreamError(
            "The query ran out of memory, or of disk in data_dir. Ask for fewer days, or raise archive.query_memory."
        ) from None
    except (*_UNREAD, pa.ArrowException, OSError, ClickstreamError) as error:
        cause = error.__context__ if type(error) is ClickstreamError else error  # `sql` words its own failures.
        if isinstance(cause, (*_UNREAD, pa.ArrowException, OSError)) and (table := archive.open()):
            with archive.guard():
                check_files(archive, table)
                if read and damaged_files(archive, set(table_files(read)) - set(table_files(table))):
                    raise Unavailable(
                        "The archive was rewritten while this query ran, as `erase` and `redact` do. Run it again."
                    ) from None
        if isinstance(error, _UNREAD):
            raise Unavailable(f"The archive at {archive.name} could not be read: {first_line(error)}") from None
        raise
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


def first_line(error: Exception) -> str:
    return printable(str(error).partition("\n")[0][:300])
