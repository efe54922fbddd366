"""DuckDB over the files of the archive and of the tables, bounded in memory."""

import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable
from filelock import FileLock

from ...common.errors import ClickstreamError, Unavailable
from ...common.settings import Settings
from ...common.text import printable
from ...common.times import DAY, MINUTE, UNIX_EPOCH
from ...schemas.dimensions import fields_of
from ..archive.contents import breaks_of
from ..archive.files import check_files, damaged_files, day_of, table_files
from ..archive.rows import ENRICHED, derived_column, enrichment_of, outdated_files
from ..archive.table import SCHEMA, TABLES, Archive
from ..enrichment import Enricher
from ..metrics.definition import Definition
from .ledger import Part, url_of
from .views import literal, union

Connection = duckdb.DuckDBPyConnection

# In a folder's name, DuckDB would take these for a pattern or a partition.
_MISREAD = re.compile(r"[*?\[=%\\]")
_SCRATCH = "scratch-"
_UNREAD = (duckdb.IOException, duckdb.InvalidInputException)


class Timed(Protocol):
    @property
    def first(self) -> int: ...
    @property
    def last(self) -> int: ...


T = TypeVar("T", bound=Timed)


class RawFile(NamedTuple):
    """A file of the archive. Its times are in milliseconds, and inclusive."""

    path: str
    size: int
    rows: int
    first: int
    last: int
    least_epoch: int
    least_offset: int

    @property
    def day(self) -> str:
        return day_of(self.path)


class Reader:
    """Gives relations, each a query in brackets, over one version of the archive. None reads a row until it is used."""

    def __init__(
        self, connection: Connection, archive: Archive, table: DeltaTable | None, definition: Definition
    ) -> None:
        self.connection, self.archive, self.table, self.definition = connection, archive, table, definition
        self.files = _raw_files(table) if table else []
        self._outdated = set(outdated_files(table, definition) if table else ())
        self._is_direct, self._numbers = archive.is_local and not _MISREAD.search(archive.name), count()
        connection.register("no_rows", SCHEMA.empty_table())
        connection.execute("CREATE TABLE no_records AS FROM no_rows")

    def create(self, name: str, query: str, is_table: bool = False) -> str:
        self.connection.execute(f"CREATE OR REPLACE {'TABLE' if is_table else 'VIEW'} {name} AS {query}")
        return name

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def count(self, source: str) -> int:
        return self.fetch(f"SELECT count(*) FROM {source}")[0][0]

    def records(self, files: Iterable[RawFile]) -> str:
        """With today's columns. Those of an outdated file are derived as it is read."""
        files, nothing = sorted(files, reverse=True), "FROM no_records WHERE false"
        queries = [nothing]
        if current := [file for file in files if file.path not in self._outdated]:
            queries.append(f"FROM {self._records(current, False)}")
        if outdated := [file for file in files if file.path in self._outdated]:
            queries.append(
                f"SELECT * REPLACE ({self._derived}) FROM {union(nothing, f'FROM {self._records(outdated, True)}')}"
            )
        return union(*queries)

    def parts(self, parts: Sequence[Part]) -> str:
        """Of one kind, and at least one."""
        return self._scan([(f"{TABLES}/{part.path}", part.size) for part in parts], "hive_partitioning = false")

    def near(self, files: Sequence[T], source: str, first: str, last: str, margin: int = 0) -> list[T]:
        """The files that have times within `margin` of any row's, which run from `first` to `last` in milliseconds."""
        if not files:
            return []
        spans = f"SELECT ({first} - {margin}) // {MINUTE} AS a, max(({last} + {margin}) // {MINUTE}) AS b"
        found = self.connection.execute(f"{spans} FROM {source} GROUP BY a ORDER BY a").fetchnumpy()
        starts, ends = np.asarray(found["a"]), np.maximum.accumulate(np.asarray(found["b"]))
        begun = np.searchsorted(starts, [file.last // MINUTE for file in files], "right")
        return [file for file, n in zip(files, begun, strict=True) if n and ends[n - 1] >= file.first // MINUTE]

    def _records(self, files: Sequence[RawFile], may_differ: bool) -> str:
        # DuckDB opens only the first file and those of the days that a query names, unless their columns differ.
        options = f"hive_partitioning = true, hive_types = {{'day': DATE}}, union_by_name = {may_differ}"
        return self._scan([(file.path, file.size) for file in files], options, SCHEMA)

    def _scan(self, files: Sequence[tuple[str, int]], options: str, schema: pa.Schema | None = None) -> str:
        if self._is_direct:
            paths = (literal(f"{self.archive.name}/{path}") for path, _ in files)
            return f"read_parquet([{', '.join(paths)}], {options})"
        parquet, storage = ds.ParquetFileFormat(), self.archive.files
        fragments = [
            parquet.make_fragment(
                path, storage, schema and ds.field("day") == date.fromisoformat(day_of(path)), file_size=size
            )
            for path, size in files
        ]
        dataset = ds.FileSystemDataset(fragments, schema or fragments[0].physical_schema, parquet, storage)
        self.connection.register(name := f"files_{next(self._numbers)}", dataset)
        return name

    @cached_property
    def _derived(self) -> str:
        return ", ".join([*map(self._deriving, ENRICHED), f"{enrichment_of(self.definition)} AS enrichment"])

    def _deriving(self, column: str) -> str:
        """An expression for a derived column. DuckDB leaves it out of a query that does not use it."""
        fields, definition = fields_of(ENRICHED[column]), self.definition

        def derive(inputs: pa.Array) -> pa.Array:
            return derived_column(Enricher(pl.Series(inputs).struct.unnest(), definition), column).to_arrow()

        options: dict[str, Any] = {
            "parameters": [duckdb.struct_type(dict.fromkeys(fields, "VARCHAR"))],
            "type": "arrow",
        }
        self.connection.create_function(
            f"derive_{column}", derive, return_type="BOOLEAN" if column == "is_bot" else "VARCHAR", **options
        )
        return f"derive_{column}(struct_pack({', '.join(fields)})) AS {column}"


def between(files: Iterable[T], start: int | None, end: int | None) -> list[T]:
    """Those that may have a time from `start` up to `end`."""
    return [file for file in files if (start is None or file.last >= start) and (end is None or file.first < end)]


def midnight(day: str) -> int:
    return (date.fromisoformat(day) - UNIX_EPOCH.date()).days * DAY


@contextmanager
def open_reader(settings: Settings, archive: Archive, table: DeltaTable | None, **config: Any) -> Iterator[Reader]:
    config |= {
        "memory_limit": f"{settings.archive.query_memory}B",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "preserve_insertion_order": False,
    }
    with scratch_folder(settings) as folder, duckdb.connect(config=config | {"temp_directory": folder}) as connection:
        connection.execute(f"SET enable_progress_bar = false; SET TimeZone = {literal(settings.timezone)}")
        connection.execute("SET parquet_metadata_cache = true")
        with archive.guard():
            reader = Reader(connection, archive, table, Definition.of(settings))
        yield reader


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[str]:
    """In `data_dir`, since the system's temporary folder may be small, or in memory.

    What a killed process has left in its own is deleted first, as that may hold an erased person's events.
    """
    (parent := settings.data_dir / "queries").mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError):  # It is in use, or has just gone, or is another user's.
            if set(other.iterdir()) - {other / "lock"}:  # Until then, its owner may have yet to lock it.
                with FileLock(other / "lock", blocking=False):
                    shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as folder, FileLock(Path(folder, "lock")):
        yield folder


@contextmanager
def interrupted_when(connection: Connection, is_over: Callable[[], bool]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.02):  # Again and again, as an interrupt that falls between two statements is lost.
            if is_over():
                connection.interrupt()

    watcher = threading.Thread(target=watch, name="query-watcher", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def explained(
    archive: Archive, read: DeltaTable | None, work: str = "The query", advice: str = "Ask for fewer days, or raise"
) -> Iterator[None]:
    """Turns DuckDB's failures into ones that name the cause."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise ClickstreamError(
            f"{work} ran out of memory, or of disk in data_dir. {advice} archive.query_memory."
        ) from None
    except (*_UNREAD, pa.ArrowException, OSError, ClickstreamError) as error:
        cause = error.__context__ if type(error) is ClickstreamError else error  # `sql` words its own failures.
        if isinstance(cause, (*_UNREAD, pa.ArrowException, OSError)) and (table := archive.open()):
            with archive.guard():
                check_files(archive, table)
                replaced = set(table_files(read)) - set(table_files(table)) if read else ()
                if read and (damaged_files(archive, replaced) or breaks_of(read) != breaks_of(table)):
                    raise Unavailable(
                        "The archive was rewritten while this query ran, as `erase` and `redact` do. Run it again."
                    ) from None
            if f"{TABLES}/" in str(cause):
                raise Unavailable(
                    f"A file of the tables could not be read: {first_line(cause)}\n"
                    f"If that happens again, delete {url_of(archive, '')}. It is made again from the archive."
                ) from None
        if isinstance(error, _UNREAD):
            raise Unavailable(f"The archive at {archive.name} could not be read: {first_line(error)}") from None
        raise
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


def first_line(error: object) -> str:
    return printable(str(error).partition("\n")[0][:300])


def _raw_files(table: DeltaTable) -> list[RawFile]:
    found = []
    for file in pa.table(table.get_add_actions(flatten=True)).to_pylist():
        day, times = midnight(day_of(file["path"])), (file.get("min.timestamp"), file.get("max.timestamp"))
        first, last = (round(time.timestamp() * 1000) for time in times) if all(times) else (day, day + DAY - 1)
        epoch, offset = file.get("min.epoch") or 0, file.get("min.offset") or 0
        if file["num_records"]:
            found.append(RawFile(file["path"], file["size_bytes"], file["num_records"], first, last, epoch, offset))
    return found
