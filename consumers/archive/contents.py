"""Which records the table holds, as its own log says.

Each partition's offset in each epoch is an application transaction, and so is its mark. The rest is in table
properties, a change of which fails every commit that was prepared before it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from deltalake import CommitProperties, DeltaTable, Transaction

from ..runtime.positions import Move, OffsetRange, Position
from ..store import ID_PREFIX
from .log import ACTIONS
from .table import Archive

PAUSED = "clickstream.paused"
EXPIRED_BEFORE = "clickstream.expired_before"
PURGED = "clickstream.purged"
_PARTITIONS = "clickstream.partitions"
_EPOCH = "clickstream.epoch."
_GAP = "clickstream.gap."


class Gap(NamedTuple):
    """Records that were never archived. An empty one marks when an epoch was begun."""

    epoch: int
    partition: int
    start: int
    end: int
    sent_before: int | None


class Contents(NamedTuple):
    ends: dict[int, dict[int, Position]] = {}  # noqa: RUF012
    """For each epoch, in order, where its partitions stand."""
    gaps: Sequence[Gap] = ()
    expired_before: int = 0
    paused: bool = False

    @property
    def positions(self) -> dict[int, Position]:
        return {partition: at for ends in self.ends.values() for partition, at in ends.items()}

    def lacking(self, spans: Iterable[OffsetRange]) -> Iterator[Gap]:
        """The parts of these ranges that were never archived."""
        for epoch, partition, first, end in spans:
            at, ours = self.ends.get(epoch, {}).get(partition), [g for g in self.gaps if g.partition == partition]
            next_epoch = next((gap.sent_before for gap in ours if gap.epoch > epoch), None)
            for gap in (*ours, Gap(epoch, partition, at.offset if at else 0, end, next_epoch)):
                if gap.epoch == epoch and max(gap.start, first) < min(gap.end, end):
                    yield gap._replace(start=max(gap.start, first), end=min(gap.end, end))


def contents_of(table: DeltaTable | None) -> Contents:
    if table is None:
        return Contents()
    properties = table.metadata().configuration
    ends = {
        epoch: {
            partition: Position(epoch, topic_id, offset)
            for partition in range(int(properties[_PARTITIONS]))
            if (offset := table.transaction_version(_name(epoch, partition))) is not None
        }
        for epoch, topic_id in sorted((int(epoch), topic_id) for epoch, topic_id in _under(properties, _EPOCH))
    }
    gaps = sorted(Gap(*map(int, f"{key}.{value}".split("."))) for key, value in _under(properties, _GAP))
    return Contents(ends, gaps, int(properties.get(EXPIRED_BEFORE, 0)), properties.get(PAUSED) == "true")


def marks_of(table: DeltaTable, positions: Mapping[int, Position]) -> dict[int, tuple[Position, int]]:
    """A mark holds only for the offset that is beside it, as an older release's worker moves on without one."""
    found = {p: (at, *map(table.transaction_version, _mark_names(at.epoch, p))) for p, at in positions.items()}
    return {p: (at, mark) for p, (at, offset, mark) in found.items() if offset == at.offset and mark is not None}


def open_with_contents(archive: Archive) -> tuple[DeltaTable | None, Contents]:
    with archive.guard():
        return (table := archive.open()), contents_of(table)


def breaks_of(table: DeltaTable) -> dict[str, str]:
    """The properties that change when rows are altered or given other positions, or the log has a break."""
    return {
        key: value for key, value in table.metadata().configuration.items() if key.startswith((PURGED, _EPOCH, _GAP))
    }


def store_id_of(table: DeltaTable) -> str:
    return f"{ID_PREFIX}archive-{table.metadata().id}"


def moving(moves: Sequence[Move], other_actions: int = 0) -> CommitProperties:
    """Fails if a rival has made a move in any of these partitions since the table was read."""
    offsets = {_name(at.epoch, move.partition): at.offset for move in moves for at in (move.start, move.end) if at}
    for partition, _, end, _, mark in moves:
        offsets.update(
            zip(_mark_names(end.epoch, partition), (-1 if mark is None else end.offset, mark or 0), strict=True)
        )
    transactions = [Transaction(name, offset) for name, offset in offsets.items()]
    return CommitProperties({ACTIONS: str(len(transactions) + other_actions)}, app_transactions=transactions)


def new_properties(table: DeltaTable, moves: Sequence[Move], gaps: Sequence[Gap]) -> dict[str, str]:
    """What the table must record for these moves, and has not yet."""
    stored = table.metadata().configuration
    partitions = max(int(stored.get(_PARTITIONS, 0)), *(move.partition + 1 for move in moves))
    needed = {_PARTITIONS: str(partitions)} | {f"{_EPOCH}{move.end.epoch}": move.end.topic_id for move in moves}
    needed |= {f"{_GAP}{gap.epoch}.{gap.partition}.{gap.start}": f"{gap.end}.{gap.sent_before}" for gap in gaps}
    return {key: value for key, value in needed.items() if stored.get(key) != value}


def set_properties(table: DeltaTable, properties: dict[str, str], moves: Sequence[Move] = ()) -> None:
    table.alter.set_table_properties(properties, raise_if_not_exists=False, commit_properties=moving(moves, 1))


def _name(epoch: int, partition: int) -> str:
    return f"clickstream.{epoch}.{partition}"


def _mark_names(epoch: int, partition: int) -> tuple[str, str]:
    return f"{_name(epoch, partition)}.marked", f"{_name(epoch, partition)}.mark"


def _under(properties: Mapping[str, str], prefix: str) -> list[tuple[str, str]]:
    return [(key.removeprefix(prefix), value) for key, value in properties.items() if key.startswith(prefix)]
