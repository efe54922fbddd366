"""A generation is one set of a group's numbers, with the settings that define them."""

import json
import threading
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

import sqlalchemy as sa

from ...common.database import Database, upsert
from ...common.times import now_ms
from ..runtime.positions import OffsetRange
from .tables import counters, freezes, gaps, generations, groups, homes, inbox, offsets, state

GENERATION_TABLES = (state, counters, offsets, gaps, homes, inbox, freezes)
"""Where the metrics and aggregates keep a generation's rows."""

_ROLES = ("generation", "previous", "building")
IS_UNUSED = ~sa.exists().where(sa.or_(*(groups.c[role] == generations.c.id for role in _ROLES)))
"""A condition for the generations that no group serves, could go back to or is filling."""
_KEYS, _ROWS = 50_000, 100  # Read at once, and deleted at once.
# `doctor` also reads a store that has not been migrated.
_GENERATION = sa.select(sa.text("*")).select_from(generations).where(generations.c.id == sa.bindparam("id"))


class Freeze(NamedTuple):
    """The buckets before an instant no longer change."""

    before: int
    counted: Sequence[OffsetRange]
    """The records that the frozen counters hold."""


class Generation(NamedTuple):
    id: int
    definition: str
    """JSON, which the group's projection reads."""
    created_at: int
    freeze: Freeze | None
    outdated_before: int | None
    """The frozen buckets before this instant were counted by an older release's definitions."""

    def is_copy_of(self, other: "Generation") -> bool:
        """A recount's copy holds the same history, so it keeps the time at which that was begun."""
        return self.created_at == other.created_at


def read_generation(connection: sa.Connection, generation: int) -> Generation:
    row = connection.execute(_GENERATION, {"id": generation}).one()
    freeze = None if row.frozen_before is None else _freeze_in(row)
    return Generation(row.id, row.definition, row.created_at, freeze, getattr(row, "outdated_before", None))


def _freeze_in(row: sa.Row) -> Freeze:
    return Freeze(row.frozen_before, [OffsetRange(*span) for span in json.loads(row.frozen_at or "[]")])


def current_generation(connection: sa.Connection, group: str) -> Generation | None:
    found = connection.scalar(sa.select(groups.c.generation).where(groups.c.name == group))
    return None if found is None else read_generation(connection, found)


def add_generation(connection: sa.Connection, group: str, definition: str) -> int:
    new = generations.insert().values(group_name=group, definition=definition, created_at=now_ms())
    return connection.execute(new.returning(generations.c.id)).scalar_one()


def add_copy(connection: sa.Connection, generation: int) -> int:
    """Defined and frozen alike, and still empty."""
    row = connection.execute(_GENERATION, {"id": generation}).mappings().one()
    new = generations.insert().values({name: value for name, value in row.items() if name != "id"})
    return connection.execute(new.returning(generations.c.id)).scalar_one()


def redefine(connection: sa.Connection, generation: int, definition: str) -> None:
    """Under the group's lock."""
    connection.execute(generations.update().where(generations.c.id == generation).values(definition=definition))


def freeze_generation(connection: sa.Connection, generation: int, freeze: Freeze, outdated_before: int | None) -> None:
    frozen = {
        "frozen_before": freeze.before,
        "frozen_at": json.dumps(freeze.counted),
        "outdated_before": outdated_before,
    }
    connection.execute(generations.update().where(generations.c.id == generation).values(frozen))


def earlier_freezes(connection: sa.Connection, generation: int) -> list[Freeze]:
    """Those that its present one came after, in order. A day holds the records of the first that froze it."""
    query = sa.select(freezes).filter_by(generation=generation).order_by(freezes.c.frozen_before)
    return list(map(_freeze_in, connection.execute(query)))


def add_earlier_freezes(connection: sa.Connection, generation: int, earlier: Iterable[Freeze]) -> None:
    """Of two at one instant, the first stays."""
    for before, counted in earlier:
        row = {"generation": generation, "frozen_before": before, "frozen_at": json.dumps(counted)}
        connection.execute(upsert(connection, freezes).on_conflict_do_nothing(), row)


def state_bytes(connection: sa.Connection, since_hour: int = 0) -> int:
    size = sa.select(sa.func.sum(sa.func.length(state.c.data)))
    return connection.scalar(size.where(state.c.hour >= since_hour)) or 0


def drop_state(database: Database, generation: int, before_hour: int, stop: threading.Event) -> None:
    _delete_in_steps(database, state, [state.c.generation == generation, state.c.hour < before_hour], stop)


def drop_unused_generations(database: Database, group: str, stop: threading.Event) -> None:
    """What is left when `stop` is set goes the next time."""
    with database.snapshot() as connection:
        query = sa.select(generations.c.id).where(generations.c.group_name == group, IS_UNUSED)
        unused = connection.scalars(query).all()
    for generation in unused:
        for table in GENERATION_TABLES:
            _delete_in_steps(database, table, [table.c.generation == generation], stop)
        _delete_in_steps(database, generations, [generations.c.id == generation], stop)


def _delete_in_steps(
    database: Database, table: sa.Table, where: list[sa.ColumnElement[bool]], stop: threading.Event
) -> None:
    """In many short transactions, so that workers are not kept waiting.

    Each row goes by its key. For `key IN (SELECT ... LIMIT n)`, SQLite would read a partition's state at every step.
    """
    delete = table.delete().where(*(column == sa.bindparam(column.name) for column in table.primary_key))
    while not stop.is_set():
        with database.snapshot() as connection:
            keys = connection.execute(sa.select(*table.primary_key).where(*where).limit(_KEYS)).mappings().all()
        for start in takewhile(lambda _: not stop.is_set(), range(0, len(keys), _ROWS)):
            with database.transaction() as connection:
                connection.execute(delete, list(map(dict, keys[start : start + _ROWS])))
        if len(keys) < _KEYS:
            return
