"""What a store does on learning of an erasure, whether it is new or the store is an older backup."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from ...common.database import Database, lock
from ...common.settings import Settings
from ...producers import outbox
from ..runtime.positions import Conflict
from ..runtime.projection import Projection
from ..store import Store
from ..store.groups import COUNTING, Group, lock_group, read_groups
from ..store.pending_work import end_leases
from ..store.tables import erasures, groups, offsets, user_state, work
from .entries import Erasure
from .filter import Erased

FILES = "(files)"
"""Pending until the bytes that were freed are gone too. Anything else that is pending is a group's name."""

_COUNT = sa.select(sa.func.count()).select_from(erasures)
_CHUNK = 2000
# Importing the collector's own table would give every worker the collector's metrics.
_REFUSALS = sa.table("clickstream_refusals_v1", sa.column("topic"), sa.column("last"))


class StoredProjection(Projection):
    """One whose offsets are in the store."""

    _settings: Settings
    _store: Store

    def erasures(self) -> int:
        with self._store.snapshot() as connection:
            return connection.execute(_COUNT).scalar_one()

    def take_in(self, erased: Erased) -> None:
        take_in(self._settings, self._store, erased)

    def check_filter(self, connection: sa.Connection) -> None:
        """Under the group's lock, which an erasure takes too."""
        if self.filtered_by is not None and connection.execute(_COUNT).scalar_one() > self.filtered_by:
            raise Conflict("people have been erased")


def count_erasures(connection: sa.Connection) -> int:
    """Also for a store that has not been migrated."""
    return connection.execute(_COUNT).scalar_one() if sa.inspect(connection).has_table(erasures.name) else 0


def read_pending(connection: sa.Connection) -> dict[int, set[str]]:
    """For each erasure that the store has taken in. A group that has been deleted has nothing left."""
    if not count_erasures(connection):
        return {}
    parts = {FILES, *read_groups(connection)}
    rows = connection.execute(sa.select(erasures.c.at, erasures.c.pending))
    return {at: parts.intersection(json.loads(pending)) for at, pending in rows}


def note_done(store: Store, times: Collection[int], done: Collection[str]) -> None:
    with store.transaction() as connection:
        for at, pending in read_pending(connection).items():
            if at in times and pending.intersection(done):
                left = json.dumps(sorted(pending.difference(done)))
                connection.execute(erasures.update().where(erasures.c.at == at).values(pending=left))


def read_copies(connection: sa.Connection) -> list[Erasure]:
    return list(map(Erasure.read, connection.scalars(sa.select(erasures.c.copy)))) if count_erasures(connection) else []


def write_copy(store: Store, erasure: Erasure) -> None:
    with store.transaction() as connection:
        connection.execute(erasures.update().where(erasures.c.at == erasure.at).values(copy=erasure.model_dump_json()))


def take_in(settings: Settings, store: Store, erased: Erased) -> None:
    """In one transaction, remove what handlers hold of the newly erased, and fail every commit under an older list.

    The counters take long, so they are only noted as pending.
    """
    if not len(erased):
        return
    with store.transaction(long=True) as connection:
        lock(connection, "erasures")
        new = erased.only({each.at for each in erased.erasures} - set(connection.scalars(sa.select(erasures.c.at))))
        if not len(new):
            return
        ours = [lock_group(connection, name) for name in sorted(read_groups(connection)) if settings.owns(name)]
        for group in (group for group in ours if group.kind == "handler"):
            end_leases(connection, group.name)  # Their holders drop what they have in memory.
            for key, find in ((work.c.key, their_work), (user_state.c.user_key, their_states)):
                keys = [getattr(row, key.name) for row in find(connection, group, new)]
                _delete(connection, key, keys, key.table.c.generation == group.generation)
        _delete(connection, outbox.table.c.id, [row.id for row in their_records(connection, new)])
        _forget_remarks(settings, connection)
        have_read = set(connection.scalars(sa.select(offsets.c.generation).where(offsets.c.next_offset > 0)))
        counting = [g.name for g in ours if g.kind in COUNTING and have_read & {g.generation, g.previous, g.building}]
        pending = json.dumps([*counting, FILES])
        rows = [{"at": each.at, "pending": pending, "copy": each.model_dump_json()} for each in new.erasures]
        connection.execute(erasures.insert(), rows)


def their_work(connection: sa.Connection, group: Group, erased: Erased) -> Iterator[Any]:
    """Waiting and failed events, and timers. Each has its user in its event, whatever the handler's key."""
    for row in _streamed(connection, sa.select(work).where(work.c.generation == group.generation)):
        event = json.loads(row.data)["event"]
        # A timer may have been set just now, by an event from before.
        earliest = min(event["timestamp"], event["received_at"]) if row.timer is None else 0
        if erased.has(event["user_id"], event["site"], earliest):
            yield row


def their_states(connection: sa.Connection, group: Group, erased: Erased) -> Iterator[Any]:
    """None of a handler with a key of its own, as order 42 is not user 42. Nor one that another site's user shares."""
    if not group.topic:
        rows = _streamed(connection, sa.select(user_state).where(user_state.c.generation == group.generation))
        yield from (row for row in rows if erased.has_everywhere(row.user_key))


def their_records(connection: sa.Connection, erased: Erased) -> Iterator[Any]:
    """In the outbox of the store, of an application or of the spool."""
    if sa.inspect(connection).has_table(outbox.table.name):
        rows = _streamed(connection, sa.select(outbox.table))
        yield from (row for row in rows if erased.covers_record(row.key, row.value))


def clear_outbox(database: Database, erased: Erased) -> None:
    """It is searched without a lock, so that those who write to it do not wait."""
    with database.snapshot(long=True) as connection:
        ids = [row.id for row in their_records(connection, erased)]
    if ids:
        with database.transaction(long=True) as connection:
            if database.is_sqlite:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")
            _delete(connection, outbox.table.c.id, ids)


def _forget_remarks(settings: Settings, connection: sa.Connection) -> None:
    """Free text, which may quote anyone."""
    connection.execute(groups.update().where(groups.c.trouble.is_not(None)).values(trouble=None))
    if sa.inspect(connection).has_table(_REFUSALS.name):
        ours = _REFUSALS.update().where(_REFUSALS.c.topic == settings.topic.name)
        connection.execute(ours.values(last="Its description was removed by an erasure."))


def _streamed(connection: sa.Connection, query: sa.Select) -> sa.CursorResult:
    return connection.execute(query.execution_options(yield_per=_CHUNK))


def _delete(connection: sa.Connection, key: sa.Column, keys: Sequence[Any], *others: sa.ColumnElement[bool]) -> None:
    for start in range(0, len(keys), _CHUNK):
        connection.execute(key.table.delete().where(key.in_(keys[start : start + _CHUNK]), *others))
