"""Moving the rows of records that Kafka has lost to an epoch of their own, so that their offsets are free again."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

import polars as pl
from deltalake import DeltaTable
from deltalake.transaction import AddAction, RemoveAction

from ...common.settings import Settings
from ..metrics.definition import Definition
from ..runtime.positions import Conflict, Move, OffsetRange, Position
from .contents import Gap, contents_of, new_properties, set_properties
from .files import commit_files, day_of, file_entries, removals, row_groups, write_files
from .removed import move_removed
from .replacing import persist
from .rows import enriched
from .table import POSITION, Archive


def set_tails_apart(
    settings: Settings, back: Sequence[Move], epoch: int, lengths: Mapping[int, int], sent_before: int
) -> None:
    """Each move `back` passes over a tail's rows. What they fall short of its length by is recorded as a gap."""
    archive, definition = Archive(settings), Definition.of(settings)
    tails = [OffsetRange(cut.epoch, p, cut.offset, end.offset) for p, end, cut, *_ in back if end]
    archived = {tail.partition: tail.end - tail.start for tail in tails}
    moves = [*back, *(Move(p, None, Position(epoch, "lost tail", length)) for p, length in lengths.items())]
    unarchived = [Gap(epoch, p, archived.get(p, 0), end, sent_before) for p, end in lengths.items()]

    def commit() -> None:
        contents = contents_of(table)
        if any(contents.positions.get(move.partition) != move.start for move in back):
            raise Conflict("the archive has been moved by another worker")
        gaps = [gap for gap in unarchived if gap.start < gap.end]
        for gap, cut in ((g, tail.start) for g in contents.gaps for tail in tails if g[:2] == tail[:2]):
            if gap.end > cut:
                apart = gap._replace(epoch=epoch, start=max(gap.start - cut, 0), end=gap.end - cut)
                gaps += gap._replace(end=max(gap.start, cut)), apart
        if properties := new_properties(table, moves, gaps):
            set_properties(table, properties)
        commit_files(table, list(_rewritten(archive, table, tails, epoch, definition)) if tails else [], moves)

    table = archive.open_to_write()
    with archive.guard():
        persist(table, commit)
        archive.sync_log()


def _rewritten(
    archive: Archive, table: DeltaTable, tails: Sequence[OffsetRange], epoch: int, definition: Definition
) -> Iterator[AddAction | RemoveAction]:
    cuts = {tail.partition: tail.start for tail in tails}
    offset = pl.col("offset") - pl.col("partition").replace_strict(cuts, default=None)
    is_lost = ((pl.col("epoch") == tails[0].epoch) & (offset >= 0)).fill_null(False)
    # JSON with no id is named after its position, and the next record there is no copy of it.
    is_named = pl.col("event_id") == pl.concat_str("epoch", "partition", "offset", separator="-")
    changes = {
        "epoch": pl.when(is_lost).then(epoch).otherwise("epoch"),
        "offset": pl.when(is_lost).then(offset).otherwise("offset"),
        "event_id": pl.when(is_lost & is_named).then(pl.col("event_id") + f"/{epoch}").otherwise("event_id"),
    }
    move_removed(archive, is_lost, changes["epoch"], changes["offset"])
    files = file_entries(table)
    for path in files.filter(pl.col("max.offset") >= min(cuts.values()))["path"] if len(files) else ():
        places = row_groups(archive, path, POSITION)
        if any(len(pl.DataFrame(rows).filter(is_lost)) for rows in places):
            yield from removals([path])
            for rows in row_groups(archive, path):
                changed = pl.DataFrame(rows).with_columns(**changes, day=date.fromisoformat(day_of(path)))
                yield from write_files(archive, enriched(changed, definition))
