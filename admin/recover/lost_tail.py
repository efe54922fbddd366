"""Kafka has lost the last records of some partitions, and gives their offsets to new ones.

What was read of such a tail is kept, as if it had been a topic of its own: it moves to an epoch below zero, with
offsets from zero. The groups that read it then go back to where the log was cut.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from ...common.kafka.cluster import Cluster, UnknownTopic
from ...common.kafka.reading import RecordReader
from ...common.settings import Settings
from ...common.times import SECOND, now_ms
from ...consumers.archive.contents import open_with_contents
from ...consumers.archive.table import Archive
from ...consumers.archive.tails import set_tails_apart
from ...consumers.runtime.marks import changed_beneath, leader_of, mark_of, marks_before, time_of
from ...consumers.runtime.positions import Move, OffsetRange
from ...consumers.runtime.sources import Source
from ...consumers.store import Store
from ...consumers.store.groups import own_groups
from ...consumers.store.offsets import add_gaps, make_moves, read_gaps
from ...consumers.store.renaming import begin_renaming, release_keys, rename_ranges
from ...consumers.store.tables import work
from .damage import Damage
from .job import Job, Reader
from .losses import losses

# A record can reach the log before one that another producer sent this much earlier.
_OVERTAKING = 5 * SECOND


class _Share(NamedTuple):
    reader: Reader
    read: dict[int, int]
    """How many records it read of each tail, where it read any."""
    cuts: Mapping[int, int]
    """The offset at which each tail began."""

    def moves_back(self) -> list[Move]:
        return [Move(p, at := self.reader.position(p), at._replace(offset=self.cuts[p])) for p in self.read]

    def renamed(self, span: OffsetRange, epoch: int) -> Iterator[OffsetRange]:
        if span.epoch != self.reader.epoch or span.partition not in self.read or span.end <= self.cuts[span.partition]:
            yield span
            return
        if span.start < (cut := self.cuts[span.partition]):
            yield span._replace(end=cut)
        yield OffsetRange(epoch, span.partition, max(span.start - cut, 0), span.end - cut)


def find(job: Job, source: Source) -> Iterator[Damage]:
    cluster = Cluster(settings := source.settings(job.settings))
    try:
        topic = cluster.topic(settings.topic.name)
    except UnknownTopic:
        return
    readers = [reader for reader in job.readers(source) if reader.topic_id == topic.id]
    held, cuts, changed = cluster.held(topic.name, topic.partitions), dict[int, int](), list[list[int]]()
    for reader in readers:
        found = marks_before(settings, reader.offsets, held)
        changed.append(changed_beneath(reader.offsets, reader.marks, found, held, source.is_ours(job.settings)))
        for p in changed[-1]:
            cut = cut_at(cluster, p, range(held[p].start, min(reader.offsets[p], held[p].stop)), reader.marks.get(p))
            if cut == reader.offsets[p]:  # No record is newer, so any of them may be another.
                cut = held[p].start
            cuts[p] = min(cut, cuts.get(p, cut))
    if not cuts:
        return
    shares = []
    for reader, partitions in zip(readers, changed, strict=True):
        # With no mark it may have read either log. Reading again is safe, as duplicates count once.
        doubtful = [p for p in cuts if p in partitions or p not in reader.marks]
        read = {p: count for p in doubtful if (count := reader.offsets.get(p, 0) - cuts[p]) > 0}
        shares.append(_Share(reader, read, cuts))
    lengths = {p: max(share.read.get(p, 0) for share in shares) for p in sorted(cuts)}
    where = ", ".join(f"{count:,} from offset {cuts[p]} of partition {p}" for p, count in lengths.items())
    names = ", ".join(share.reader.name for share in shares if share.read)
    more, lost = losses(source, readers, [share.read for share in shares])
    yield Damage(
        "kafka",
        f"Kafka has lost records of {topic.name} that were already read: {where}.",
        f"Keep what was made of them, and take {names} back to those offsets, to read what is there now.{more}",
        partial(_mend, job.settings, source, shares, lengths),
        lost,
    )


def cut_at(cluster: Cluster, partition: int, read: range, mark: int | None) -> int:
    """The first of these offsets whose record is newer than the mark. Too early a guess only makes duplicates."""
    topic = cluster.settings.topic.name
    last_known = cluster.leader_epochs(topic, [partition])[partition] - 1 if mark is None else leader_of(mark)
    with closing(RecordReader(cluster.settings, most=1)) as reader:

        def is_newer(offset: int) -> bool:
            found = list(reader.read(topic, {partition: range(offset, read.stop)}))
            return not found or leader_of(mark_of(found[0])) > last_known

        cut = read.start + bisect_left(read, True, key=is_newer)
    last = marks_before(cluster.settings, {partition: cut}, {partition: read}).get(partition)
    if mark is None or last is None or time_of(last) <= time_of(mark):
        return cut
    # A cluster that has come from a backup uses its leader epochs again, though it begins a new one as it starts.
    by_time = min(cluster.offsets_at(topic, [partition], time_of(mark) + 1)[partition], cut)
    before = marks_before(cluster.settings, {partition: by_time}, {partition: read}).get(partition)
    is_one_epoch = before is not None and leader_of(before) == leader_of(last)
    is_overtaken = cut < read.stop and is_one_epoch and time_of(last) - time_of(mark) < _OVERTAKING
    return cut if is_overtaken else by_time


def _mend(settings: Settings, source: Source, shares: Sequence[_Share], lengths: Mapping[int, int]) -> None:
    """The store comes last, so an epoch that only the archive has is that of an attempt that was interrupted."""
    table, contents = open_with_contents(Archive(settings))
    in_archive = min([0, *(epoch for epoch, ends in contents.ends.items() if ends and not source.topic)])
    archived = next((share for share in shares if share.reader.kind == "archive"), None)
    with Store(settings) as store:
        with store.snapshot() as connection:
            groups = [g for g in own_groups(connection, settings).values() if g.source == source]
            in_store = min([0, *(gap.epoch for group in groups for gap in read_gaps(connection, group.generation))])
        is_begun = in_archive < in_store and not (archived and archived.read)
        epoch = in_archive if is_begun else min(in_archive, in_store) - 1
        if table and archived and not is_begun:
            sent = [time_of(share.reader.marks[p]) for share in shares for p in share.read if p in share.reader.marks]
            set_tails_apart(settings, archived.moves_back(), epoch, lengths, max(sent, default=now_ms()) + 1)
        with store.transaction(long=True) as connection:  # For all at once, so that they agree on the epoch.
            for share in shares:
                if share is not archived:
                    _mend_group(connection, share, epoch)


def _mend_group(connection: sa.Connection, share: _Share, epoch: int) -> None:
    generation = begin_renaming(connection, share.reader.name)
    make_moves(connection, generation, share.moves_back())
    rename_ranges(connection, generation, partial(share.renamed, epoch=epoch))
    ends = {p: share.read.get(p, 0) for p in share.cuts}
    add_gaps(connection, generation, [OffsetRange(epoch, p, end, end) for p, end in ends.items()])
    for p in share.read:
        release_keys(connection, generation, (work.c.partition == p) & (work.c.log_offset >= share.cuts[p]), epoch)
