"""The metrics' side of the contract with the worker loop."""

import time
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from ...common.settings import Settings
from ..runtime.positions import Move
from ..store import Store
from ..store.inbox import make_homes, waiting_notes
from .batch import COLUMNS, NO_EVENTS, count_batch
from .counting_projection import Counted, CountingProjection
from .exposed import Exposed
from .inbox import Inbox


class MetricsProjection(CountingProjection):
    """It looks after the homes of the partitions that it reads. A replay's looks after all."""

    columns = COLUMNS
    name = kind = "metrics"

    def __init__(self, settings: Settings, store: Store, pinned: int | None = None) -> None:
        super().__init__(settings, store, pinned)
        self._claimed: set[int] = set()
        self._cached_versions: dict[int, int] = {}
        self._looked_at = time.monotonic()
        self._awaited: set[int] | None = None
        self._exposed = None if pinned else Exposed(settings, self.group)  # A replay counts nothing new.
        self._tallies: list[pl.DataFrame] = []

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        self._tallies.clear()
        super().apply(events, moves)
        if self._exposed and self._tallies:
            self._exposed.add(*self._tallies)

    def claim(self, partitions: Sequence[int]) -> Sequence[int]:
        self._claimed.update(partitions)
        return partitions

    def forget(self, partitions: Collection[int]) -> None:
        self._claimed.difference_update(partitions)
        super().forget(partitions)

    def tick(self, read_until: Mapping[int, int]) -> None:
        """A worker with no events of its own still applies its inbox."""
        if not self.paused and time.monotonic() - self._looked_at >= self._settings.worker.commit_every.total_seconds():
            self._looked_at = time.monotonic()
            self.apply_inbox()

    def apply_inbox(self) -> None:
        if any(map(self._is_ours, self._waiting().values())):
            self.apply(NO_EVENTS, [])

    def has_settled(self) -> bool:
        waiting = self._waiting().keys()
        self._awaited = set(waiting) if self._awaited is None else self._awaited & waiting
        return not self._awaited

    def _waiting(self) -> dict[int, int]:
        with self._store.snapshot() as connection:
            return waiting_notes(connection, self._generation.id)

    def _is_ours(self, home: int) -> bool:
        return bool(self._pinned) or home % self.partition_count in self._claimed

    def _count(self, events: pl.DataFrame, moves: Sequence[Move]) -> Counted | None:
        if moves and not len(events):
            return None
        inbox = self._open_inbox({move.partition for move in moves})
        epoch, tallies = moves[0].end.epoch if moves else 0, self._tallies if self._exposed else None
        changes = count_batch(events, self._changes(), self._state, inbox, epoch, tallies)
        self._looked_at = time.monotonic()
        return Counted(changes, inbox.write)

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
        return inbox
