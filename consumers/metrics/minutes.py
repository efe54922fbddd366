"""Removing an aggregate's minutes once they are older than `worker.minute_retention`."""

import sqlalchemy as sa

from ...common.settings import Settings
from ...common.times import HOUR, MILLISECOND, bucket_start
from ..state.hours import drop_hours
from ..store.counter_piles import drop_minutes
from ..store.generations import read_generation, redefine
from ..store.groups import lock_group
from .definition import Definition
from .users import seen_users


def first_kept(definition: Definition, settings: Settings, now: int) -> int:
    """Minutes go by whole hours."""
    return bucket_start(max(now - settings.worker.minute_retention // MILLISECOND, 0), "hour", definition.zone)


def expire_minutes(connection: sa.Connection, settings: Settings, name: str, now: int) -> None:
    """Of all the group's generations. A worker that counted by the earlier definition has a conflict at its commit."""
    group = lock_group(connection, name)
    served, building = (read_generation(connection, n) for n in (group.generation, group.building or group.generation))
    # A recount's copy is changed by the recount alone, and loses its old minutes once it is served.
    for generation in filter(None, (served.id, group.previous, None if building.is_copy_of(served) else building.id)):
        definition = Definition.stored(read_generation(connection, generation))
        if definition.window.minutes and (hour := first_kept(definition, settings, now)) > definition.minutes_from:
            drop_minutes(connection, generation, hour)
            drop_hours(connection, generation, seen_users("minute"), hour // HOUR)
            redefine(connection, generation, definition.model_copy(update={"minutes_from": hour}).model_dump_json())
