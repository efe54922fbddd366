"""A projection that sends what it reads to another topic, and moves its offsets once Kafka has stored that."""

from abc import abstractmethod
from collections.abc import Collection, Sequence

import polars as pl
import sqlalchemy as sa

from ...common.errors import Unavailable
from ...common.settings import Settings
from ...producers.client.bulk import BulkSender
from ...producers.client.errors import DeliveryError, as_outage
from ..erasure.store import StoredProjection
from ..store import Store
from ..store.groups import begin_group, lock_group, read_groups
from ..store.offsets import make_moves, read_marks, read_positions
from .positions import Conflict, Move, Position
from .sources import Source


class Forwarder(StoredProjection):
    """A crash sends a batch again, so whoever reads `target` must drop duplicates."""

    def __init__(self, settings: Settings, store: Store, name: str, kind: str, source: Source, target: str) -> None:
        self.group, self.store_id, self.source = settings.group(name), store.id, source
        self._settings, self._store, self._target = settings, store, target
        self._sender: BulkSender | None = None
        with store.transaction() as connection:
            self.generation = begin_group(connection, self.group, kind, "{}", source).generation

    @abstractmethod
    def forward(self, events: pl.DataFrame, epoch: int, sender: BulkSender) -> None:
        """Give the sender whatever these become."""

    def record(self, connection: sa.Connection) -> None:
        """Whatever else commits with the offsets."""

    def positions(self) -> dict[int, Position]:
        with self._store.snapshot() as connection:
            self.paused = read_groups(connection)[self.group].paused
            return read_positions(connection, self.generation)

    def marks(self) -> dict[int, tuple[Position, int]]:
        with self._store.snapshot() as connection:
            return read_marks(connection, self.generation)

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        if len(events):
            self._send(events, moves[0].end.epoch)
        with self._store.transaction() as connection:
            if lock_group(connection, self.group, shared=True).paused:
                raise Conflict("the group is paused")
            self.check_filter(connection)
            make_moves(connection, self.generation, moves)
            self.record(connection)

    def forget(self, partitions: Collection[int]) -> None:
        pass

    def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            sender.__exit__(Unavailable)  # With no flush: what it still holds is read and sent again.

    def _send(self, events: pl.DataFrame, epoch: int) -> None:
        try:
            self._sender = self._sender or BulkSender(self._settings, self._target)
            self.forward(events, epoch, self._sender)
            self._sender.flush()
        except BaseException as error:
            Forwarder.close(self)
            if isinstance(error, DeliveryError):
                raise as_outage(error, self._target) from None
            raise
