"""Finding and adding rows of state by partition, hour and key.

An hour has a slice of its own. Events that are late at random would touch thousands of those in each commit, so
what such a commit adds goes to one slice for the whole UTC day instead, with each key salted by its hour.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from ...common.times import DAY
from ..store.tables import state as table
from .keys import salted
from .ordering import order_by, ranges, run_starts
from .pieces import join, take
from .slices import Kind, Slice, State

_HOURS_A_DAY = 24
_OF_DAY = "/day"
# Where a commit adds to more of a partition's hours than this, an hour with less than its share of the rows is thin.
_MOST_HOURS = 16
_NEVER_THIN_ROWS = 1000


class Found(NamedTuple):
    rows: np.ndarray
    sought: np.ndarray
    """For each row, the index of the key that found it."""


class _Group(NamedTuple):
    partition: int
    hour: int
    first: int
    end: int


class StateDays(NamedTuple):
    """Some UTC days' state. No less can be taken apart, as a day's slice does not say which hour a row is of."""

    of_hours: set[int]
    of_days: set[int]
    """For the kinds that have the ids seen in a day, at the hour at which that starts in its zone."""

    @classmethod
    def of(cls, hours: Iterable[int], day_starts: Iterable[int]) -> "StateDays":
        return cls({hour // _HOURS_A_DAY for hour in hours}, {max(start // DAY, 0) for start in day_starts})

    def condition(self) -> sa.ColumnElement[bool]:
        day, is_of_days = table.c.hour // _HOURS_A_DAY, table.c.kind.startswith("day_", autoescape=True)
        return (is_of_days & day.in_(self.of_days)) | (~is_of_days & day.in_(self.of_hours))


def last_hour(connection: sa.Connection, generation: int, partition: int, kind: str, until: int) -> int | None:
    """The last hour up to `until` that may have state of this kind."""
    of_hour = (table.c.kind == kind) & (table.c.hour <= until)
    of_day = (table.c.kind == kind + _OF_DAY) & (table.c.hour < until + _HOURS_A_DAY)
    query = sa.select(sa.func.max(table.c.hour)).filter_by(generation=generation, partition=partition)
    hour = connection.scalar(query.where(of_hour | of_day))
    return None if hour is None else min(hour, until)


def drop_hours(connection: sa.Connection, generation: int, kind: Kind, before_hour: int) -> None:
    of_kind = table.c.kind.in_([kind.name, kind.name + _OF_DAY])
    connection.execute(table.delete().filter_by(generation=generation).where(of_kind, table.c.hour < before_hour))


def find(
    state: State, kind: Kind, partitions: np.ndarray, hours: np.ndarray, keys: np.ndarray, width: int = 1
) -> Found:
    """The rows of each key in its hour, and of the `width - 1` keys after it. It is quickest with keys in order."""
    order, groups = _by_hour(partitions, hours)
    found = [Found(np.empty(0, kind.dtype), order[:0])]
    for partition, hour, first, end in groups:
        if state.has(partition, kind.name, hour):
            rows = order[first:end]
            found += _search(state, Slice(partition, kind.name, hour), kind, rows, keys[rows], width)
    for where, of_day in _by_day(kind, groups):
        if state.has(*where):
            rows = order[of_day[0].first : of_day[-1].end]
            for stored, sought in _search(state, where, kind, rows, salted(keys[rows], hours[rows]), width):
                stored["key"] = salted(stored["key"], -hours[sought])
                found.append(Found(stored, sought))
    return Found(join([part.rows for part in found], kind.dtype), np.concatenate([part.sought for part in found]))


def add(state: State, kind: Kind, partitions: np.ndarray, hours: np.ndarray, rows: np.ndarray) -> None:
    """`rows` are in the order of their keys."""
    order, groups = _by_hour(partitions, hours)
    thin = []
    for partition, some in groupby(groups, lambda group: group.partition):
        its_hours = list(some)
        share = (its_hours[-1].end - its_hours[0].first) / _MOST_HOURS if len(its_hours) > _MOST_HOURS else 0
        for group in its_hours:
            if group.end - group.first < min(share, _NEVER_THIN_ROWS):
                thin.append(group)
            else:
                state.append(Slice(partition, kind.name, group.hour), take(rows, order[group.first : group.end]), kind)
    for where, of_day in _by_day(kind, thin):
        indices = np.concatenate([order[group.first : group.end] for group in of_day])
        added = take(rows, indices)
        added["key"] = salted(added["key"], hours[indices])
        state.append(where, take(added, added["key"].argsort()), kind)


def _by_hour(partitions: np.ndarray, hours: np.ndarray) -> tuple[np.ndarray, list[_Group]]:
    slices = partitions * (np.ptp(hours) + 1 if len(hours) else 0) + hours
    order = order_by(slices)
    firsts = np.flatnonzero(run_starts(slices[order]))
    bounds, some = [*firsts.tolist(), len(order)], order[firsts]
    return order, list(map(_Group, partitions[some].tolist(), hours[some].tolist(), bounds, bounds[1:]))


def _by_day(kind: Kind, groups: list[_Group]) -> Iterator[tuple[Slice, list[_Group]]]:
    """A day's slice goes by its last hour, so that it is dropped only once all of its hours are."""
    for (partition, day), of_day in groupby(groups, lambda group: (group.partition, group.hour // _HOURS_A_DAY)):
        yield Slice(partition, kind.name + _OF_DAY, (day + 1) * _HOURS_A_DAY - 1), list(of_day)


def _search(state: State, where: Slice, kind: Kind, sought: np.ndarray, keys: np.ndarray, width: int) -> list[Found]:
    found = []
    for piece in state.pieces(where, kind.dtype):
        firsts = piece.keys.searchsorted(keys)
        (hits,) = (piece.keys.take(firsts, mode="clip") - keys < width).nonzero()
        if len(hits):
            firsts = firsts[hits]
            counts = piece.keys.searchsorted(keys[hits] + (width - 1), "right") - firsts
            found.append(Found(take(piece.rows, ranges(firsts, counts)), sought[hits].repeat(counts)))
    return found
