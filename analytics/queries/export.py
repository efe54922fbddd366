"""Events out of the archive, into a file that `import` reads back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ...common.errors import WrongChoice
from ...common.files import replacing
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.text import ESCAPED_START
from ...consumers.tables.views import LOG_ORDER, instant, literal
from ...producers.importer.exported import COLUMNS
from ..parameters import Asked, End, Filters, Site, Start, declared
from ..ranges import Range
from .filters import Selection
from .scope import Scope

Format = Literal["parquet", "csv", "jsonl"]
_SUFFIXES: dict[str, Format] = {".parquet": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_TIMES = ("timestamp", "received_at")
_TEXTS = [name for name in COLUMNS if name not in (*_TIMES, "revenue", "is_bot")]
_BATCH_ROWS = 32_768


@declared
def export(
    settings: Settings,
    file: Annotated[str | Path, Asked("It is replaced if it exists.", metavar="FILE")],
    *,
    format: Annotated[Format | None, Asked("The file's format.", unset="the suffix", noun="format")] = None,
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    user: Annotated[str | None, Asked("All that is held of one person, under all of their ids.", metavar="ID")] = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Write the matching rows of the `events` view in time order. The format is by default the file's suffix.

    The document has `site`, `from`, `to`, `timezone`, `notes`, `file`, `format` and `events`. For a `user`, it also has
    `ids`, and `other_file` where more than events is held.
    """
    file = Path(file)
    if not (format := format or _SUFFIXES.get(file.suffix.lower())):
        raise WrongChoice(f"{file} names no format.\nEnd it with .parquet, .csv or .jsonl, or give --format.")
    chosen, span, written = Selection(filters), Range.between(start, end, settings.zone), 0
    if user is not None:
        if filters or start or end:
            raise WrongChoice("--user gives all that is held, so it cannot be combined with --from, --to or --where.")
        return _export_person(settings, file, format, user, site, progress)
    with (
        replacing(file) as stream,
        chosen.open(settings, site, span, None, progress=progress) as scope,
    ):
        connection = scope.connection
        connection.execute("SET TimeZone = 'UTC'")
        pieces = _plan(scope, chosen, settings.archive.query_memory // 16)
        total = sum(count for *_, count in pieces)
        select = f"SELECT {_columns(format)} FROM (FROM all_records JOIN wanted USING (day, timestamp, {LOG_ORDER})) e"
        with _writer(format, stream, connection.sql(f"{select} LIMIT 0").to_arrow_table().schema) as write:
            for day, piece, first, last, _ in pieces:
                query = f"""{select} WHERE day = '{day}' AND timestamp BETWEEN {instant(first)} AND {instant(last)}
                    AND piece = {piece} ORDER BY e.timestamp, {LOG_ORDER}"""
                for batch in connection.sql(query).to_arrow_reader(_BATCH_ROWS):
                    write(batch)
                    progress("Exporting", written := written + len(batch), total)
        return scope.report(not written) | {"file": str(file), "format": format, "events": written}


def _export_person(
    settings: Settings, file: Path, format: Format, user: str, site: str | None, progress: Progress
) -> dict[str, Any]:
    from ..personal.exporting import gather, write_holdings
    from ..personal.search import checked_ids, search

    with (
        replacing(file) as stream,
        search(settings, checked_ids([user]), site, is_erasing=False, progress=progress) as found,
    ):
        found.connection.execute("SET TimeZone = 'UTC'")
        query, written = (
            f"SELECT {_columns(format)} FROM {gather(settings, found)} e ORDER BY e.timestamp, {LOG_ORDER}",
            0,
        )
        batches = found.connection.sql(query).to_arrow_reader(_BATCH_ROWS)
        with _writer(format, stream, batches.schema) as write:
            for batch in batches:
                write(batch)
                written += len(batch)
        report = {"site": site, "from": None, "to": None, "timezone": settings.timezone, "file": str(file)}
        return report | {"format": format, "events": written} | write_holdings(settings, found, site, file)


def _plan(scope: Scope, chosen: Selection, piece_bytes: int) -> list[tuple[Any, ...]]:
    """Cut the events into pieces to sort one by one: with wide rows, DuckDB runs out of memory instead of spilling."""
    connection = scope.connection
    events = scope.events() if chosen.needs == "events" else scope.counted  # A bot has no session to match.
    size = " + ".join(f"coalesce(strlen(e.{name}), 0) + 16" for name in _TEXTS)
    connection.execute(
        f"""CREATE TABLE wanted AS
        SELECT * EXCLUDE (size), sum(size) OVER (
            PARTITION BY day ORDER BY timestamp, {LOG_ORDER} ROWS UNBOUNDED PRECEDING
        )::BIGINT // {piece_bytes} AS piece
        FROM (
            SELECT e.day, e.timestamp, e.epoch, e.partition, e."offset", e.person_id, {size} AS size
            FROM {chosen.source(scope, events)} WHERE {chosen.condition}
        )"""
    )
    return connection.execute("""SELECT day, piece, epoch_ms(min(timestamp)), epoch_ms(max(timestamp)), count(*)
        FROM wanted GROUP BY ALL ORDER BY ALL""").fetchall()


def _columns(format: Format) -> str:
    columns = {name: f"e.{name}" for name in COLUMNS}
    if format != "parquet":
        columns |= {name: f"strftime(e.{name}::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%gZ')" for name in _TIMES}
    if format == "csv":
        columns |= {name: f"regexp_replace(e.{name}, {literal(ESCAPED_START)}, '''\\0')" for name in _TEXTS}
    if format == "jsonl":
        columns["properties"] = "coalesce(try(json(e.properties)), to_json(e.properties))"
        return f"to_json({{{', '.join(f'{literal(name)}: {value}' for name, value in columns.items())}}}) || chr(10)"
    return ", ".join(f"{value} AS {name}" for name, value in columns.items())


@contextmanager
def _writer(format: Format, stream: BinaryIO, schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], object]]:
    if format == "jsonl":
        yield lambda batch: stream.write("".join(batch[0].to_pylist()).encode())
    elif format == "csv":
        with pyarrow.csv.CSVWriter(stream, schema) as writer:
            yield writer.write_batch
    else:
        with pyarrow.parquet.ParquetWriter(stream, schema, compression="zstd") as writer:
            yield writer.write_batch
