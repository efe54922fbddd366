"""Sets of 64-bit hashes, which tell duplicates from new events."""

import numpy as np
import polars as pl

from ...common.times import HOUR
from .hours import add, find
from .keys import hashes
from .ordering import order_by, run_starts
from .slices import Kind, State

_ROW = np.dtype([("key", "<u8")])


class EventIds:
    """A batch's events, as the metrics, aggregates and handlers all tell duplicates among them."""

    def __init__(self, state: State, events: pl.DataFrame) -> None:
        self._state, self._ids = state, hashes(events, "site", "user_id", "event_id")
        self._partitions, self._hours = events["partition"].to_numpy(), events["timestamp"].to_numpy() // HOUR

    def are_new(self, *, remember: bool = True) -> np.ndarray:
        """Whether no earlier record has each one's ids, and a time in the same or a neighbouring hour."""
        order = order_by(self._ids, self._partitions, self._hours)
        columns = [column[order] for column in (self._partitions, self._hours, self._ids)]
        firsts = np.flatnonzero(run_starts(*columns))
        rows, (partitions, hours, ids) = order[firsts], (column[firsts] for column in columns)

        is_stored = np.zeros(len(rows), bool)
        is_stored[find(self._state, _IDS, partitions, hours, ids).sought] = True
        is_copy = is_stored.copy()
        for step in (-1, 1):
            is_copy[find(self._state, _IDS, partitions, hours + step, ids).sought] = True
        earlier = np.flatnonzero(~run_starts(ids, partitions)[1:] & (np.diff(hours) == 1))
        is_copy[earlier + (rows[earlier] < rows[earlier + 1])] = True

        if remember:
            add(self._state, _IDS, partitions[~is_stored], hours[~is_stored], ids[~is_stored].view(_ROW))
        is_new = np.zeros(len(order), bool)
        is_new[rows[~is_copy]] = True
        return is_new


def last_uncounted(state: State, failed: pl.DataFrame) -> pl.DataFrame:
    """Of events that failed, the last copy of each, unless another copy has counted. None is remembered."""
    failed = failed.reverse()
    return failed.filter(EventIds(state, failed).are_new(remember=False)).reverse()


def key_set(name: str) -> Kind:
    return Kind(name, _ROW, lambda rows: np.sort(rows["key"]).view(_ROW))


_IDS = key_set("ids")
