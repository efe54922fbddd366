"""Giving records that a group has read another position, once Kafka has given theirs to others."""

from collections.abc import Callable, Iterable

import sqlalchemy as sa

from ..runtime.positions import OffsetRange
from .generations import Freeze, add_earlier_freezes, earlier_freezes, freeze_generation, read_generation
from .groups import lock_group, update_group
from .offsets import read_gaps, replace_gaps
from .pending_work import WAITING, end_leases
from .tables import begun, freezes, offsets, work

Rename = Callable[[OffsetRange], Iterable[OffsetRange]]


def begin_renaming(connection: sa.Connection, group: str) -> int:
    """Returns the served generation. The group's others are let go, as their positions no longer hold."""
    generation = lock_group(connection, group).generation
    update_group(connection, group, previous=None, building=None, held_until=0)
    end_leases(connection, group)
    return generation


def rename_ranges(connection: sa.Connection, generation: int, rename: Rename) -> None:
    """Those that were skipped, and those that the frozen days hold."""
    replace_gaps(connection, generation, [new for gap in read_gaps(connection, generation) for new in rename(gap)])

    def renamed(freeze: Freeze) -> Freeze:
        return freeze._replace(counted=[new for span in freeze.counted for new in rename(span)])

    found, earlier = read_generation(connection, generation), earlier_freezes(connection, generation)
    if found.freeze:
        freeze_generation(connection, generation, renamed(found.freeze), found.outdated_before)
    connection.execute(freezes.delete().filter_by(generation=generation))
    add_earlier_freezes(connection, generation, map(renamed, earlier))


def shift_epochs(connection: sa.Connection, generation: int, by: int, since: int = -(1 << 15)) -> None:
    rename_ranges(connection, generation, lambda span: [span._replace(epoch=span.epoch + by * (span.epoch >= since))])
    release_keys(connection, generation, work.c.epoch >= since, by)
    for table in (offsets, work, begun):
        shifted = table.update().filter_by(generation=generation).where(table.c.epoch >= since)
        connection.execute(shifted.values(epoch=table.c.epoch + by))


def release_keys(connection: sa.Connection, generation: int, which: sa.ColumnElement[bool], suffix: int) -> None:
    """A waiting event's key is its position, so the next event there would take its row."""
    waiting = work.update().filter_by(generation=generation, status=WAITING, timer=None).where(which)
    connection.execute(waiting.values(key=work.c.key + f"/{suffix}"))
