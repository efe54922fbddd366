"""Telling whether the log beneath a position is still the one that was read.

A broker that comes back without its last records gives their offsets to new ones. So a *mark* is stored with each
position: the leader epoch and the time of sending of the last record before it, in one number of 63 bits.
"""

from collections.abc import Mapping

from confluent_kafka import Message

from ...common.kafka.reading import read_records
from ...common.settings import Settings

_TIME_BITS, _LEADER_BITS = 43, 20
_LOOK_BACK = 16  # The last offsets may be those of transactions' markers, or of records that were aborted.


def mark_of(record: Message) -> int:
    leader, sent = max(record.leader_epoch() or 0, 0), record.timestamp()[1]
    return leader % (1 << _LEADER_BITS) << _TIME_BITS | sent % (1 << _TIME_BITS)


def leader_of(mark: int) -> int:
    return mark >> _TIME_BITS


def time_of(mark: int) -> int:
    return mark % (1 << _TIME_BITS)


def marks_before(settings: Settings, offsets: Mapping[int, int], held: Mapping[int, range]) -> dict[int, int]:
    """As Kafka has them now, where it holds a record shortly before the offset."""
    spans = {p: range(max(at - _LOOK_BACK, held[p].start), min(at, held[p].stop)) for p, at in offsets.items()}
    return {record.partition() or 0: mark_of(record) for record in read_records(settings, settings.topic.name, spans)}


def changed_beneath(
    offsets: Mapping[int, int],
    stored: Mapping[int, int],
    found: Mapping[int, int],
    held: Mapping[int, range],
    exact: bool = True,
) -> list[int]:
    """The partitions that now end before their offset, or whose `stored` mark is not the one `found` in Kafka.

    Someone else's topic may be compacted, and then an earlier record is found. So unless `exact`,
    only a newer leader tells.
    """
    other = {p for p in stored.keys() & found.keys() if stored[p] != found[p]}
    changed = {p for p in other if exact or leader_of(found[p]) > leader_of(stored[p])}
    return [p for p, at in offsets.items() if at > held[p].stop or p in changed]
