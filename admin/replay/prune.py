"""Freezing old days, so that their ids and sessions can be dropped."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import HOUR, from_ms, now_ms
from ...consumers.metrics.definition import Definition
from ...consumers.metrics.minutes import expire_minutes
from ...consumers.runtime.members import end_offsets
from ...consumers.runtime.positions import has_reached, offsets_in
from ...consumers.store import Store
from ...consumers.store.generations import (
    Freeze,
    add_earlier_freezes,
    drop_state,
    drop_unused_generations,
    freeze_generation,
    read_generation,
    state_bytes,
)
from ...consumers.store.groups import COUNTING, lock_group, own_groups, read_groups, update_group
from ...consumers.store.inbox import waiting_notes
from ...consumers.store.offsets import ranges_read, read_positions
from .history import day_of
from .switch import Filler

log = logging.getLogger(__name__)


def prune(
    settings: Settings, before: datetime, stop: threading.Event, progress: Progress = no_progress
) -> dict[str, Any]:
    """Freeze the days before that of `before`. Their numbers are kept, and later events for them are not counted."""
    with Store(settings) as store:
        filler = Filler(settings, store, stop, progress)
        with store.snapshot() as connection:
            groups, size = own_groups(connection, settings).values(), state_bytes(connection)
        day = _freeze(store, stop, filler.name, before, filler.catch_up)
        for group in groups:
            if group.kind not in COUNTING:  # Its state, if it has any, is ids.
                drop_state(store, group.generation, day // HOUR - 1, stop)
            elif group.kind == "aggregate":
                with store.transaction(long=True) as connection:
                    expire_minutes(connection, settings, group.name, now_ms())
                try:
                    _freeze(store, stop, group.name, before, partial(_await_workers, settings, store, group.generation))
                except ClickstreamError as error:
                    log.warning("%s was not pruned. %s", group.name, error)
        with store.snapshot() as connection:
            left, served = state_bytes(connection), read_generation(connection, filler.roles().generation)
    frozen_before = from_ms(day, Definition.stored(served).zone).isoformat()
    return {
        "group": filler.name,
        "frozen_before": frozen_before,
        "freed_bytes": max(size - left, 0),
        "state_bytes": left,
    }


def _freeze(store: Store, stop: threading.Event, name: str, before: datetime, catch_up: Callable[[int], None]) -> int:
    with store.snapshot() as connection:
        served = read_generation(connection, read_groups(connection)[name].generation)
    definition = Definition.stored(served)
    day = day_of(before, definition)
    catch_up(day)
    with store.transaction() as connection:
        group = lock_group(connection, name)
        if group.building or group.generation != served.id:
            raise ClickstreamError(
                f"A replay of {name} is unfinished. End it with `clickstream replay`, or `replay --revert`."
            )
        freeze = read_generation(connection, served.id).freeze
        if freeze and freeze.before >= day:
            day = freeze.before
        else:
            add_earlier_freezes(connection, served.id, [freeze] if freeze else [])
            freeze_generation(
                connection, served.id, Freeze(day, ranges_read(connection, served.id)), served.outdated_before
            )
        if served.created_at < day:  # What it replaced holds state for frozen days alone.
            update_group(connection, name, previous=None)
    drop_state(store, served.id, (day - definition.lead_in) // HOUR, stop)
    drop_unused_generations(store, name, stop)
    return day


def _await_workers(settings: Settings, store: Store, generation: int, _day: int) -> None:
    """Without an aggregate's code, only its own workers can count its backlog."""
    goal, deadline = end_offsets(settings), time.monotonic() + 10
    awaited: set[int] | None = None  # The notes that were in the inbox when the backlog had been read.
    while time.monotonic() < deadline:
        with store.snapshot() as connection:
            if has_reached(offsets_in(read_positions(connection, generation), settings.topic.epoch), goal):
                notes = waiting_notes(connection, generation).keys()
                if not (awaited := set(notes) if awaited is None else awaited & notes):
                    return
        time.sleep(0.2)
    raise ClickstreamError("Its workers are behind.")
