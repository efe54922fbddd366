"""Adding to the counters.

A commit adds a piece to the root of each tree that it touches, and merges the smaller pieces there into it. Rows that
are too many for one piece go down, and are added in the same way: to a pile for each day, and then to its branches.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import sqlalchemy as sa

from ...common.times import GRAINS, HOUR
from ..state.ordering import order_by, run_starts
from .counter_pieces import pack, unpack
from .counters import IN_ROOT, PIECE_COLUMNS, ROOT, ROW_KEY, TYPES, WINDOW_TYPES, WITH_OWN_DAYS, days_of, summed
from .tables import MEASURES, counters

_LARGEST_PIECE = 16_384
# A piece costs as much to handle as this many rows do.
_OVERHEAD = 32
# A piece is merged once the smaller ones outweigh it so many times. A root is written often, and the rest mostly read.
_OUTWEIGHED_IN_ROOT, _OUTWEIGHED = 6, 3
# Piles grow in step, and would all merge in one commit. At each depth it merges this many times what it adds.
_MERGED_PER_ADDED = 8
_WHOLE_DAY = 1
"""The branch of a day's first pile."""
_DIGIT_BITS = 6
_HASHED_BRANCHES = 16
_DEEPEST = 10


class _Pile(NamedTuple):
    grain: str
    dimension: str
    day: int
    """0 in a root."""
    branch: int
    """The way down from the root, with a digit for each step."""

    @property
    def depth(self) -> int:
        return -(-self.branch.bit_length() // _DIGIT_BITS)

    def has_room_for(self, indices: np.ndarray) -> bool:
        return len(indices) <= _LARGEST_PIECE or self.depth == _DEEPEST


class _Piece(NamedTuple):
    length: int
    id: int


_Piles = dict[_Pile, np.ndarray]
"""The indices of the rows that go to each."""


def _among(column: sa.Column) -> sa.ColumnElement[bool]:
    """The values go in the statement's text, since databases limit its parameters."""
    return column.in_(sa.bindparam(column.name, expanding=True, literal_execute=True))


_KIND = ("grain", "dimension")
_PILE = counters.c[_Pile._fields]
_IN_PILES = sa.select(*_PILE, counters.c.length, counters.c.id).where(
    counters.c.generation == sa.bindparam("generation"), *map(_among, _PILE)
)
# A piece that another worker is merging is left to it, so no worker waits.
_UNCLAIMED = sa.select(counters.c.id).where(_among(counters.c.id)).with_for_update(skip_locked=True).correlate(None)
_TAKE = counters.delete().where(counters.c.id.in_(_UNCLAIMED)).returning(*_PILE, counters.c.length, counters.c.data)
_INSERT = counters.insert()


def add_counters(connection: sa.Connection, generation: int, changes: pl.DataFrame) -> None:
    """`changes` has the columns of `TYPES`, and may lack measures. A breakdown has no rows of days."""
    _Commit(connection, generation, len(changes)).add_to_roots(changes)


def copy_counters(connection: sa.Connection, source: int, target: int, before: int) -> None:
    """Those of the days before an instant. No worker may commit to `source` meanwhile."""
    copied = [column for column in counters.c if column.name not in ("id", "generation")]
    days = sa.select(sa.literal(target), *copied).filter_by(generation=source)
    days = days.where(counters.c.branch != ROOT, counters.c.day < before)
    connection.execute(counters.insert().from_select(["generation", *copied], days))
    roots = sa.select(*_PILE, counters.c.data).filter_by(generation=source).where(*IN_ROOT)
    for *root, data in connection.execute(roots).all():
        rows = unpack([data], PIECE_COLUMNS)[0].filter(pl.col("day") < before)
        add_counters(connection, target, _with_kind(rows, _Pile._make(root)))


def drop_minutes(connection: sa.Connection, generation: int, before: int) -> None:
    """Those of its breakdowns before an instant. No worker may commit meanwhile."""
    old = counters.delete().filter_by(generation=generation, grain="minute")
    old = old.where(counters.c.dimension != "", counters.c.first_bucket < before)
    connection.execute(old.where(counters.c.last_bucket < before))
    for *pile, data in connection.execute(old.returning(*_PILE, counters.c.data)).all():
        rows = unpack([data], PIECE_COLUMNS)[0].filter(pl.col("bucket") >= before)
        _Commit(connection, generation, len(rows)).add_at(_Pile._make(pile), rows)


class _Commit:
    def __init__(self, connection: sa.Connection, generation: int, added: int) -> None:
        self._connection, self._generation = connection, generation
        self._may_merge = _MERGED_PER_ADDED * (added + 2 * _LARGEST_PIECE)
        self._merged_at = Counter[int]()

    def add_to_roots(self, changes: pl.DataFrame) -> None:
        grains, dimensions = (changes[name].to_physical().to_numpy() for name in _KIND)
        groups = [indices for _, indices in _grouped(dimensions * len(GRAINS) + grains)]
        kinds = changes[_KIND][np.array([indices[0] for indices in groups], np.uint32)].rows()
        roots = {_Pile._make((*kind, 0, ROOT)): indices for kind, indices in zip(kinds, groups, strict=True)}
        for root, rows in self._add(changes[[name for name in changes.columns if name not in _KIND]], roots):
            # From here on each dimension goes alone, without the measures that only others have.
            rows = rows.drop(each.name for each in rows if each.name in MEASURES and not (each != 0).any())
            rows = rows.drop(each.name for each in rows if each.name in WINDOW_TYPES and not each.count())
            if root.dimension not in WITH_OWN_DAYS and root.grain == "hour":
                self.add_to_roots(days_of(_with_kind(rows, root)))
            self.add_at(root, rows)

    def add_at(self, top: _Pile, rows: pl.DataFrame) -> None:
        """To this pile or, if they are too many, below it."""
        for pile, excess in self._add(rows, dict(_placed(top, np.arange(len(rows)), rows))):
            self.add_at(pile, excess)

    def _add(self, rows: pl.DataFrame, piles: _Piles) -> list[tuple[_Pile, pl.DataFrame]]:
        """Give each pile one piece. Returns the piles whose rows are too many for that, with those rows."""
        due = self._due(_with_room(piles))
        if due and (taken := self._connection.execute(_TAKE, {"id": due}).all()):
            rows, piles = _merged(rows, piles, taken)
        if written := _with_room(piles):
            self._write(rows, written)
        return [(pile, rows[indices]) for pile, indices in piles.items() if pile not in written]

    def _due(self, piles: _Piles) -> list[int]:
        """The ids of the pieces to merge. The fullest piles come first, and those that are left out wait."""
        if not piles:
            return []
        stored: defaultdict[tuple, list[_Piece]] = defaultdict(list)
        sought = {name: sorted({getattr(pile, name) for pile in piles}) for name in _Pile._fields}
        for row in self._connection.execute(_IN_PILES, sought | {"generation": self._generation}).all():
            stored[row[:4]].append(_Piece._make(row[4:]))
        due = []
        for pile in sorted(piles, key=lambda pile: -len(stored[pile])):
            times = _OUTWEIGHED_IN_ROOT if pile.branch == ROOT else _OUTWEIGHED
            pieces, added = sorted(stored[pile]), len(piles[pile]) + _OVERHEAD
            room, smaller, count = self._may_merge - self._merged_at[pile.depth], 0, 0
            for number, piece in enumerate(pieces, 1):
                weight = piece.length + _OVERHEAD
                if added + smaller >= times * weight and smaller + weight <= room:
                    count = number
                smaller += weight
            self._merged_at[pile.depth] += sum(piece.length + _OVERHEAD for piece in pieces[:count])
            due += [piece.id for piece in pieces[:count]]
        return due

    def _write(self, rows: pl.DataFrame, piles: _Piles) -> None:
        rows, lengths = rows[np.concatenate(list(piles.values()))], list(map(len, piles.values()))
        buckets, starts = rows["bucket"].to_numpy(), np.cumsum([0, *lengths[:-1]], dtype=np.int64)
        firsts, lasts = (extreme.reduceat(buckets, starts).tolist() for extreme in (np.minimum, np.maximum))
        pieces = [
            {"generation": self._generation, **pile._asdict()}
            | {"first_bucket": first, "last_bucket": last, "length": length, "data": data}
            for pile, first, last, length, data in zip(piles, firsts, lasts, lengths, pack(rows, lengths), strict=True)
        ]
        self._connection.execute(_INSERT, pieces)


def _placed(pile: _Pile, indices: np.ndarray, rows: pl.DataFrame) -> Iterator[tuple[_Pile, np.ndarray]]:
    """These rows, in the pile or below it. Days part first and then hours, so a question reads little but its range."""
    if pile.has_room_for(indices):
        yield pile, indices
        return
    if pile.branch == ROOT:
        keys = rows["day"].to_numpy()[indices]
    elif pile.branch == _WHOLE_DAY and pile.grain != "day":
        keys = ((rows["bucket"].to_numpy()[indices] - pile.day) // HOUR % (1 << _DIGIT_BITS)).astype(np.uint8)
    else:  # No reader follows the hash, so it need not be the same in every release.
        key = [name for name in ("site", "value", "bin") if name in rows]
        keys = (rows[key][indices].hash_rows(pile.branch).to_numpy() % _HASHED_BRANCHES).astype(np.uint8)
    for key, some in _grouped(keys):
        day, branch = (key, _WHOLE_DAY) if pile.branch == ROOT else (pile.day, pile.branch << _DIGIT_BITS | key)
        yield from _placed(pile._replace(day=day, branch=branch), indices[some], rows)


def _merged(rows: pl.DataFrame, piles: _Piles, taken: Sequence[sa.Row]) -> tuple[pl.DataFrame, _Piles]:
    """With the taken pieces added to the rows of their piles."""
    older, order = unpack([piece.data for piece in taken], PIECE_COLUMNS)
    merging = list(dict.fromkeys(_Pile._make(piece[:4]) for piece in taken))
    numbers = {pile: number for number, pile in enumerate(merging)}
    both = pl.concat([older, rows[np.concatenate([piles[pile] for pile in merging])]], how="diagonal")
    owners = [numbers[_Pile._make(taken[n][:4])] for n in order] + list(numbers.values())
    lengths = [taken[n].length for n in order] + [len(piles[pile]) for pile in merging]
    sums = summed(both.hstack([pl.Series("pile", np.repeat(owners, lengths))]), ["pile", *ROW_KEY])
    of_sums = {merging[n]: len(rows) + indices for n, indices in _grouped(sums.drop_in_place("pile").to_numpy())}
    unmerged = {pile: indices for pile, indices in piles.items() if pile not in numbers}
    return pl.concat([rows, sums], how="diagonal"), unmerged | of_sums


def _with_room(piles: _Piles) -> _Piles:
    return {pile: indices for pile, indices in piles.items() if pile.has_room_for(indices)}


def _with_kind(rows: pl.DataFrame, pile: _Pile) -> pl.DataFrame:
    return rows.with_columns(pl.lit(getattr(pile, name), TYPES[name]).alias(name) for name in _KIND)


def _grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key, with its indices."""
    order = order_by(keys)
    for indices in np.split(order, np.flatnonzero(run_starts(keys[order])))[1:]:
        yield int(keys[indices[0]]), indices
