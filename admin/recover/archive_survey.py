"""Which rows a damaged archive lacks, and where they can still be had. A row is known by its position in Kafka."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from ...common.kafka.cluster import Cluster, UnknownTopic
from ...common.settings import Settings
from ...common.times import from_ms, to_ms
from ...consumers.archive.contents import Contents, contents_of, marks_of
from ...consumers.archive.files import damaged_files, day_of, file_entries, row_groups, table_files, unused_files
from ...consumers.archive.log import has_footer
from ...consumers.archive.removed import removed_positions
from ...consumers.archive.table import POSITION, Archive
from ...consumers.runtime.marks import changed_beneath, marks_before
from ...consumers.runtime.positions import OffsetRange
from .archive_holes import Holes
from .lost_tail import cut_at

Ends = dict[tuple[int, int], int]
"""For each epoch and partition, the offset after its last."""


class Held(NamedTuple):
    """What Kafka holds, short of where it gave lost records' offsets to new ones. A topic that is gone has no id."""

    topic_id: str | None
    offsets: dict[int, range]

    @classmethod
    def now(cls, settings: Settings, table: DeltaTable) -> "Held":
        cluster = Cluster(settings)
        try:
            topic = cluster.topic(settings.topic.name)
        except UnknownTopic:
            return cls(None, {})
        held = cluster.held(topic.name, topic.partitions)
        read = {p: at for p, at in contents_of(table).positions.items() if at.topic_id == topic.id}
        offsets, marks = {p: at.offset for p, at in read.items()}, {p: m for p, (_, m) in marks_of(table, read).items()}
        for p in changed_beneath(offsets, marks, marks_before(settings, offsets, held), held):
            end = cut_at(cluster, p, range(held[p].start, min(offsets[p], held[p].stop)), marks.get(p))
            held[p] = range(held[p].start, end)
        return cls(topic.id, held)


class Survey:
    """It reads the positions of the rows in the files, and no record."""

    def __init__(self, archive: Archive, table: DeltaTable, lost_entries: Sequence[int], held: Held) -> None:
        self._archive, self.contents, self.is_log_lost = archive, contents_of(table), bool(lost_entries)
        files = table_files(table)
        self.broken = [file.path for file in damaged_files(archive, files)]
        described = _described(table, self.broken)
        self._unexpired = pl.col("timestamp").dt.epoch("ms") >= self.contents.expired_before
        if lost_entries:  # It may be the entry that deleted them.
            described = [file for file in described if file["max.timestamp"] >= from_ms(self.contents.expired_before)]
        self.rows: int = sum(file["num_records"] for file in described)
        """How many the broken files had."""
        self._times = [(file["min.timestamp"], file["max.timestamp"]) for file in described]
        self.last_time = max((to_ms(last, UTC) for _, last in self._times), default=None)
        days = set(map(day_of, self.broken))
        self.spares = [
            path
            for path in unused_files(archive, table)
            if (lost_entries or day_of(path) in days) and has_footer(archive.files, path)
        ]
        """Files that the table does not have: replaced ones, and those of lost or failed commits."""
        sound = [file.path for file in sorted(files, key=lambda file: -file.size) if file.path not in self.broken]

        self.ends, self.topic_ids = _ends(self.contents), _topic_ids(self.contents)
        self.repeating: dict[str, pl.DataFrame] = {}
        """The files that have rows of others, or removed ones, with the positions that are their own."""
        suspects = self._after_lost_entry(table, min(lost_entries), sound, held) if lost_entries else []
        self.held = [
            OffsetRange(epoch, partition, offsets.start, offsets.stop)
            for epoch, topic_id in self.topic_ids.items()
            for partition, offsets in held.offsets.items()
            if epoch >= 0 and topic_id == held.topic_id
        ]
        self.holes = Holes([*suspects, *(span for file in described for span in self._within(file))])
        self.holes.drop(OffsetRange(*gap[:4]) for gap in self.contents.gaps)
        self._fill_removed(self.holes)
        hulls = list(self.holes.spans(most=1))
        for file in _described(table, sound):
            if any(span.start <= file["max.offset"] and file["min.offset"] < span.end for span in hulls):
                self.holes.fill(self._positions(file["path"]))

    def belongs(self) -> pl.Expr:
        """Whether a row at a hole can be the one that was there, and not one of an expired day or a lost tail."""
        in_files = (pl.col("timestamp").is_between(first, last) for first, last in self._times)
        return pl.any_horizontal(self._unexpired & self.is_log_lost, *in_files)

    def spare_rows(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Those that fill a hole."""
        for path in self.spares:
            for rows in row_groups(self._archive, path, columns):
                yield self.holes.fill(pl.DataFrame(rows).filter(self.belongs()))

    def _after_lost_entry(self, table: DeltaTable, version: int, sound: list[str], held: Held) -> list[OffsetRange]:
        """All that was archived from that entry on. It may also have moved offsets, or replaced files."""
        starts: Ends | None = None
        with suppress(DeltaError):
            if version:
                options = None if table.table_uri.startswith("file:") else self._archive.options
                starts = _ends(contents_of(DeltaTable(table.table_uri, version - 1, options)))
        in_table, spare = self._ends_of(sound), self._ends_of(self.spares)
        if (newest := max([0, *(epoch for epoch, _ in in_table | spare)])) not in self.topic_ids:
            self.topic_ids[newest] = held.topic_id or "unknown"
        for (epoch, partition), end in spare.items():
            if epoch >= 0 and self.topic_ids.get(epoch) == held.topic_id:
                end = min(end, held.offsets.get(partition, range(0)).stop)
            if epoch >= 0 or starts is None:
                in_table[epoch, partition] = max(end, in_table.get((epoch, partition), 0))
        self.ends |= {key: max(end, self.ends.get(key, 0)) for key, end in in_table.items()}
        unseen = Holes(OffsetRange(*key, 0, end) for key, end in self.ends.items())
        self._fill_removed(unseen)
        for path in sound:
            if len(own := unseen.fill(positions := self._positions(path))) < len(positions):
                self.repeating[path] = own
        return [OffsetRange(*key, (starts or {}).get(key, 0), end) for key, end in self.ends.items()]

    def _fill_removed(self, holes: Holes) -> None:
        for positions in removed_positions(self._archive):
            holes.fill(positions)

    def _within(self, file: dict[str, Any]) -> Iterator[OffsetRange]:
        """Where a file's rows can have been, as the log's statistics say."""
        for epoch in range(file["min.epoch"], file["max.epoch"] + 1):
            for partition in range(file["min.partition"], file["max.partition"] + 1):
                end = self.ends.get((epoch, partition), 0)
                yield OffsetRange(epoch, partition, file["min.offset"], min(file["max.offset"] + 1, end))

    def _positions(self, path: str) -> pl.DataFrame:
        return pl.DataFrame(pa.concat_tables(row_groups(self._archive, path, POSITION)))

    def _ends_of(self, paths: Iterable[str]) -> Ends:
        ends: Ends = {}
        for path in paths:
            for epoch, partition, last in self._positions(path).group_by("epoch", "partition").max().rows():
                ends[epoch, partition] = max(last + 1, ends.get((epoch, partition), 0))
        return ends


def _described(table: DeltaTable, paths: Sequence[str]) -> list[dict[str, Any]]:
    files = file_entries(table)
    return files.filter(pl.col("path").is_in(paths)).to_dicts() if paths else []


def _ends(contents: Contents) -> Ends:
    return {(epoch, p): at.offset for epoch, ends in contents.ends.items() for p, at in ends.items()}


def _topic_ids(contents: Contents) -> dict[int, str]:
    return {epoch: at.topic_id for epoch, ends in contents.ends.items() for at in ends.values()}
