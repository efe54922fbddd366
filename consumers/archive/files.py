"""The table's data files. Delta's own writer takes three times the CPU, and does not fsync."""

import io
import json
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.transaction import AddAction, RemoveAction
from pyarrow.fs import FileSelector

from ...common.errors import RECOVER, Damaged
from ...common.text import printable
from ...common.times import now_ms
from ..runtime.positions import Move
from .contents import moving
from .log import read
from .table import ROW_GROUP, WITH_STATISTICS, Archive

# As `add_file` names them, and as Delta's compaction named those of earlier releases.
_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
OURS = re.compile(rf"day=\d{{4}}-\d\d-\d\d/part-({_UUID}|\d{{5}}-{_UUID}-c000)\.zstd\.parquet")
ASIDE = "_damaged"
"""The folder in which `recover` keeps what is left of damaged files."""


class DataFile(NamedTuple):
    path: str
    size: int
    written_at: int

    @property
    def day(self) -> str:
        return day_of(self.path)


def day_of(path: str) -> str:
    return path.removeprefix("day=")[:10]


def file_entries(table: DeltaTable) -> pl.DataFrame:
    """What the log says of each file, with its statistics in columns such as `min.offset`."""
    return pl.DataFrame(pa.table(table.get_add_actions(flatten=True)))


def table_files(table: DeltaTable) -> list[DataFile]:
    files = file_entries(table)
    return list(
        map(DataFile._make, files.select("path", "size_bytes", "modification_time").rows() if len(files) else ())
    )


def unused_files(archive: Archive, table: DeltaTable) -> list[str]:
    """Those that the archive wrote and the table does not have: replaced ones, and those of failed commits."""
    return list(filter(OURS.fullmatch, sizes(archive).keys() - {file.path for file in table_files(table)}))


def damaged_files(archive: Archive, files: Iterable[DataFile]) -> list[DataFile]:
    """Those that are missing or cut short. In a folder, a power cut can also leave the size right and the end blank."""
    stored = sizes(archive)
    return [
        file
        for file in files
        if stored.get(file.path) != file.size or (archive.is_local and not _ends_as_parquet(archive, file.path))
    ]


def check_files(archive: Archive, table: DeltaTable) -> None:
    """A file that has been replaced and purged meanwhile is no damage. The table is then brought up to date."""
    while damaged := set(damaged_files(archive, table_files(table))):
        table.update_incremental()
        if damaged := damaged.intersection(table_files(table)):
            raise archive.damaged(sorted(file.path for file in damaged))


def row_groups(
    archive: Archive, path: str, columns: Sequence[str] | None = None, most: int = ROW_GROUP
) -> Iterator[pa.Table]:
    """A whole file is fetched before it is read, so that a failure of the storage is not taken for damage."""
    source = archive.files.open_input_file(path) if columns else pa.BufferReader(read(archive.files, path))
    try:
        with source, pq.ParquetFile(source) as file:
            for index in range(file.num_row_groups):
                for batch in file.iter_batches(most, [index], columns and list(columns), use_threads=False):
                    yield pa.Table.from_batches([batch])
    except (pa.ArrowInvalid, OSError) as error:
        if columns:
            raise
        raise Damaged(
            f"The archive {archive.name} is damaged: {path} cannot be read ({printable(str(error).strip())}).\n"
            f"Move that file out of the archive. {RECOVER}"
        ) from None


def write_files(archive: Archive, rows: pl.DataFrame) -> Iterator[AddAction]:
    """One for each day. They are no part of the table until a commit adds them."""
    days = rows["day"].unique()
    for part in [rows] if len(days) == 1 else rows.partition_by("day"):
        data = io.BytesIO()
        part.drop("day").write_parquet(data, compression_level=1, statistics=False, row_group_size=ROW_GROUP)
        yield add_file(archive, str(part["day"][0]), data.getvalue(), part)


def add_file(archive: Archive, day: str, data: bytes, rows: pl.DataFrame, is_change: bool = True) -> AddAction:
    archive.write(name := f"day={day}/part-{uuid.uuid4()}.zstd.parquet", data)
    return AddAction(name, len(data), {"day": day}, now_ms(), is_change, _statistics(rows))


def removals(paths: Iterable[str], is_change: bool = True) -> list[RemoveAction]:
    return [RemoveAction(path, is_change, now_ms()) for path in paths]


def commit_files(table: DeltaTable, actions: Sequence[AddAction | RemoveAction], moves: Sequence[Move] = ()) -> None:
    properties = moving(moves, len(actions))
    table.create_write_transaction(list[Any](actions), "append", table.schema(), ["day"], commit_properties=properties)


def remove_unused_files(archive: Archive, table: DeltaTable, spared_days: Collection[str]) -> None:
    """Only a full vacuum finds the files of failed commits. It lists other people's too, so it deletes none itself."""
    unused = table.vacuum(dry_run=True, full=True)
    archive.sync_log()  # The commits that replaced them.
    delete_files(archive, (name for name in filter(OURS.fullmatch, unused) if day_of(name) not in spared_days))


def delete_files(archive: Archive, names: Iterable[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            archive.files.delete_file(name)


def sizes(archive: Archive, folder: str = "") -> dict[str, int]:
    """Of every file, by its path within the folder. One that is named need not exist."""
    found = archive.files.get_file_info(FileSelector(folder, allow_not_found=bool(folder), recursive=True))
    return {file.path.removeprefix(f"{folder}/"): file.size for file in found if file.is_file}


def _ends_as_parquet(archive: Archive, path: str) -> bool:
    with suppress(FileNotFoundError), Path(archive.name, path).open("rb") as file:
        file.seek(-4, io.SEEK_END)
        return file.read() == b"PAR1"
    return False


def _statistics(part: pl.DataFrame) -> str:
    columns = part.select(WITH_STATISTICS)
    as_text = pl.col("timestamp").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
    least, most = (bound.with_columns(as_text).row(0, named=True) for bound in (columns.min(), columns.max()))
    nulls = dict.fromkeys(WITH_STATISTICS, 0)
    return json.dumps({"numRecords": len(part), "minValues": least, "maxValues": most, "nullCount": nulls})
