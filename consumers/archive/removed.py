"""The positions of rows that were removed on purpose, which are no holes to fill.

They are kept in files beside the log, since it is after the loss of a log entry that they matter most.
"""

import io
import re
import uuid
from collections.abc import Iterator

import polars as pl
from pyarrow.fs import FileSelector

from .files import delete_files, row_groups
from .log import has_footer
from .table import POSITION, Archive

_FOLDER = "_removed"
NAME = re.compile(rf"{_FOLDER}/v1-[0-9a-f]{{32}}\.parquet")


def record_removed(archive: Archive, rows: pl.DataFrame) -> None:
    data = io.BytesIO()
    rows.select(POSITION).sort(POSITION).write_parquet(data)
    archive.write(f"{_FOLDER}/v1-{uuid.uuid4().hex}.parquet", data.getvalue())


def removed_positions(archive: Archive) -> Iterator[pl.DataFrame]:
    return (positions for _, positions in _files(archive))


def move_removed(archive: Archive, is_moved: pl.Expr, epoch: pl.Expr, offset: pl.Expr) -> None:
    for name, positions in _files(archive):
        if len(positions.filter(is_moved)):
            record_removed(archive, positions.with_columns(epoch=epoch, offset=offset).cast(positions.schema))
            delete_files(archive, [name])


def _files(archive: Archive) -> Iterator[tuple[str, pl.DataFrame]]:
    """One that a crash cut short was never followed by its commit."""
    for file in archive.files.get_file_info(FileSelector(_FOLDER, allow_not_found=True)):
        if NAME.fullmatch(file.path) and has_footer(archive.files, file.path):
            yield file.path, pl.concat(map(pl.DataFrame, row_groups(archive, file.path)))
