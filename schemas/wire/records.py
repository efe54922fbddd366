"""What a Kafka record holds beside its value: key, headers and position."""

import re
from collections.abc import Sequence
from operator import methodcaller
from typing import Any, NamedTuple

from confluent_kafka import Message

from ..event import ClickEvent
from ..registry.client import Registry
from ..rules import Fields
from .avro import encode_record
from .codec import decode

Headers = list[tuple[str, str | bytes | None]]

# A redriven dead letter keeps the id and time of its first record, so that any other copy is a duplicate.
FIRST_POSITION = "first-position"
FIRST_TIMESTAMP = "first-timestamp"


class KafkaRecord(NamedTuple):
    topic: str | None
    """None for the sender's own."""
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, Any]]


def kafka_record(record: Fields, topic: str | None = None) -> KafkaRecord:
    """For an event's checked fields."""
    headers = event_headers(record["source"], record.get("correlation_id") or record["event_id"])
    return KafkaRecord(topic, record["user_id"].encode(), encode_record(record), headers)


def event_headers(source: str | None, correlation_id: str) -> Headers:
    return [("event-source", source), ("correlation-id", correlation_id)]


def headers_of(message: Message) -> Headers:
    return list(_headers_of_each([message])[0] or [])


def _headers_of_each(messages: Sequence[Message]) -> list[Headers | None]:
    """The client cannot give headers whose names are not UTF-8, so such a message has none.

    It then returns with an exception set. `map` notices that, which a direct call stops doing once it is warm.
    """
    found, rest = list[Headers | None](), iter(messages)
    while len(found) < len(messages):
        try:
            found.extend(map(methodcaller("headers"), rest))  # It keeps those before an error.
        except (ValueError, SystemError):
            messages[len(found)].set_headers([])  # Asked again, it would give a broken tuple that ends the process.
            found.append(None)
    return found


def decode_message(message: Message, epoch: int = 0, registry: Registry | None = None) -> ClickEvent:
    """Read the event in a confluent-kafka message, or raise `UnreadableRecord`.

    An event without an id gets `EPOCH-PARTITION-OFFSET`, from where its record was first written.
    """
    headers = dict(headers_of(message))
    position = _matching(rb"\d{1,19}-\d{1,19}-\d{1,19}", headers.get(FIRST_POSITION))
    timestamp = _matching(rb"-1|\d{1,14}", headers.get(FIRST_TIMESTAMP))  # Kafka's -1 means no timestamp.
    return decode(
        message.value(),
        message.key(),
        event_id=position or f"{epoch}-{message.partition()}-{message.offset()}",
        received_at=int(timestamp or message.timestamp()[1]),
        registry=registry,
    )


def redriven(messages: Sequence[Message]) -> list[int]:
    """The index of each message that may name its first record."""
    names = {FIRST_POSITION, FIRST_TIMESTAMP}
    found = enumerate(_headers_of_each(messages))
    return [row for row, headers in found if headers for name, _ in headers if name in names]


def _matching(pattern: bytes, value: str | bytes | None) -> str | None:
    return value.decode() if isinstance(value, bytes) and re.fullmatch(pattern, value) else None
