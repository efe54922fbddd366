"""What every file format is read into."""

import heapq
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl

Column = tuple[str, ...]
"""A name, or the path to a value in nested objects."""

_MAX_DEPTH = 3
_MAX_COLUMNS = 10_000


class Row(NamedTuple):
    line: int
    text: str | None
    """As it stands in the file, for the rejects file."""
    cells: dict[str, Any]


class BadRow(NamedTuple):
    line: int
    text: str | None
    reason: str


class SkippedRow(NamedTuple):
    """A request in a server log that is no page view."""

    reason: str


Rows = Iterator[Row | BadRow | SkippedRow]


class Block(NamedTuple):
    """A stretch of a file, with its regular rows as columns."""

    cells: pl.DataFrame
    lines: pl.Series
    texts: pl.Series | None = None
    others: Sequence[Row | BadRow] = ()

    def parts(self, size: int) -> Iterator["Block"]:
        """The block in parts of about `size` bytes, counting each cell's name, as its event will hold that too."""
        count = len(self.lines)
        whole = self.cells.estimated_size() + count * sum(len(name) + 4 for name in self.cells.columns)
        step, others = max(1, int(count * size // max(whole, 1))), self.others
        for start in range(0, max(count, 1), step):
            end = start + step
            due = bisect(others, self.lines[end], key=lambda row: row.line) if end < count else len(others)
            texts = None if self.texts is None else self.texts[start:end]
            yield Block(self.cells[start:end], self.lines[start:end], texts, others[:due])
            others = others[due:]

    def rows(self, chosen: np.ndarray) -> Iterator[Row | BadRow]:
        """The regular rows that a mask chooses, among the others, in file order."""
        lines, cells = self.lines.filter(chosen), self.cells.filter(chosen).iter_rows(named=True)
        texts = repeat(None) if self.texts is None else self.texts.filter(chosen)
        return heapq.merge(map(Row, lines, texts, cells), self.others, key=lambda row: row.line)


class Table(NamedTuple):
    format: str
    columns: list[Column]
    rows: Callable[[], Rows]
    """Reads the file from its start, each time."""
    blocks: Callable[[], Iterator[Block]] | None = None
    """The same rows, if the format can give them as columns."""


def cell(cells: Mapping[str, Any], column: Column) -> Any:
    value = cells.get(column[0])
    for key in column[1:]:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def nested_columns(objects: Iterable[Mapping[str, Any]]) -> list[Column]:
    """Every path that any of the objects has."""
    found: dict[Column, None] = {}

    def visit(entries: Mapping[str, Any], path: Column) -> None:
        for key, value in entries.items():
            if len(found) < _MAX_COLUMNS or not path:
                found[*path, key] = None
            if isinstance(value, dict) and len(path) + 1 < _MAX_DEPTH:
                visit(value, (*path, key))

    for entries in objects:
        visit(entries, ())
    return list(found)
