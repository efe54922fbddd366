"""What a replay can read: the archive, and then Kafka."""

from collections.abc import Iterable

from ...common.cluster import Cluster
from ...common.settings import Settings
from ...consumers.archive.contents import Gap, contents_of
from ...consumers.archive.table import Archive
from ...consumers.projection import Position, Run
from ...consumers.starts import check_topic


class History:
    """Both as they are now."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._epoch, self._cluster = settings, settings.topic.epoch, Cluster(settings)
        archive = Archive(settings)
        with archive.guard():
            self.table = archive.open()
            self.contents = contents_of(self.table)
        self.topic = self._cluster.topic(settings.topic.name)
        self.held = self._cluster.held(self.topic.name, self.topic.partitions)
        for position in set(self.contents.positions.values()):
            check_topic(position, self.topic, self._epoch)
        self.firsts = {p: Position(self._epoch, self.topic.id, span.start) for p, span in self.held.items()}
        """Where Kafka's records begin."""
        self.handovers = {p: self._handover(p, at) for p, at in self.contents.positions.items() if p in self.held}
        """Where each partition passes from the archive to Kafka."""

    @property
    def expired_before(self) -> int:
        """The end of the days that the archive has deleted, unless Kafka still has every record."""
        return self.contents.expired_before if self._epoch or any(span.start for span in self.held.values()) else 0

    def starts(self, sent_since: int | None, skip_lost: bool) -> dict[int, Position]:
        """Where new numbers start, which need no record that was sent before `sent_since`."""
        starts = dict(self.firsts)
        if sent_since is not None:
            offsets = self._cluster.offsets_at(self.topic.name, self.topic.partitions, sent_since)
            starts = {partition: at._replace(offset=offsets[partition]) for partition, at in starts.items()}
        for partition, handover in self.handovers.items():
            if handover >= starts[partition] or skip_lost or sent_since is None:
                first = next(ends[partition] for ends in self.contents.ends.values() if partition in ends)
                starts[partition] = first._replace(offset=0)
        return starts

    def lost(self, runs: Iterable[Run]) -> list[Gap]:
        """The parts of these runs that neither holds."""
        gaps = (
            gap._replace(end=min(gap.end, self.held[gap.partition].start)) if gap.epoch == self._epoch else gap
            for gap in self.contents.lacking(run for run in runs if run.partition in self.held)
        )
        return [gap for gap in gaps if gap.start < gap.end]

    def holds_after(self, partition: int, start: Position | None) -> bool:
        """Whether no record is missing between `start` and the handover, expiry aside."""
        runs = [
            Run(epoch, partition, start.offset if start and start.epoch == epoch else 0, ends[partition].offset)
            for epoch, ends in self.contents.ends.items()
            if partition in ends and (start is None or epoch >= start.epoch)
        ]
        return not self.lost(runs)

    def _handover(self, partition: int, end: Position) -> Position:
        """The archive's end, unless it lacks something before that which Kafka may hold."""
        if end.epoch < self._epoch:
            return end
        first = self.held[partition].start
        lacking = next(self.contents.lacking([Run(end.epoch, partition, first, end.offset)]), None)
        whole_until = first if self.contents.expired_before else lacking.start if lacking else end.offset
        return end._replace(offset=min(whole_until, end.offset))
