"""Parquet files. A row's number stands for its line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as selectors
import pyarrow as pa
import pyarrow.parquet as pq

from ...common.errors import ClickstreamError
from .table import Block, Row, Rows, Table, nested_columns


def read_parquet(path: Path) -> Table:
    def blocks() -> Iterator[Block]:
        number = 1
        with _opened(path) as file:
            for batch in file.iter_batches(10_000):
                frame = pl.DataFrame(batch).with_columns(selectors.duration().dt.total_milliseconds())
                yield Block(frame, pl.int_range(number, number := number + len(frame), eager=True))

    def rows() -> Rows:
        for block in blocks():
            yield from map(Row, block.lines, repeat(None), block.cells.iter_rows(named=True))

    with _opened(path) as file:
        return Table("Parquet", nested_columns([_shape(file.schema_arrow)]), rows, blocks)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise ClickstreamError(f"The Parquet file is cut off or damaged: {error}") from None


def _shape(fields: Iterable[pa.Field]) -> dict[str, Any]:
    return {field.name: _shape(field.type) if pa.types.is_struct(field.type) else None for field in fields}
