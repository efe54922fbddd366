"""Handlers' pending work, and their users' state."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from xxhash import xxh3_128_hexdigest

from ...common import leases
from ...common.database import upsert
from ...common.times import now_ms
from .tables import begun, gaps, state, user_state, work

WAITING = "waiting"
"""An event that its partition's holder has in memory, in the order of the log."""
SCHEDULED = "scheduled"
"""A timer or a redriven event, which is loaded once it is due."""
FAILED = "failed"

_CHUNK = 5000
_LONGEST_USER = 200


class Begun(NamedTuple):
    """What a partition's holder may be in the middle of, for whoever takes over if it dies."""

    end: tuple[int, int]
    """The epoch and offset at which its last batch ends."""
    keys: tuple[str, ...] = ()
    """Of the watched work that may be running."""


def lease_name(group: str, partition: int) -> str:
    return f"{group}/{partition}"


def leased_by_others(connection: sa.Connection, group: str, partitions: Collection[int], owner: str) -> set[int]:
    """Whether or not those leases have lapsed."""
    names = set(
        connection.scalars(sa.select(leases.table.c.name).where(_leases_of(group), leases.table.c.owner != owner))
    )
    return {partition for partition in partitions if lease_name(group, partition) in names}


def read_begun(connection: sa.Connection, generation: int, partitions: Collection[int]) -> dict[int, Begun]:
    rows = connection.execute(
        sa.select(begun).where(begun.c.generation == generation, begun.c.partition.in_(partitions))
    )
    return {row.partition: Begun((row.epoch, row.end_offset), tuple(json.loads(row.marked))) for row in rows}


def write_begun(connection: sa.Connection, generation: int, changes: Mapping[int, Begun]) -> None:
    rows = {
        str(partition): {"partition": partition, "epoch": epoch, "end_offset": offset, "marked": json.dumps(keys)}
        for partition, ((epoch, offset), keys) in changes.items()
    }
    _replace(connection, begun.c.partition, generation, rows)


def read_waiting(connection: sa.Connection, generation: int, partitions: Collection[int]) -> Sequence[Any]:
    """A timer or redriven event that is being retried comes first, as it was holding up its user."""
    retried = _having(generation, SCHEDULED).where(work.c.attempts > 0)
    queries = (query.where(work.c.partition.in_(partitions)) for query in (retried, _having(generation, WAITING)))
    return [row for query in queries for row in connection.execute(query.order_by(work.c.epoch, work.c.log_offset))]


def read_due(connection: sa.Connection, generation: int, until: Mapping[int, int], most: int) -> Sequence[Any]:
    """`until` has the latest time that is due in each partition."""
    is_due = [work.c.due <= max(until.values()), work.c.due <= sa.case(dict(until), value=work.c.partition)]
    query = (
        _having(generation, SCHEDULED).where(*is_due).order_by(work.c.priority.desc(), work.c.due, work.c.log_offset)
    )
    return connection.execute(query.limit(most)).all()


def read_work(connection: sa.Connection, generation: int, key: str) -> Any:
    return connection.execute(sa.select(work).where(work.c.generation == generation, work.c.key == key)).first()


def write_work(connection: sa.Connection, generation: int, rows: Mapping[str, Mapping[str, Any] | None]) -> None:
    """None deletes a row."""
    _replace(connection, work.c.key, generation, rows)


def read_states(connection: sa.Connection, generation: int, users: Collection[str]) -> dict[str, str]:
    query = sa.select(user_state.c.user_key, user_state.c.data).where(user_state.c.generation == generation)
    if not users or connection.execute(query.limit(1)).first() is None:
        return {}
    by_key = {state_key(user): user for user in users}
    found = (connection.execute(query.where(user_state.c.user_key.in_(keys))) for keys in _chunks(by_key))
    return {by_key[key]: data for rows in found for key, data in rows}


def write_states(connection: sa.Connection, generation: int, states: Mapping[str, tuple[int, str | None]]) -> None:
    """Each user's partition and JSON."""
    rows = {
        state_key(user): None if data is None else {"user_key": state_key(user), "partition": partition, "data": data}
        for user, (partition, data) in states.items()
    }
    _replace(connection, user_state.c.user_key, generation, rows)


def count_work(connection: sa.Connection, group: str, generation: int) -> dict[str, int]:
    """`waiting` takes in the timers that are due, and `scheduled` has the rest."""
    counts, now = {WAITING: 0, "running": 0, SCHEDULED: 0, FAILED: 0}, now_ms()
    overdue = sa.func.sum(sa.case(((work.c.status == SCHEDULED) & (work.c.due <= now), 1), else_=0))
    query = sa.select(work.c.status, sa.func.count(), overdue).where(work.c.generation == generation)
    for status, count, due in connection.execute(query.group_by(work.c.status)):
        counts[status] += count - due
        counts[WAITING] += due
    busy = sa.select(sa.func.sum(leases.table.c.busy)).where(_leases_of(group), leases.table.c.until >= now)
    counts["running"] = min(connection.scalar(busy) or 0, counts[WAITING])
    counts[WAITING] -= counts["running"]
    return counts


def has_work_due(connection: sa.Connection, generation: int) -> bool:
    """Counting the retries that have yet to come, but not timers that have."""
    is_due = (work.c.due <= now_ms()) | work.c.error.is_not(None)
    queries = (_having(generation, WAITING), _having(generation, SCHEDULED).where(is_due))
    return any(connection.execute(query.limit(1)).first() for query in queries)


def revive(connection: sa.Connection, generation: int, keys: Collection[str], *, dry_run: bool) -> set[str]:
    """Give failed work its attempts back. Returns the keys of what had not been revived already."""
    found = set()
    for chunk in _chunks(keys):
        is_failed = [work.c.generation == generation, work.c.status == FAILED, work.c.key.in_(chunk)]
        update = work.update().values(status=SCHEDULED, due=0, attempts=0).returning(work.c.key)
        found.update(connection.scalars((sa.select(work.c.key) if dry_run else update).where(*is_failed)))
    return found


def drop_failed(connection: sa.Connection, generation: int, partitions: Collection[int], before: int) -> None:
    is_old = [work.c.status == FAILED, work.c.due < before, work.c.partition.in_(partitions)]
    connection.execute(work.delete().where(work.c.generation == generation, *is_old))


def rewind(connection: sa.Connection, generation: int, partition: int, epoch: int, offset: int) -> None:
    """Forget the events from there on, and all ids, so that they are handled afresh."""
    skipped = [gaps.c.partition == partition, gaps.c.epoch == epoch, gaps.c.start_offset >= offset]
    again = [work.c.partition == partition, work.c.timer.is_(None), work.c.epoch == epoch, work.c.log_offset >= offset]
    connection.execute(work.delete().where(work.c.generation == generation, *again))
    connection.execute(gaps.delete().where(gaps.c.generation == generation, *skipped))
    connection.execute(state.delete().where(state.c.generation == generation, state.c.partition == partition))


def skip_waiting(connection: sa.Connection, generation: int, partition: int) -> int:
    waiting = [work.c.generation == generation, work.c.status == WAITING, work.c.partition == partition]
    return connection.execute(work.delete().where(*waiting)).rowcount


def clear_state(connection: sa.Connection, generation: int, partitions: Collection[int]) -> None:
    """Timers go too, as they would fire on state that is gone."""
    timers = work.delete().where(work.c.timer.is_not(None), work.c.status == SCHEDULED)
    for table, delete in ((user_state, user_state.delete()), (work, timers)):
        connection.execute(delete.where(table.c.generation == generation, table.c.partition.in_(partitions)))


def is_leased(connection: sa.Connection, group: str) -> bool:
    live = leases.table.select().where(_leases_of(group), leases.table.c.until >= now_ms())
    return connection.execute(live.limit(1)).first() is not None


def end_leases(connection: sa.Connection, group: str) -> None:
    """Their holders can commit nothing more, and start over from the store."""
    connection.execute(leases.table.delete().where(_leases_of(group)))


def _leases_of(group: str) -> sa.ColumnElement[bool]:
    return leases.table.c.name.startswith(f"{group}/", autoescape=True)


def _having(generation: int, status: str) -> sa.Select:
    return sa.select(work).where(work.c.generation == generation, work.c.status == status)


def state_key(user: str) -> str:
    """PostgreSQL cannot index long text."""
    return user if len(user) <= _LONGEST_USER else user[:_LONGEST_USER] + xxh3_128_hexdigest(user.encode())


def _replace(
    connection: sa.Connection, key: sa.Column, generation: int, rows: Mapping[str, Mapping[str, Any] | None]
) -> None:
    table = key.table
    for keys in _chunks([name for name, row in rows.items() if row is None]):
        connection.execute(table.delete().where(table.c.generation == generation, key.in_(keys)))
    if new := [{**row, "generation": generation} for row in rows.values() if row]:
        insert = upsert(connection, table)
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=insert.excluded), new)


def _chunks(keys: Collection[str]) -> Iterator[list[str]]:
    listed = list(keys)
    return (listed[start : start + _CHUNK] for start in range(0, len(listed), _CHUNK))
