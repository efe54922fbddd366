"""Where a group stands in the log, and where it may start, given what its store and Kafka each hold."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...common.errors import RECOVER, ClickstreamError
from ...common.kafka.cluster import Topic


class Position(NamedTuple):
    """The next record to read in a partition."""

    epoch: int
    topic_id: str
    offset: int


class OffsetRange(NamedTuple):
    """The records of a partition from one offset up to another."""

    epoch: int
    partition: int
    start: int
    end: int


class Move(NamedTuple):
    partition: int
    start: Position | None
    """None where the projection has no position yet."""
    end: Position
    skipped: bool = False
    """The records in between were never read."""
    mark: int | None = None
    """Of the last record before the end, where that is known. See `marks`."""


class Conflict(Exception):
    """The stored positions are not where a move starts: someone else has got there first."""


def unreached(positions: Mapping[int, Position], goals: Mapping[int, Position]) -> dict[int, Position]:
    """The goals of the partitions that stand before them, or have no position."""
    return {p: goal for p, goal in goals.items() if p not in positions or positions[p] < goal}


def offsets_in(positions: Mapping[int, Position], least_epoch: int) -> dict[int, int]:
    """An offset of an earlier epoch says nothing of how far the present topic has been read."""
    epoch = max([least_epoch, *(at.epoch for at in positions.values())])
    return {partition: at.offset for partition, at in positions.items() if at.epoch == epoch}


def has_reached(offsets: Mapping[int, int], goal: Mapping[int, int]) -> bool:
    return all(offsets.get(partition, -1) >= end for partition, end in goal.items())


def check_topic(stored: Collection[Position], topic: Topic, least_epoch: int) -> int:
    """The epoch that a group reads the topic in. A recreated one reuses offsets, and so needs a new epoch."""
    epoch = max([least_epoch, *(at.epoch for at in stored)])
    for at in stored:
        if at.epoch == epoch and at.topic_id != topic.id:
            raise ClickstreamError(
                f"{topic.name} is not the topic that was read so far: it was deleted and made again.\n{RECOVER}"
            )
        if at.epoch < epoch and at.topic_id == topic.id:
            raise ClickstreamError(
                f"topic.epoch is {epoch}, but {topic.name} is still the topic of epoch {at.epoch}.\n"
                f"Set topic.epoch back to {at.epoch}. `clickstream recover` raises the epoch where that is needed."
            )
    return epoch


def lost_tail(topic: str, partitions: Collection[int]) -> ClickstreamError:
    return ClickstreamError(
        f"Kafka has lost records that were already read, in partition {', '.join(map(str, sorted(partitions)))} of "
        f"{topic}. It gives their offsets to new ones, which would be skipped.\n{RECOVER}"
    )


def opening_move(
    partition: int,
    stored: Position | None,
    topic: Topic,
    epoch: int,
    held: range,
    skip_lost: bool,
    way_out: str | None = None,
) -> Move | None:
    """The move that must be stored before reading, if any. Kafka holds the offsets in `held`."""
    first = Position(epoch, topic.id, held.start)
    if stored is None:
        return Move(partition, None, first)
    offset = stored.offset if stored.epoch == epoch else 0
    if offset > held.stop:
        raise lost_tail(topic.name, [partition])
    if offset < held.start and not skip_lost:
        way_out = way_out or (
            "If the archive has them, `clickstream replay` counts them. "
            "To record the gap and go on, give --skip-lost to `work` or `replay`."
        )
        raise ClickstreamError(
            f"Retention has removed offsets {offset} to {held.start - 1} of partition {partition} of {topic.name} "
            f"before they were read.\n{way_out}"
        )
    if offset < held.start or stored.epoch < epoch:
        return Move(partition, stored, first, skipped=offset < held.start)
    return None
