"""What a store does on learning of an erasure, whether it is new or the store is an older backup."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from ...common.database import Database, lock
from ...common.settings import Settings
from ...producers import outbox
from ..runtime.positions import Conflict
from ..runtime.projection import Projection
from ..store import Store
from ..store.groups import COUNTING, Group, lock_group, own_groups, read_groups
from ..store.pending_work import end_leases
from ..store.tables import erasures, offsets, user_state, work
from .entries import Erasure
from .filter import Erased, people_in
from .remarks import forget_remarks

FILES = "(files)"
"""Pending until the bytes that were freed are gone too. Anything else that is pending is a group's name."""

_COUNT = sa.select(sa.func.count()).where(erasures.c.prefix == sa.bindparam("prefix"))
_CHUNK = 2000


class StoredProjection(Projection):
    """One whose offsets are in the store."""

    _settings: Settings
    _store: Store

    def erasures(self) -> int:
        with self._store.snapshot() as connection:
            return _count(self._settings, connection)

    def take_in(self, erased: Erased) -> None:
        take_in(self._settings, self._store, erased)

    def check_filter(self, connection: sa.Connection) -> None:
        """Under the group's lock, which an erasure takes too."""
        if self.filtered_by is not None and _count(self._settings, connection) > self.filtered_by:
            raise Conflict("people have been erased")


def count_erasures(settings: Settings, connection: sa.Connection) -> int:
    """Also for a store that has not been migrated."""
    inspector = sa.inspect(connection)
    columns = inspector.get_columns(erasures.name) if inspector.has_table(erasures.name) else ()
    return _count(settings, connection) if any(column["name"] == "prefix" for column in columns) else 0


def read_pending(settings: Settings, connection: sa.Connection) -> dict[int, set[str]]:
    """For each erasure that the store has taken in. A group that has been deleted has nothing left."""
    if not count_erasures(settings, connection):
        return {}
    parts = {FILES, *read_groups(connection)}
    rows = connection.execute(sa.select(erasures.c.at, erasures.c.pending).where(_ours(settings)))
    return {at: parts.intersection(json.loads(pending)) for at, pending in rows}


def note_done(settings: Settings, store: Store, times: Collection[int], done: Collection[str]) -> None:
    with store.transaction() as connection:
        for at, pending in read_pending(settings, connection).items():
            if at in times and pending.intersection(done):
                left = json.dumps(sorted(pending.difference(done)))
                connection.execute(erasures.update().where(_ours(settings), erasures.c.at == at).values(pending=left))


def read_copies(settings: Settings, connection: sa.Connection) -> list[Erasure]:
    copies = sa.select(erasures.c.copy).where(_ours(settings))
    return list(map(Erasure.read, connection.scalars(copies))) if count_erasures(settings, connection) else []


def write_copy(settings: Settings, store: Store, erasure: Erasure) -> None:
    with store.transaction() as connection:
        its = erasures.update().where(_ours(settings), erasures.c.at == erasure.at)
        connection.execute(its.values(copy=erasure.model_dump_json()))


def take_in(settings: Settings, store: Store, erased: Erased) -> None:
    """In one transaction, remove what handlers hold of the newly erased, and fail every commit under an older list.

    The counters take long, so they are only noted as pending.
    """
    if not len(erased):
        return
    with store.transaction(long=True) as connection:
        lock(connection, "erasures")
        known = set(connection.scalars(sa.select(erasures.c.at).where(_ours(settings))))
        new = erased.only({each.at for each in erased.erasures} - known)
        if not len(new):
            return
        ours = [lock_group(connection, name) for name in own_groups(connection, settings)]
        for group in (group for group in ours if group.kind == "handler"):
            end_leases(connection, group.name)  # Their holders drop what they have in memory.
            for key, find in ((work.c.key, their_work), (user_state.c.user_key, their_states)):
                keys = [getattr(row, key.name) for row in find(connection, group, new)]
                _delete(connection, key, keys, key.table.c.generation == group.generation)
        _delete(connection, outbox.table.c.id, [row.id for row in their_records(connection, new, ours)])
        forget_remarks(settings, connection)
        have_read = set(connection.scalars(sa.select(offsets.c.generation).where(offsets.c.next_offset > 0)))
        counting = [g.name for g in ours if g.kind in COUNTING and have_read & {g.generation, g.previous, g.building}]
        pending = json.dumps([*counting, FILES])
        rows = [{"at": each.at, "pending": pending, "copy": each.model_dump_json()} for each in new.erasures]
        connection.execute(erasures.insert().values(prefix=settings.group("")), rows)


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


def their_records(connection: sa.Connection, erased: Erased, groups: Iterable[Group] = ()) -> Iterator[Any]:
    """In the outbox of the store, of an application or of the spool.

    What a handler among `groups` has emitted under a key of its own does not go by that key.
    """
    keyed = {group.name.rpartition(".")[2] for group in groups if group.kind == "handler" and group.topic}
    if sa.inspect(connection).has_table(outbox.table.name):
        for row in _streamed(connection, sa.select(outbox.table)):
            has_own_key = keyed and dict(json.loads(row.headers)).get("event-source") in keyed
            if erased.is_surely_theirs(people_in(None if has_own_key else row.key, row.value, 0)):
                yield row


def clear_outbox(database: Database, erased: Erased) -> None:
    """It is searched without a lock, so that those who write to it do not wait."""
    with database.snapshot(long=True) as connection:
        ids = [row.id for row in their_records(connection, erased)]
    if ids:
        with database.transaction(long=True) as connection:
            if database.is_sqlite:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")
            _delete(connection, outbox.table.c.id, ids)


def _ours(settings: Settings) -> sa.ColumnElement[bool]:
    """Another pipeline in the same store has a list of its own."""
    return erasures.c.prefix == settings.group("")


def _count(settings: Settings, connection: sa.Connection) -> int:
    return connection.execute(_COUNT, {"prefix": settings.group("")}).scalar_one()


def _streamed(connection: sa.Connection, query: sa.Select) -> sa.CursorResult:
    return connection.execute(query.execution_options(yield_per=_CHUNK))


def _delete(connection: sa.Connection, key: sa.Column, keys: Sequence[Any], *others: sa.ColumnElement[bool]) -> None:
    for start in range(0, len(keys), _CHUNK):
        connection.execute(key.table.delete().where(key.in_(keys[start : start + _CHUNK]), *others))
