"""A handler's side of the contract with the worker loop: choose its events, and hand them to the dispatcher."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import polars as pl
import sqlalchemy as sa

from ...common.errors import Unavailable
from ...common.settings import Settings
from ...schemas.wire.avro import FIELDS
from ..erasure.store import StoredProjection
from ..runtime.positions import Conflict, Move, Position
from ..store import Store
from ..store.groups import read_groups
from ..store.offsets import make_moves, read_marks, read_positions
from .choosing import Chooser
from .dispatcher import Dispatcher
from .work import Work

_LEAST_ROOM = 500


class HandlerProjection(StoredProjection):
    tick_every = 0.1
    commands = "`work`"

    def __init__(self, settings: Settings, store: Store, dispatcher: Dispatcher) -> None:
        self.group, self.store_id = dispatcher.group, store.id
        self._settings, self._store, self._dispatcher = settings, store, dispatcher
        self._handler = handler = dispatcher.attempts.handler
        self.source, self.start = dispatcher.source, handler.start_in(settings.zone)
        self.columns = (*FIELDS, "key") if handler.key else FIELDS
        self._chooser = Chooser(settings, store, dispatcher.generation, handler, dispatcher.attempts.clock)

    def positions(self) -> dict[int, Position]:
        with self._store.snapshot() as connection:
            self.paused = read_groups(connection)[self.group].paused
            positions = read_positions(connection, self._dispatcher.generation)
        self._share_rate()
        return positions

    def marks(self) -> dict[int, tuple[Position, int]]:
        with self._store.snapshot() as connection:
            return read_marks(connection, self._dispatcher.generation)

    def room(self) -> int:
        free = self._handler.backlog - self._dispatcher.lanes.backlog
        return max(free, min(_LEAST_ROOM, self._handler.backlog)) if free > 0 else 0

    def claim(self, partitions: Sequence[int]) -> Sequence[int]:
        claimed = self._dispatcher.claim(partitions)
        with self._store.snapshot() as connection:  # A later erasure ends the leases, and so fails any commit.
            self.check_filter(connection)
        self._share_rate()
        return claimed

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        def move(connection: sa.Connection) -> None:
            make_moves(connection, self._dispatcher.generation, moves)
            self._chooser.ids.write(connection)

        try:
            self._dispatcher.take(self._works(events, moves[0].end.epoch) if len(events) else [], move)
        except BaseException:
            self._chooser.drop_ids()
            raise

    def tick(self, read_until: Mapping[int, int]) -> None:
        self._dispatcher.tick(read_until)
        self._chooser.report()

    def forget(self, partitions: Collection[int]) -> None:
        self._chooser.ids.forget(partitions)
        self._dispatcher.leave(partitions)
        self._share_rate()

    def close(self) -> None:
        self._chooser.report(at_once=True)
        with suppress(Conflict, Unavailable):  # The next holder does that work again.
            self._dispatcher.close()

    def drain_goal(self, ends: Mapping[int, int]) -> Mapping[int, int] | None:
        """The offsets at which it has read the pipeline's topic up to these ends, once they are known."""
        return ends

    def _works(self, events: pl.DataFrame, epoch: int) -> list[Work]:
        chosen = self._chooser.wanted(self._chooser.new(self._chooser.matching(events)))
        key = pl.col("key") if self._handler.key else pl.lit(None).alias("key")
        rows = chosen.select(*FIELDS, key, "partition", "offset").rows()
        return [Work(row, epoch, row[-2], row[-1], own_key=row[-3]) for row in rows]

    def _share_rate(self) -> None:
        if throttle := self._dispatcher.attempts.throttle:
            held = max(len(self._dispatcher.held), 1)
            throttle.share = held / max(self.partition_count, held)
