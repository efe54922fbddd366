"""The one way into Kafka: it connects, frames, tells stored from not stored, and replaces a client that has failed.

When to send and what to do about a failure are left to its users: `BackgroundSender`, `TransactionalSender`,
`BulkSender`, the collector's `AsyncSender` and the relay's `Rounds`.
"""

import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ...common.backoff import Backoff
from ...common.errors import ClickstreamError, Unavailable
from ...common.kafka.properties import error_of, open_client, producer_properties
from ...common.settings import Settings
from ...schemas.event import ClickEvent
from ...schemas.redaction import Redactor
from ...schemas.registry.client import open_registry
from ...schemas.rules import InvalidEvent, check_size
from ...schemas.values import MAX_EVENT_BYTES
from ...schemas.wire.addressing import check_unaddressed
from ...schemas.wire.avro import CURRENT
from ...schemas.wire.codec import to_record
from ...schemas.wire.records import KafkaRecord, kafka_record
from .errors import GIVEN_UP, DeliveryError, DeliveryTimeout, QueueFull, client_failure, passing, refusal
from .receipt import Outcome, Stored

OnEnd = Callable[[Outcome], object]

_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
# Of two processes that register at once, a registry may refuse one. Its next lookup finds the schema.
_FINAL_REFUSAL = 3
# A broker limits a batch after compression, the client before it. What the main topic took must pass.
_ANY_SIZE = {"message.max.bytes": 10**9}
_new = tuple.__new__  # A named tuple's own is a Python function, and is felt in every send.


def record_of(
    event: ClickEvent,
    topic: str | None = None,
    *,
    source: str | None = None,
    version: str | None = None,
    redactor: Redactor | None = None,
) -> KafkaRecord:
    """`source` and `version` are for an event that has none."""
    if topic is not None and not (isinstance(topic, str) and _TOPIC.fullmatch(topic)):
        raise ClickstreamError(
            f"{topic!r} is no topic name: use 1 to 249 letters, digits, dots, hyphens or underscores."
        )
    record = redactor.record(to_record(event)) if redactor else to_record(event)
    record["source"], record["version"] = event.source or source, event.version or version
    try:
        check_unaddressed(record["source"])
    except InvalidEvent as error:
        raise DeliveryError(f"The event's {error}.") from None
    made = kafka_record(record, topic)
    if 2 * len(made.value or b"") > MAX_EVENT_BYTES:  # The value has all the text, and none counts more than twice.
        try:
            check_size(record)
        except InvalidEvent:
            raise DeliveryError(f"The event has too many bytes of text: the limit is {MAX_EVENT_BYTES:,}.") from None
    return made


class Framing:
    """Asks on a thread of its own until it has the header, so that no deadline depends on the registry."""

    def __init__(self, settings: Settings, topic: str | None) -> None:
        """Without a topic, no registry is asked."""
        self.header = None if topic and settings.schema_registry.url else CURRENT.header
        self._error: ClickstreamError | None = None
        self._refusals = 0
        self._stop = threading.Event()
        if self.header is None:
            threading.Thread(target=self._ask, args=(settings, topic), name="clickstream-registry", daemon=True).start()

    @property
    def problem(self) -> str | None:
        """Why there is no header."""
        return None if self.header else str(self._error or "The schema registry has not answered.")

    @property
    def refusal(self) -> str | None:
        """The problem, if waiting alone will not mend it."""
        return self.problem if self._refusals >= _FINAL_REFUSAL else None

    def wait(self, seconds: float) -> None:
        """Until the registry has given the header."""
        deadline = time.monotonic() + seconds
        while self.header is None:
            if refused := self.refusal:
                raise DeliveryError(f"No event was sent. {refused}")
            if time.monotonic() > deadline and (problem := self.problem):
                raise DeliveryTimeout(f"No event was sent in {seconds:g} s. {problem}")
            time.sleep(0.02)

    def close(self) -> None:
        self._stop.set()

    def _ask(self, settings: Settings, topic: str) -> None:
        backoff = Backoff(self._stop)
        while self.header is None and not self._stop.is_set():
            try:
                registry = open_registry(settings)
                self.header = registry.header(topic) if registry else CURRENT.header
            except ClickstreamError as error:
                self._error = error
                self._refusals = 0 if isinstance(error, Unavailable) else self._refusals + 1
                backoff.wait(Unavailable(f"No event can be sent yet. {error}"))


class _Delivery:
    """Records that were sent together. It ends once: when Kafka has stored them all, or at the first failure."""

    __slots__ = ("_left", "_open")

    def __init__(self, open_deliveries: "dict[_Delivery, OnEnd]", count: int) -> None:
        self._open, self._left = open_deliveries, count

    def report(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self.end(refusal(error, message.topic()))
        elif (offset := message.offset()) is None:  # The client can report success for a batch that no broker holds.
            self.end(passing("Kafka gave the event no offset, so it may not be stored. Send it again."))
        else:
            self._left -= 1
            if not self._left:
                self.end(_new(Stored, (message.topic(), message.partition(), offset)))

    def end(self, outcome: Outcome) -> None:
        if on_end := self._open.pop(self, None):
            on_end(outcome)


class Sender:
    """Any thread may poll. Threads that share it for sending hold `lock` meanwhile."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        properties: Mapping[str, Any] = {},
        *,
        defaults: Mapping[str, Any] = {},
        framing: Framing | None = None,
        verbatim: bool = False,
    ) -> None:
        """`kafka.client` overrides `defaults`, and not `properties`. Dead letters are sent `verbatim`, at any size."""
        self.topic, self.lock = topic, threading.RLock()
        self.framing = framing or Framing(settings, None if verbatim else topic)
        self._settings, self._defaults = settings, defaults
        self._properties = {**properties, **(_ANY_SIZE if verbatim else {})}
        self.client: Producer | None = None
        self._open: dict[_Delivery, OnEnd] = {}

    def connect(self) -> Producer:
        """The client, made if there is none. No traceback may hold it: left to the collector, it could hang a fork."""
        if self.client is None:
            self.client = open_client(
                Producer, {**self._defaults, **producer_properties(self._settings), **self._properties}
            )
        return self.client

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    @property
    def queued(self) -> int:
        return 0 if self.client is None else len(self.client)

    def send(
        self, records: Sequence[KafkaRecord], on_end: OnEnd, partition: int = -1, wait: Callable[[], None] | None = None
    ) -> None:
        """Either raise, or have a later poll call `on_end`, once. `framing` must have its header.

        By default the keys choose the partitions. A full queue is an error, unless there is a way to `wait` for room.
        """
        delivery = _Delivery(self._open, len(records))
        self._open[delivery] = on_end
        try:
            if failure := self._produce(records, delivery.report, partition, wait):
                raise failure
        except BaseException:
            self._open.pop(delivery, None)
            raise

    def poll(self, timeout: float, *, flush: bool = False) -> DeliveryError | None:
        """Collect Kafka's answers. If the client has failed for good, it is dropped, and this gives the cause."""
        if (client := self.client) is None:
            time.sleep(0 if flush else timeout)
            return None
        try:
            client.flush(timeout) if flush else client.poll(timeout)
        except KafkaException as error:  # Only a fatal error is raised here.
            failure = client_failure(error_of(error))
            with self.lock:
                if client is self.client:
                    self.disconnect(failure)
            return failure
        return None

    def give_up(self, failure: DeliveryError | None = None) -> None:
        """Fail all that waits. A record that is already on its way may still arrive."""
        for delivery in list(self._open):
            delivery.end(failure or DeliveryTimeout(GIVEN_UP))
        if self.client is not None:
            with suppress(KafkaException):
                self.client.purge(in_flight=False, blocking=False)

    def disconnect(self, failure: DeliveryError | None = None) -> None:
        """Give up, and free the client. The next send has a new one."""
        self.give_up(failure)
        client, self.client = self.client, None
        if client is not None:
            with suppress(Exception):  # The fatal error again, or that of a callback in kafka.client.
                client.purge(blocking=False)
                client.flush(0.2)

    def close(self, failure: DeliveryError | None = None) -> None:
        self.framing.close()
        self.disconnect(failure)

    def _produce(
        self, records: Sequence[KafkaRecord], report: Any, partition: int, wait: Callable[[], None] | None
    ) -> DeliveryError | None:
        produce, own, header = self.connect().produce, self.topic, self.framing.header
        assert header, "the registry has not given the header"
        is_reframed = header != CURRENT.header
        for topic, key, value, headers in records:
            # An event in another release's schema keeps the header that names it.
            if is_reframed and topic is None and value and value.startswith(CURRENT.header):
                value = header + value[len(CURRENT.header) :]
            while True:
                try:
                    # Keywords cost more than positions.
                    produce(topic or own, value, key, partition, report, report, 0, headers)  # pyright: ignore[reportArgumentType]
                    break
                except KafkaException as error:
                    return refusal(error_of(error), topic or own)
                except BufferError:
                    if wait is None:
                        return QueueFull("The queue for Kafka is full.")
                wait()
        return None
