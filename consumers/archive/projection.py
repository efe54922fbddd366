"""The archive's side of the contract with the worker loop."""

import random
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError

from ...common.errors import Unavailable
from ...common.kafka.reading import first_records
from ...common.settings import Settings
from ...common.times import now_ms
from ...schemas.wire.avro import FIELDS
from ..erasure.archive import followed_by, take_in
from ..erasure.filter import Erased
from ..metrics.definition import Definition
from ..runtime.positions import Conflict, Move, Position
from ..runtime.projection import Projection
from .contents import PAUSED, Contents, Gap, contents_of, marks_of, new_properties, set_properties, store_id_of
from .files import commit_files, write_files
from .rows import to_rows
from .table import Archive

SentAt = Callable[[Mapping[int, int]], Mapping[int, int]]
"""When the record at an offset of each partition was sent, where that is known."""

_ATTEMPTS = 8
_HANDLE_VERSIONS = 50  # A handle grows slower with each version that it has seen.


class ArchiveProjection(Projection):
    columns: Sequence[str] = FIELDS

    def __init__(self, settings: Settings, sent_at: SentAt = lambda offsets: {}) -> None:
        self.group = settings.group("archive")
        self.commit_every = settings.archive.commit_every
        self._archive, self._sent_at = Archive(settings), sent_at
        self._definition = Definition.of(settings)
        self._table: DeltaTable | None = None
        self._look()

    def positions(self) -> dict[int, Position]:
        return self._look()[1].positions

    def marks(self) -> dict[int, tuple[Position, int]]:
        table, contents = self._look()
        with self._archive.guard():
            return marks_of(table, contents.positions)

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        rows = to_rows(events, moves[0].end.epoch, self._definition) if len(events) else events
        gaps = [] if len(rows) else self._gaps(moves)

        def commit(table: DeltaTable, contents: Contents) -> None:
            # A transaction only fails a writer whose handle is older than a rival's commit, so compare first.
            positions = contents.positions
            for move in moves:
                if positions.get(move.partition) != move.start:
                    raise Conflict(f"partition {move.partition} has been moved by another worker")
            if contents.paused and len(rows):
                raise Conflict("the group is paused")
            if self.filtered_by is not None and followed_by(table).known > self.filtered_by:
                raise Conflict("people have been erased")
            if properties := new_properties(table, moves, gaps):
                set_properties(table, properties, () if len(rows) else moves)
            if len(rows) or not properties:
                files = list(write_files(self._archive, rows)) if len(rows) else []
                commit_files(table, files, moves)

        self._commit(commit)

    def forget(self, partitions: Collection[int]) -> None:
        """Nothing is held but the table's own log."""

    def erasures(self) -> int:
        return followed_by(self._table or self._look()[0]).known

    def take_in(self, erased: Erased) -> None:
        take_in(self._archive, erased)

    def set_paused(self, paused: bool) -> None:
        self._commit(lambda table, _: set_properties(table, {PAUSED: str(paused).lower()}))

    def _commit(self, commit: Callable[[DeltaTable, Contents], None]) -> None:
        for attempt in range(_ATTEMPTS):
            table, contents = self._look()
            self._table = None  # After any error it may have committed, which a fresh handle shows.
            with self._archive.guard():
                try:
                    commit(table, contents)
                except CommitFailedError:
                    time.sleep(random.uniform(0, 0.02 * 2**attempt))
                    continue
                self._archive.sync_log()
            self._table = table
            return
        raise Unavailable(f"The archive {self._archive.name} refused {_ATTEMPTS} commits in a row, for others' sake.")

    def _look(self) -> tuple[DeltaTable, Contents]:
        table, self._table = self._table, None
        with self._archive.guard():
            if table is None or table.version() >= self._opened + _HANDLE_VERSIONS:
                table = self._archive.open_to_write()
                self._opened, self._read, self.store_id = table.version(), -1, store_id_of(table)
            else:
                table.update_incremental()
            if table.version() != self._read:
                self._contents, self._read = contents_of(table), table.version()
        self._table, self.paused = table, self._contents.paused
        return table, self._contents

    def _gaps(self, moves: Sequence[Move]) -> list[Gap]:
        """What came before the archive's first start is one too, and so is the unknown rest of an earlier epoch."""
        jumps = [
            move
            for move in moves
            if move.skipped or (move.start.epoch < move.end.epoch if move.start else move.end.epoch or move.end.offset)
        ]
        sent = self._sent_at({move.partition: move.end.offset for move in jumps}) if jumps else {}
        firsts = [start.offset if start and start.epoch == end.epoch else 0 for _, start, end, *_ in jumps]
        return [
            Gap(to.epoch, p, at, to.offset, sent.get(p, now_ms()))
            for (p, _, to, *_), at in zip(jumps, firsts, strict=True)
        ]


def archive_projection(settings: Settings) -> ArchiveProjection:
    """One that asks Kafka when the records around a gap were sent."""

    def sent_at(offsets: Mapping[int, int]) -> dict[int, int]:
        spans = {partition: range(offset, sys.maxsize) for partition, offset in offsets.items()}
        return {p: first.timestamp()[1] for p, first in first_records(settings, settings.topic.name, spans).items()}

    return ArchiveProjection(settings, sent_at)
