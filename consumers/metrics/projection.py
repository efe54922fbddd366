"""The metrics' side of the contract with the worker loop."""

from collections.abc import Sequence

import polars as pl

from ...common.settings import Settings
from ...schemas.plan import open_plan
from ..runtime.positions import Move
from ..store import Store
from .batch import COLUMNS, NO_EVENTS, count_batch
from .counting_projection import Counted, CountingProjection
from .exposed import Exposed
from .violations import Violations


class MetricsProjection(CountingProjection):
    columns, no_events = COLUMNS, NO_EVENTS
    name = kind = "metrics"

    def __init__(self, settings: Settings, store: Store, pinned: int | None = None) -> None:
        plan = open_plan(settings)
        self._violations = plan and Violations(plan)
        super().__init__(settings, store, pinned)
        self._exposed = None if pinned else Exposed(settings, self.group)  # A replay counts nothing new.
        self._tallies: list[pl.DataFrame] = []

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        self._tallies.clear()
        if self._violations:
            self._violations.begin()
        super().apply(events, moves)
        if self._exposed and self._tallies:
            self._exposed.add(*self._tallies)
        if self._exposed and self._violations:
            self._violations.expose()

    def _count(self, events: pl.DataFrame, moves: Sequence[Move]) -> Counted | None:
        if moves and not len(events):
            return None
        inbox = self._open_inbox({move.partition for move in moves})
        epoch, tallies = moves[0].end.epoch if moves else 0, self._tallies if self._exposed else None
        changes = count_batch(events, self._changes(), self._state, inbox, epoch, tallies, self._violations)
        return Counted(changes, inbox.write)
