"""Copying a generation beside its workers, and replacing some of the copy's days with another's."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import polars as pl
import sqlalchemy as sa

from ..state.hours import StateDays
from .counter_pieces import pack, unpack
from .counters import PIECE_COLUMNS, ROOT
from .generations import GENERATION_TABLES
from .tables import counters, state

Row = dict[str, Any]

_BYTES_AT_ONCE = 4 << 20
_ROWS_AT_ONCE = 500


class Splicer:
    """Writes to a generation that is not served, in many short transactions, so that workers are not kept waiting."""

    def __init__(self, transaction: Callable[[], AbstractContextManager[sa.Connection]], generation: int) -> None:
        self._transaction, self._generation = transaction, generation

    def copy(self, snapshot: sa.Connection, source: int) -> None:
        for table in GENERATION_TABLES:
            self._insert(table, _rows(snapshot, table, source))

    def drop_days(self, snapshot: sa.Connection, days: Collection[int], slices: StateDays) -> None:
        """Every other piece of the counters is packed again, as its padding can hold bytes of a neighbour's values."""
        keys = sa.select(*state.primary_key).filter_by(generation=self._generation).where(slices.condition())
        delete = state.delete().where(*(column == sa.bindparam(column.name) for column in state.primary_key))
        for some in _in_steps(map(dict, snapshot.execute(keys).mappings())):
            with self._transaction() as connection:
                connection.execute(delete, some)
        for some in _in_steps(_rows(snapshot, counters, self._generation)):
            kept = list(_of_days(some, lambda day: day not in days))
            with self._transaction() as connection:
                connection.execute(counters.delete().where(counters.c.id.in_([piece["id"] for piece in some])))
                self._add(connection, counters, kept)

    def add_days(self, snapshot: sa.Connection, source: int, days: Collection[int], slices: StateDays) -> None:
        """`source` may be in another store."""
        self._insert(state, _rows(snapshot, state, source, slices.condition()))
        self._insert(counters, _of_days(_rows(snapshot, counters, source), days.__contains__))

    def _insert(self, table: sa.Table, rows: Iterable[Row]) -> None:
        for some in _in_steps(rows):
            with self._transaction() as connection:
                self._add(connection, table, some)

    def _add(self, connection: sa.Connection, table: sa.Table, rows: list[Row]) -> None:
        if ours := [{n: row[n] for n in row if n != "id"} | {"generation": self._generation} for row in rows]:
            connection.execute(table.insert(), ours)


def _rows(snapshot: sa.Connection, table: sa.Table, generation: int, *where: sa.ColumnElement[bool]) -> Iterator[Row]:
    query = sa.select(table).filter_by(generation=generation).where(*where)
    with snapshot.execute(query, execution_options={"yield_per": 20}) as rows:
        yield from map(dict, rows.mappings())


def _in_steps(rows: Iterable[Row]) -> Iterator[list[Row]]:
    some, size = [], 0
    for row in rows:
        some.append(row)
        if (size := size + len(row.get("data", b""))) >= _BYTES_AT_ONCE or len(some) == _ROWS_AT_ONCE:
            yield some
            some, size = [], 0
    if some:
        yield some


def _of_days(pieces: Iterable[Row], is_wanted: Callable[[int], bool]) -> Iterator[Row]:
    """The pieces of the counters, with only the rows of the wanted days."""
    for piece in pieces:
        if piece["branch"] == ROOT or is_wanted(piece["day"]):
            rows = unpack([piece["data"]], PIECE_COLUMNS)[0]
            if piece["branch"] == ROOT:
                rows = rows.filter(pl.col("day").is_in(list(filter(is_wanted, rows["day"].unique()))))
            if length := len(rows):
                buckets = {"first_bucket": rows["bucket"].min(), "last_bucket": rows["bucket"].max()}
                yield piece | buckets | {"length": length, "data": next(pack(rows, [length]))}
