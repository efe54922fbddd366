"""Merging small files, and refreshing outdated ones. Delta's compaction reads the whole log again for each day."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from ..metrics.definition import Definition
from .files import DataFile, add_file, row_groups
from .rows import enriched
from .table import ROW_GROUP, WITH_STATISTICS, Archive

_FILE_BYTES = 128 << 20
AT_A_TIME = 1 << 14
_ROW_GROUP_BYTES = 64 << 20  # In memory.


def plan(files: Iterable[DataFile], outdated: Collection[str]) -> Iterator[list[DataFile]]:
    """The sets of files that are each to become one, newest day first."""
    for _, of_day in groupby(sorted(files, key=lambda file: (file.day, -file.written_at), reverse=True), _day):
        sets, room = list[list[DataFile]](), 0
        for file in of_day:
            if file.size < _FILE_BYTES // 2 or file.path in outdated:
                if file.size > room:
                    sets.append([])
                    room = _FILE_BYTES
                sets[-1].append(file)
                room -= file.size
        yield from (merged for merged in sets if len(merged) > 1 or merged[0].path in outdated)


def merge(
    archive: Archive,
    files: Sequence[DataFile],
    schema: pa.Schema,
    outdated: Collection[str],
    definition: Definition,
    change: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> AddAction | None:
    """Write the files' rows to a new one, enriched as new rows are. `schema` may have a newer release's columns.

    Each piece of the rows goes through `change`. If that leaves none, there is no new file.
    """
    schema = schema.remove(schema.get_field_index("day"))

    def parts() -> Iterator[pa.Table]:
        for file in files:
            for rows in row_groups(archive, file.path, most=AT_A_TIME):
                if file.path in outdated:
                    rows = (frame := pl.DataFrame(rows)).with_columns(enriched(frame, definition)).to_arrow()
                known = rows.schema.names
                columns = [rows[f.name] if f.name in known else pa.nulls(len(rows), f.type) for f in schema]
                rows = pa.table(columns, schema=schema)
                if len(rows := change(pl.DataFrame(rows)).to_arrow().cast(schema) if change else rows):
                    yield rows

    data, described = io.BytesIO(), list[pa.Table]()
    with pq.ParquetWriter(data, schema, compression="zstd", compression_level=1) as writer:
        for rows in _gathered(parts()):
            writer.write_table(rows, ROW_GROUP)
            described.append(rows.select(WITH_STATISTICS))
    if not described:
        return None
    is_changed = bool(change) or any(file.path in outdated for file in files)
    return add_file(archive, files[0].day, data.getvalue(), pl.DataFrame(pa.concat_tables(described)), is_changed)


def _gathered(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, rows, size = list[pa.Table](), 0, 0
    for part in parts:
        if waiting and (rows + len(part) > ROW_GROUP or size + part.get_total_buffer_size() > _ROW_GROUP_BYTES):
            yield pa.concat_tables(waiting)
            waiting, rows, size = [], 0, 0
        waiting.append(part)
        rows, size = rows + len(part), size + part.get_total_buffer_size()
    if waiting:
        yield pa.concat_tables(waiting)


def _day(file: DataFile) -> str:
    return file.day
