"""The distinct users of each of an aggregate's values. Like visitors, each id is counted in one place: its home."""

import numpy as np
import polars as pl

from ...common.times import MINUTE, Grain
from ..state.duplicates import key_set
from ..state.hours import add, find
from ..state.keys import hashes, salted
from ..state.ordering import run_starts
from ..state.pieces import CODE, take, to_rows
from ..state.slices import Kind, State
from ..store.counters import USERS
from .counting import Changes
from .inbox import Inbox
from .visitors import in_buckets

_SIGHTING = np.dtype([("key", "<u8"), ("time", "<i8"), ("home", "<i4"), ("site", CODE), ("value", CODE)])
"""A user with a value in a minute."""


def seen_users(grain: Grain) -> Kind:
    return key_set(f"{grain}_users")


def count_users(sums: pl.DataFrame | None, inbox: Inbox, state: State, changes: Changes) -> None:
    """`sums` has a row for each event and value. This also applies the inbox, even without them."""
    ours = np.empty(0, _SIGHTING) if sums is None else _sightings(sums, inbox, changes)
    seen = inbox.exchange("users", ours)
    if changes.definition.window.minutes:
        recent = take(seen, np.flatnonzero(seen["time"] >= changes.definition.minutes_from))
        _count_new(recent, "minute", state, changes)
    # Only what is new to the hour can be new to the day.
    _count_new(_count_new(seen, "hour", state, changes), "day", state, changes)


def _sightings(sums: pl.DataFrame, inbox: Inbox, changes: Changes) -> np.ndarray:
    homes = inbox.homes(sums["user_id"])
    columns = {
        "key": salted(hashes(sums, "site_name", "user_id", "aggregate"), homes),
        "time": sums["time"].to_numpy() // MINUTE * MINUTE,
        "home": homes,
        "site": sums["site"].to_numpy(),
        "value": changes.codes_of(sums["aggregate"]),
    }
    return to_rows(columns, len(sums), _SIGHTING)


def _count_new(seen: np.ndarray, grain: Grain, state: State, changes: Changes) -> np.ndarray:
    """It gives the sightings that were new to their bucket."""
    kind = seen_users(grain)
    keys, hours = in_buckets(seen, grain, changes.definition.zone)
    order = keys.argsort()
    rows = order[run_starts(keys[order])]
    rows = np.delete(rows, find(state, kind, seen["home"][rows], hours[rows], keys[rows]).sought)
    add(state, kind, seen["home"][rows], hours[rows], keys[rows].view(kind.dtype))
    new = take(seen, rows)
    changes.add_coded(grain, USERS, new, "visitors")
    return new
