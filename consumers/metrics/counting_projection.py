"""What the metrics and aggregates share: counters, state and offsets that commit together, in a generation."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import now_ms
from ..erasure.store import StoredProjection
from ..runtime import instruments
from ..runtime.positions import Conflict, Move, Position
from ..state.slices import State
from ..store import Store
from ..store.counter_piles import add_counters
from ..store.generations import Generation, read_generation
from ..store.groups import Group, begin_group, lock_group, read_groups
from ..store.inbox import make_homes, waiting_notes
from ..store.offsets import make_moves, read_marks, read_positions
from .counting import Changes
from .definition import SUMS_ALONE, Definition, replay_command
from .inbox import Inbox

log = logging.getLogger(__name__)


class Counted(NamedTuple):
    changes: pl.DataFrame
    write: Callable[[sa.Connection], None]
    """Whatever else commits with them."""
    moves: Sequence[Move] | None = None
    """Where only some of the events were counted, the moves to the end of those."""


class CountingProjection(StoredProjection):
    """It follows the group's current generation, unless a replay has `pinned` it to one.

    It looks after the homes of the partitions that it reads. A replay's looks after all.
    """

    name: str
    kind: str
    no_events = pl.DataFrame()
    code: str | None = None
    window = SUMS_ALONE

    def __init__(self, settings: Settings, store: Store, pinned: int | None = None) -> None:
        self.group = settings.group(self.name)
        self.store_id = store.id
        self._is_outdated = False
        self._settings = settings
        self._store = store
        self._pinned = pinned
        self._claimed: set[int] = set()
        self._cached_versions: dict[int, int] = {}
        self._looked_at = time.monotonic()
        self._awaited: set[int] | None = None
        with store.snapshot() as connection:
            group = read_groups(connection).get(self.group)
        if group is None or group.kind != self.kind:
            with store.transaction() as connection:
                definition = Definition.of(settings, self.code, self.window)
                begin_group(connection, self.group, self.kind, definition.model_dump_json())
        with store.snapshot() as connection:
            self._follow(self._look(connection, read_groups(connection)[self.group]))

    def positions(self) -> dict[int, Position]:
        with self._store.snapshot() as connection:
            generation = self._look(connection, read_groups(connection)[self.group])
            if generation != self._generation:
                is_replayed = not generation.is_copy_of(self._generation)
                self._follow(generation)
                if is_replayed:
                    self._is_outdated = self._definition.code != self.code
                    self._look(connection, read_groups(connection)[self.group])
                if self._is_outdated:
                    log.warning("%s counts nothing until it is restarted with the code that was replayed.", self.group)
            return read_positions(connection, generation.id)

    def marks(self) -> dict[int, tuple[Position, int]]:
        with self._store.snapshot() as connection:
            return read_marks(connection, self._generation.id)

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        try:
            counted = self._count(events, moves)
            with self._store.transaction() as connection:
                if self._look(connection, lock_group(connection, self.group, shared=True)) != self._generation:
                    raise Conflict("the numbers have been replayed or pruned")
                if self.paused:
                    raise Conflict("the group is paused")
                self.check_filter(connection)
                make_moves(
                    connection, self._generation.id, counted.moves if counted and counted.moves is not None else moves
                )
                if counted:
                    counted.write(connection)
                    self._state.write(connection)
                    add_counters(connection, self._generation.id, counted.changes)
        except BaseException:
            self._state = self._empty_state()  # It holds a batch that the store may not.
            raise
        if counted:
            instruments.DUPLICATES.labels(self.group).inc(_duplicates(counted.changes))

    def claim(self, partitions: Sequence[int]) -> Sequence[int]:
        self._claimed.update(partitions)
        return partitions

    def forget(self, partitions: Collection[int]) -> None:
        self._claimed.difference_update(partitions)
        self._state.forget(partitions)

    def tick(self, read_until: Mapping[int, int]) -> None:
        """A worker with no events of its own still applies its inbox."""
        if not self.paused and time.monotonic() - self._looked_at >= self._settings.worker.commit_every.total_seconds():
            self._looked_at = time.monotonic()
            self.apply_inbox()

    def apply_inbox(self) -> None:
        """Count what other workers have told this one of the records that they read."""
        if any(map(self._is_ours, self._waiting().values())):
            self.apply(self.no_events, [])

    def has_settled(self) -> bool:
        """Whether the counters have all that follows from the records read before the first call."""
        waiting = self._waiting().keys()
        self._awaited = set(waiting) if self._awaited is None else self._awaited & waiting
        return not self._awaited

    @abstractmethod
    def _count(self, events: pl.DataFrame, moves: Sequence[Move]) -> Counted | None:
        """None where there is nothing to commit but the moves."""

    def _waiting(self) -> dict[int, int]:
        with self._store.snapshot() as connection:
            return waiting_notes(connection, self._generation.id)

    def _is_ours(self, home: int) -> bool:
        return bool(self._pinned) or home % self.partition_count in self._claimed

    def _open_inbox(self, read: Collection[int]) -> Inbox:
        generation = self._generation.id
        with self._store.snapshot() as connection:
            inbox = Inbox(connection, generation, self._state.dictionary, lambda h: h in read or self._is_ours(h))
        if not inbox.home_count:
            with self._store.transaction() as connection:
                make_homes(connection, generation, self.partition_count)
            return self._open_inbox(read)
        # Applying an inbox moves no offset, so only a home's version shows that another worker has changed it.
        self._state.forget([home for home, now in inbox.versions.items() if self._cached_versions.get(home) != now])
        self._cached_versions = {home: version + 1 for home, version in inbox.versions.items()}
        self._looked_at = time.monotonic()
        return inbox

    def _changes(self) -> Changes:
        return Changes(self._definition, self._state.dictionary, self._generation.freeze)

    def _look(self, connection: sa.Connection, group: Group) -> Generation:
        if self._pinned not in (None, group.generation, group.previous, group.building):
            raise ClickstreamError(f"Another replay of {self.group} has taken the place of this one.")
        self.paused = not self._pinned and (group.paused or group.held_until > now_ms() or self._is_outdated)
        self._command = replay_command(group)
        return read_generation(connection, self._pinned or group.generation)

    def _follow(self, generation: Generation) -> None:
        self._generation = generation
        self._definition = Definition.stored(generation)
        self._state = self._empty_state()
        if not self._pinned and (warning := self._definition.mismatch(self._settings, self._command, self.code)):
            log.warning("%s: %s", self.group, warning)

    def _empty_state(self) -> State:
        return State(self._store.snapshot, self._generation.id, self._settings.worker.cache_size)


def _duplicates(changes: pl.DataFrame) -> int:
    return int(changes["duplicates"].filter(changes["grain"] == "day").sum()) if "duplicates" in changes else 0
