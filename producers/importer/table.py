"""What every file format is read into."""

import heapq
import json
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl

Column = tuple[str, ...]
"""A name, or the path to a value in nested objects."""

MAX_DEPTH = 3
_MAX_COLUMNS = 10_000


class Row(NamedTuple):
    line: int
    text: str | None
    """As it stands in the file, for the rejects file."""
    cells: dict[str, Any]
    written: dict[str, Any] | None = None
    """The cells before a reader mended them. An id is made from these, so that better mending does not change it."""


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
    skipped: Mapping[str, int] = {}
    """How many of its lines are no page views, by reason. Its `parts` leave these out."""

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

    def places(self) -> pl.Series:
        """Each regular row's number among all of the block's. Its line will not do: one of JSON may hold many rows."""
        others = np.array([row.line for row in self.others], np.int64)
        return pl.Series(np.arange(len(self.lines)) + others.searchsorted(self.lines.to_numpy()))

    def rows(self, chosen: np.ndarray) -> Iterator[tuple[int, Row | BadRow]]:
        """The regular rows that a mask chooses, among the others, in file order and with their places."""
        lines, cells = self.lines.filter(chosen), self.cells.filter(chosen).iter_rows(named=True)
        texts = repeat(None) if self.texts is None else self.texts.filter(chosen)
        places = self.places()
        rest = np.delete(np.arange(len(places) + len(self.others)), places.filter(~chosen).to_numpy())
        rows = heapq.merge(map(Row, lines, texts, cells), self.others, key=lambda row: row.line)
        return zip(rest.tolist(), rows, strict=True)


class Table(NamedTuple):
    format: str
    columns: list[Column]
    rows: Callable[[], Rows]
    """Reads the file from its start, each time."""
    blocks: Callable[[], Iterator[Block]] | None = None
    """The same rows, if the format can give them as columns."""
    doubts: Sequence[str] = ()
    """What the reader has to say about the rows, once they have been read."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def cell(cells: Mapping[str, Any], column: Column) -> Any:
    value = cells.get(column[0])
    if len(column) > 1:
        value = value if type(value) is dict else unpacked(column[0], value)
        for key in column[1:]:
            value = value.get(key) if isinstance(value, dict) else _item(value, key)
    return value


def _item(value: Any, key: str) -> Any:
    return value[int(key)] if type(value) is list and key.isdecimal() and int(key) < len(value) else None


def unpacked(name: str, value: Any) -> Any:
    """The object that a cell holds as JSON text, or as a list of keys and values. Anything else stays as it is."""
    value = parsed(value)
    if type(value) is dict and len(value) == 1 and name in value:  # As BigQuery's console saves a record in CSV.
        value = value[name]
    if type(value) is list and all(type(item) is dict and "key" in item for item in value):
        return {str(item["key"]): _untyped(item.get("value")) for item in value}
    return value


def parsed(value: Any) -> Any:
    return _parsed(value) if type(value) is str and value.startswith(("{", "[")) else value


@lru_cache(maxsize=8)  # A row's fields are looked up one after another.
def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _untyped(value: Any) -> Any:
    """Google gives each type of value a column of its own."""
    if type(value) is dict:
        for kind in ("string_value", "int_value", "double_value", "float_value"):
            if value.get(kind) is not None:
                return value[kind]
        return value if any(item is not None for item in value.values()) else None
    return value


def nested_columns(objects: Iterable[Mapping[str, Any]], known: Iterable[Column] = ()) -> list[Column]:
    """Every path that any of the objects has, after the `known` ones."""
    found = dict.fromkeys(known)

    def visit(entries: Mapping[str, Any], path: Column) -> None:
        for key, value in entries.items():
            if len(found) < _MAX_COLUMNS or not path:
                found[*path, key] = None
            if isinstance(value, dict) and len(path) + 1 < MAX_DEPTH:
                visit(value, (*path, key))

    for entries in objects:
        visit(entries, ())
    return list(found)
