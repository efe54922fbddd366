"""The dead-letter topic as people see it: one letter for each event, which is open until it has been sent back.

The topic has a record for each failure: of each group, each copy and each replay. A redrive adds a resolution, which
says how far each group's failures have been answered. A later failure opens the letter again.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import Message
from xxhash import xxh3_128_hexdigest

from ...common.errors import ClickstreamError
from ...schemas.wire.codec import UnreadableRecord, decode
from ...schemas.wire.envelope import Envelope, header_texts, open_envelope
from ...schemas.wire.records import Headers, headers_of
from .dead_letters import FAILURES

VERSION = 1
EVERY_GROUP = "*"

_RESOLUTION = "dlq-resolution"

Rank = tuple[int, ...]


class Failure(NamedTuple):
    subject: str
    """The same for every failure on one event."""
    envelope: Envelope
    place: tuple[int, int]
    """Its partition and offset in the dead-letter topic."""
    failed_at: int
    is_resolved: bool = False
    prefix: str = ""
    """Of its letter's id, where its position is one in another topic than the pipeline's."""

    @property
    def is_event(self) -> bool:
        """Whether it could be read, and so has reached the groups that did not fail on it."""
        return self.envelope.reason in FAILURES

    @property
    def scope(self) -> str:
        """The failures that it can be ranked among."""
        return f"{self.envelope.group} {self.place[0]}" if self.envelope.work else self.envelope.group

    @property
    def rank(self) -> Rank:
        """Higher for a failure on what was redriven, and not when a replay meets the old record again."""
        if self.envelope.work:
            return (self.place[1],)
        return (self.envelope.epoch, self.envelope.offset) if self.is_event else (self.envelope.attempts,)


class Resolution(NamedTuple):
    subject: str
    answered: dict[str, Rank]
    """The highest rank in each scope, or for `EVERY_GROUP`."""

    def sealed(self, topic: str) -> tuple[bytes, Headers]:
        """Its record's value and headers."""
        return json.dumps(self._asdict()).encode(), [(_RESOLUTION, str(VERSION)), ("dlq-topic", topic)]


class Letter(NamedTuple):
    id: str
    failures: Sequence[Failure]
    """In the order of the topic."""

    @property
    def is_resolved(self) -> bool:
        return all(failure.is_resolved for failure in self.failures)

    @property
    def groups(self) -> list[str]:
        return sorted({failure.envelope.group for failure in self.failures})

    @property
    def attempts(self) -> int:
        return max(failure.envelope.attempts for failure in self.failures)

    @property
    def latest(self) -> Failure:
        """The one to show: an open one if there is any, and never a replay's repeat of an older one."""
        return max(self.failures, key=lambda each: (not each.is_resolved, each.rank, each.place[1]))


def read_entry(
    message: Message, topic: str, owns: Callable[[str], bool] = lambda group: False
) -> Failure | Resolution | None:
    """None for a record that is neither, or is another pipeline's. `owns` tells our groups that read other topics."""
    if (envelope := open_envelope(message)) is None:
        return _resolution(message, topic)
    if envelope.topic != topic and not owns(envelope.group):
        return None
    # After Kafka has lost records, a position is used again, so it alone does not tell a record.
    subject = f"{envelope.id}@{envelope.timestamp}"
    if envelope.reason in FAILURES:
        with suppress(UnreadableRecord):  # A newer worker wrote it.
            event = decode(message.value())
            identity = [envelope.partition, event.site, event.user_id, event.event_id, event.timestamp.isoformat()]
            subject = xxh3_128_hexdigest(json.dumps(identity).encode())
    prefix = "" if envelope.topic == topic else f"{envelope.group.rpartition('.')[2]}-"
    place = message.partition() or 0, message.offset() or 0
    return Failure(prefix + subject, envelope._replace(headers=[]), place, message.timestamp()[1], prefix=prefix)


def _resolution(message: Message, topic: str) -> Resolution | None:
    texts = header_texts(headers_of(message))
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        if (version := int(texts[_RESOLUTION])) > VERSION:
            raise ClickstreamError(
                f"A dead letter's resolution has format {version}, which is too new. Upgrade clickstream."
            )
        if texts["dlq-topic"] == topic:
            found = json.loads(message.value() or b"")
            answered = {scope: tuple(map(int, rank)) for scope, rank in found["answered"].items()}
            return Resolution(str(found["subject"]), answered)
    return None


def letters_of(entries: Iterable[Failure | Resolution]) -> list[Letter]:
    """Oldest first. Each partition's entries must be in order."""
    failures, answered = defaultdict[str, list[Failure]](list), dict[tuple[str, str], Rank]()
    for entry in entries:
        if isinstance(entry, Failure):
            failures[entry.subject].append(entry)
        else:
            for scope, rank in entry.answered.items():
                answered[entry.subject, scope] = max(rank, answered.get((entry.subject, scope), ()))
    letters: dict[str, Letter] = {}
    for subject, found in sorted(failures.items(), key=lambda item: (item[1][0].failed_at, item[1][0].place)):
        marked = [
            each._replace(
                is_resolved=any(each.rank <= answered.get((subject, s), ()) for s in (each.scope, EVERY_GROUP))
            )
            for each in found
        ]
        name = plain = found[0].prefix + found[0].envelope.id
        number = 1
        while name in letters:
            name = f"{plain}.{(number := number + 1)}"
        letters[name] = Letter(name, marked)
    return list(letters.values())
