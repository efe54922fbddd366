"""One topic's share of the outbox, on its way to Kafka."""

import json
import logging
import time
from collections.abc import Sequence
from functools import partial

from confluent_kafka import KafkaError
from prometheus_client import Counter

from ...common.settings import Settings
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_value
from ...schemas.wire.avro import CURRENT, SINGLE_OBJECT
from ...schemas.wire.records import Headers, KafkaRecord
from ..client.errors import DeliveryError
from ..client.receipt import Outcome
from ..client.sender import Framing, Sender

log = logging.getLogger(__name__)

SENT = Counter("clickstream_outbox_sent_total", "Rows of the outbox that Kafka acknowledged.", ["topic"])
REFUSALS = Counter("clickstream_outbox_refusals_total", "Attempts to send to a topic that were refused.", ["topic"])

# A broker limits each partition's share, after compression. Where that is too large, smaller rounds follow.
ROUND_BYTES, ROUND_ROWS = 4_000_000, 10_000
_CLIENT_BYTES = ROUND_BYTES + 100_000
# Nothing leaves the client before a flush.
_WHOLE_ROUNDS = {
    "linger.ms": 60_000,
    "batch.size": _CLIENT_BYTES,
    "batch.num.messages": ROUND_ROWS,
    "queue.buffering.max.messages": ROUND_ROWS,
    "queue.buffering.max.kbytes": 1 << 20,
}
_MOST_OVERHEAD = 64
_SLOW_SECONDS = 5
_LONGEST_PAUSE = 10

OutboxRow = tuple[int, bytes | None, bytes, str]
"""An id, a key, a value, and headers as JSON."""

_read_json = json.JSONDecoder().raw_decode


def headers_in(listed: str) -> Headers:
    return [(name, text and text.encode(errors="replace")) for name, text in _read_json(listed)[0]]


class Rounds:
    """Sends in rounds that make one batch for each partition, so that no row overtakes one that is refused.

    Kafka takes or refuses a batch whole. With more queued, the client would go on to the next, and
    `enable.gapless.guarantee` does not always stop it in time.
    """

    def __init__(self, settings: Settings, topic: str) -> None:
        self._topic, self._sent, verbatim = topic, SENT.labels(topic), topic == settings.dead_letter_topic
        properties, limit = _WHOLE_ROUNDS | {"error_cb": self._on_client_error}, {"message.max.bytes": _CLIENT_BYTES}
        # Another topic may be one of plain JSON, so the registry hears of it only once it has an event.
        self._settings, self._awaits_event = settings, topic != settings.topic.name and not verbatim
        self._framing = Framing(settings, topic if topic == settings.topic.name else None)
        self._sender = Sender(settings, topic, properties, defaults=limit, framing=self._framing, verbatim=verbatim)
        self._most_bytes = min(ROUND_BYTES, int((limit | settings.kafka.client)["message.max.bytes"]) - 1000)
        # A new client starts with one row: until it knows the partitions, it may split a round.
        self._most_rows = self._round = 1
        self._redactor = redactor_of(settings.redact) or None
        self._refusal: str | None = None
        self._client_error = ""
        self._pause = self._resumes_at = self._last_answer = 0.0
        self.stored: list[int] = []
        """Rows that are acknowledged, until the relay has deleted them."""
        self.problem: str | None = None
        self.damage: str | None = None
        """What was wrong with the last row that could not be read."""

    @property
    def in_flight(self) -> bool:
        return self._sender.is_waiting

    @property
    def is_free(self) -> bool:
        has_answer = bool(self._framing.header or self._framing.refusal)
        return has_answer and not (self.in_flight or self.stored) and time.monotonic() >= self._resumes_at

    @property
    def trouble(self) -> str | None:
        return self.problem or self._framing.problem

    def send(self, rows: Sequence[OutboxRow]) -> None:
        """Start a round with the first of these rows. The rest stay in the outbox."""
        if self._awaits_event and any(isinstance(row[2], bytes) and row[2].startswith(CURRENT.header) for row in rows):
            self._awaits_event = False
            self._framing = self._sender.framing = Framing(self._settings, self._topic)
        if self._framing.header is None:
            self._refusal = self._framing.refusal
            return self._settle()
        self._last_answer, self._round, size = time.monotonic(), 0, 0
        send, ended, most_bytes = self._sender.send, self._ended, self._most_bytes
        for row, key, value, listed in rows[: self._most_rows]:
            try:
                if self._redactor and isinstance(value, bytes) and value.startswith(SINGLE_OBJECT):
                    value = redact_value(self._redactor, value) or value
                size += len(key or b"") + len(value) + len(listed) + _MOST_OVERHEAD
                if self._round and size > most_bytes:
                    break
                self._round += 1
                send((KafkaRecord(None, key, value, headers_in(listed)),), partial(ended, row))
            except DeliveryError as failure:
                self._refusal = f"Row {row}: {failure}"
                break
            except (ValueError, TypeError, AttributeError) as error:
                self._refusal = self.damage = f"Row {row} is damaged: {error}."
                break
        self._settle()

    def collect(self, timeout: float) -> None:
        """Wait up to `timeout` for the answers to what is in flight."""
        before = len(self.stored)
        self._sender.poll(timeout, flush=True)
        if len(self.stored) > before:
            self._sent.inc(len(self.stored) - before)
            self._last_answer = time.monotonic()
        if not self.in_flight:
            self._settle()
        elif time.monotonic() - self._last_answer > _SLOW_SECONDS and not self.problem:
            self.problem = f"Kafka does not acknowledge writes to {self._topic}.{self._client_error}"
            log.warning("%s Its rows wait in the outbox.", self.problem)

    def close(self) -> None:
        self._sender.close()

    def _settle(self) -> None:
        if self.in_flight:
            return
        refused, self._refusal = self._refusal, None
        if not refused:
            self._most_rows = min(8 * self._most_rows, ROUND_ROWS)
            self.problem, self._pause, self._client_error = None, 0, ""
            return
        self._most_rows = 1
        if self._round <= 1:  # Otherwise smaller rounds come first, which get the rows before the culprit through.
            self._sender.disconnect()  # It would go on believing that a topic is missing.
            REFUSALS.labels(self._topic).inc()
            self.problem = f"The outbox's rows for {self._topic} are held up. {refused}"
            log.error("%s", self.problem)
            self._pause = min(2 * self._pause + 0.5, _LONGEST_PAUSE)
            self._resumes_at = time.monotonic() + self._pause

    def _ended(self, row: int, outcome: Outcome) -> None:
        if isinstance(outcome, DeliveryError):
            self._refusal = self._refusal or f"Row {row}: {outcome}"
        else:
            self.stored.append(row)

    def _on_client_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._client_error = f" {error.str()}."
