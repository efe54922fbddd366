"""Records that a group could not use, kept with the reason: whole, but for what `redact` matches."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import to_ms
from ...producers.client.bulk import BulkSender
from ...producers.client.errors import DeliveryError, as_outage
from ...schemas.event import ClickEvent
from ...schemas.plan.violations import is_blocked
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_headers, redact_value
from ...schemas.wire.codec import UnreadableRecord, to_record
from ...schemas.wire.envelope import Envelope, header_texts
from ...schemas.wire.records import FIRST_POSITION, FIRST_TIMESTAMP, Headers, KafkaRecord, headers_of, kafka_record

FAILURES = ("aggregate_failed", "handler_failed", "backlog_full", "key_failed")
"""The reasons beside those of records that cannot be read."""

_ATTEMPTS = "earlier-attempts"
_REDRIVEN = re.compile(r"(\d{1,9})-(\d{1,9})-(\d{1,19}) (-?\d{1,15}) (\d{1,9})", re.ASCII)
_RUN, _MOST_FAILURES = 1000, 900


class UnreadableMessage(NamedTuple):
    message: Message
    error: UnreadableRecord


def publish(settings: Settings, group: str, topic: str, epoch: int, letters: Sequence[UnreadableMessage]) -> None:
    """Return once Kafka has stored them all. They were read from `topic`, in that epoch."""
    redactor = redactor_of(settings.redact)
    try:
        with BulkSender(settings, settings.dead_letter_topic, verbatim=True) as sender:
            for letter in letters:
                headers = redact_headers(redactor, _headers(group, topic, epoch, letter))
                sender.send(letter.message.key(), redact_value(redactor, letter.message.value()), headers)
    except DeliveryError as error:
        if not error.is_too_large or settings.kafka.compression == "zstd":
            raise as_outage(error, settings.dead_letter_topic) from None
        # Its producer packed it more tightly than we do, so this cluster takes compression.
        publish(settings.replace(kafka={"compression": "zstd"}), group, topic, epoch, letters)


def failure_record(
    settings: Settings,
    group: str,
    event: ClickEvent,
    position: tuple[int, int, int],
    reason: str,
    error: str,
    attempts: int = 1,
    work: str = "",
    topic: str | None = None,
) -> KafkaRecord:
    """The dead letter of an event that a user's function failed on, to go through the outbox with its offset."""
    redactor = redactor_of(settings.redact)
    record, sent = kafka_record(redactor.record(to_record(event)), settings.dead_letter_topic), to_ms(event.received_at)
    where = topic or settings.topic.name, *position
    envelope = Envelope([*record.headers], reason, redactor.text(error), group, *where, sent, attempts, work)
    return record._replace(headers=envelope.sealed())


def redrive_headers(envelope: Envelope) -> Headers:
    first = {FIRST_POSITION: envelope.id, FIRST_TIMESTAMP: envelope.timestamp, _ATTEMPTS: envelope.attempts}
    return [*envelope.headers, *((name, str(value)) for name, value in first.items())]


def _headers(group: str, topic: str, epoch: int, letter: UnreadableMessage) -> Headers:
    message, error = letter
    headers, names = headers_of(message), (FIRST_POSITION, FIRST_TIMESTAMP, _ATTEMPTS)
    first = [epoch, message.partition(), message.offset(), message.timestamp()[1], 0]
    texts = header_texts(headers)
    if redriven := _REDRIVEN.fullmatch(" ".join(texts.get(name, "") for name in names)):
        headers, first = [header for header in headers if header[0] not in names], list(map(int, redriven.groups()))
    epoch, partition, offset, sent, earlier = first
    where = topic, epoch, partition, offset
    return Envelope(headers, error.reason, str(error), group, *where, sent, earlier + 1).sealed()


class FailureRun:
    """Stops a worker from draining a topic of records that only a newer release could read."""

    def __init__(self, fault: str, remedy: str, commands: str = "`work` or `replay`") -> None:
        self._fault, self._remedy, self._commands = fault, remedy, commands
        self._recent = np.zeros(0, bool)

    def check(self, count: int, unreadable: Mapping[int, object]) -> None:
        # What the tracking plan blocks was understood, and must not hold up the events between.
        unreadable = {index: error for index, error in unreadable.items() if not is_blocked(error)}
        failed = np.zeros(count, bool)
        failed[list(unreadable)] = True
        run = np.concatenate([self._recent, failed])
        self._recent = run[1 - _RUN :]
        if len(run) < _RUN or run.sum() < _MOST_FAILURES:
            return
        totals = np.concatenate([[0], np.cumsum(run)])
        if (totals[_RUN:] - totals[:-_RUN]).max() >= _MOST_FAILURES:
            example = f", such as: {next(iter(unreadable.values()))}" if unreadable else ""
            raise ClickstreamError(
                f"Stopped: {_MOST_FAILURES} or more of {_RUN:,} records in a row {self._fault}{example}.\n"
                f"{self._remedy}. To dead-letter them, give --allow-dead-letters to {self._commands}."
            )
