"""Visitors: the distinct users of a bucket, less the anonymous ones who have signed in within it."""

from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ...common.times import GRAINS, HOUR, MINUTE, Grain
from ..state.duplicates import key_set
from ..state.hours import add, find
from ..state.keys import salted
from ..state.ordering import run_starts
from ..state.pieces import CODE, join, take, to_rows
from ..state.slices import State
from .counting import Changes, buckets
from .inbox import Inbox

SIGHTING = np.dtype([("key", "<u8"), ("time", "<i8"), ("home", "<i4"), ("site", CODE), ("roles", "u1")])
"""An id in a minute. Its `roles` are the bits below. State has its key plus 0, 1 or 2: once for each of them."""
_ANONYMOUS_USER, _SIGNED_IN_USER, _BROWSER_OF_A_USER = 1, 2, 4
_STEPS = 3


def sightings(events: pl.DataFrame, measured: pl.DataFrame, inbox: Inbox) -> np.ndarray:
    """Every event's user, and a signed-in event's anonymous id too."""
    is_signed_in, sites = measured["is_signed_in"].to_numpy(), measured["site"].to_numpy()
    minutes, homes = measured["time"].to_numpy() // MINUTE * MINUTE, measured["home"].to_numpy()
    users = {"key": salted(measured["user"].to_numpy(), homes), "home": homes, "time": minutes, "site": sites}
    users["roles"] = np.where(is_signed_in, _SIGNED_IN_USER, _ANONYMOUS_USER)
    signed_in = events.select("site", "anonymous_id").filter(is_signed_in)
    browsers = {"time": minutes[is_signed_in], "site": sites[is_signed_in], "roles": _BROWSER_OF_A_USER}
    browsers |= inbox.address(*signed_in)
    return join([to_rows(users, len(events), SIGHTING), to_rows(browsers, len(signed_in), SIGHTING)], SIGHTING)


def in_buckets(seen: np.ndarray, grain: Grain, zone: ZoneInfo) -> tuple[np.ndarray, np.ndarray]:
    """Each sighting's key within its bucket, and the hour of state that holds it."""
    starts = buckets(seen["time"], grain, zone)
    # The first day in a zone east of Greenwich starts before 1970.
    return salted(seen["key"], starts << 16), np.maximum(starts // HOUR, 0)


def count_visitors(seen: np.ndarray, state: State, changes: Changes) -> None:
    for grain in GRAINS:
        keys, hours = in_buckets(seen, grain, changes.definition.zone)
        order = keys.argsort()
        firsts = np.flatnonzero(run_starts(keys[order]))
        given, rows = np.bitwise_or.reduceat(seen["roles"][order], firsts), order[firsts]
        before = _add_roles(state, grain, seen["home"][rows], hours[rows], keys[rows], given)
        # Only what is new to the minute can be new to the hour, and likewise to the day.
        new = np.flatnonzero(given & ~before)
        seen, before, after = take(seen, rows[new]), before[new], (before | given)[new]
        seen["roles"] = after
        counted = {name: seen[name].copy() for name in ("site", "time")}
        changes.add_totals(
            pl.DataFrame(counted | {"visitors": _counts(after) - _counts(before)}), ["visitors"], [grain]
        )


def _counts(roles: np.ndarray) -> np.ndarray:
    has_signed_in = roles & (_ANONYMOUS_USER | _BROWSER_OF_A_USER) == _ANONYMOUS_USER | _BROWSER_OF_A_USER
    return ((roles & (_ANONYMOUS_USER | _SIGNED_IN_USER) != 0) & ~has_signed_in).astype(np.int64)


def _add_roles(
    state: State, grain: Grain, homes: np.ndarray, hours: np.ndarray, keys: np.ndarray, given: np.ndarray
) -> np.ndarray:
    """It gives the roles that each key had before."""
    kind, known = key_set(f"{grain}_visitors"), np.zeros(len(keys), np.uint8)
    stored, sought = find(state, kind, homes, hours, keys, width=_STEPS)
    np.bitwise_or.at(known, sought, 1 << (stored["key"] - keys[sought]).astype(np.uint8))
    rows, steps = np.unpackbits((given & ~known)[:, None], axis=1, count=_STEPS, bitorder="little").nonzero()
    added = keys[rows] + steps.astype(np.uint64)
    order = added.argsort(kind="stable")
    add(state, kind, homes[rows[order]], hours[rows[order]], added[order].view(kind.dtype))
    return known
