"""Testing code that sends events, with no Kafka."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..common.settings import Settings
from ..schemas.event import ClickEvent
from ..schemas.plan import open_plan
from ..schemas.plan.violations import Violation
from ..schemas.wire.codec import decode, to_record
from ..schemas.wire.records import KafkaRecord
from .client.errors import BadEvent, DeliveryError, QueueFull
from .client.failures import Failures
from .client.producer import ClickProducer
from .client.receipt import Receipt, Stored
from .client.transaction import not_stored

__all__ = ["FakeProducer"]


class _Topic:
    """A connection to one partition in memory, which answers at once."""

    def __init__(self, name: str, failures: Failures) -> None:
        self._name, self.failures, self._lock = name, failures, threading.Lock()
        self.events: list[ClickEvent] = []
        self.failure: DeliveryError | None = None

    def send(self, event: ClickEvent, record: KafkaRecord, patience: float) -> Receipt:
        receipt, failure = Receipt(event.event_id), self.failure
        if isinstance(failure, QueueFull):
            raise failure
        if failure:
            self.failures.report(event, receipt, failure)
        else:
            receipt._settle(*self._append([record]))
        return receipt

    def commit(self, records: Sequence[KafkaRecord], timeout: float) -> list[Stored]:
        if failure := self.failure:
            raise not_stored(failure)
        return self._append(records)

    def wait(self, timeout: float) -> None:
        pass

    close = wait

    def _append(self, records: Sequence[KafkaRecord]) -> list[Stored]:
        events = [decode(record.value) for record in records]
        with self._lock:
            self.events += events
            return [Stored(self._name, 0, at) for at in range(len(self.events) - len(events), len(self.events))]


class FakeProducer(ClickProducer):
    """A `ClickProducer` that keeps its events in a list. It takes the same arguments, and checks and fails alike.

    With `tracking_plan.path`, in either mode, or with that folder as `plan`, it also refuses an event that violates it.
    """

    def __init__(self, settings: Settings | None = None, *, plan: str | Path | None = None, **options: Any) -> None:
        super().__init__(settings, **options)
        self._plan = open_plan(self._settings.replace(tracking_plan={"path": plan} if plan else {}))
        self.violations: list[str] = []
        """Each problem of the refused events, for code under test that catches what `send` raises."""

    @property
    def events(self) -> list[ClickEvent]:
        """Those stored so far, in order, as a consumer would read them: with the producer's `source` and `version`."""
        return self._topic.events

    @contextmanager
    def failing(self, error: DeliveryError | type[DeliveryError] = DeliveryError) -> Iterator[None]:
        """Fail every send and transaction during the block, in any thread.

        As with Kafka, `send` raises `QueueFull` itself. Any other error reaches the receipt, `on_error` and the next
        `flush` or `close`.
        """
        failure = error("The test made it fail.") if isinstance(error, type) else error
        if not isinstance(failure, DeliveryError):
            raise TypeError(f"A producer fails only with a DeliveryError, not {type(failure).__name__}.")
        before, self._topic.failure = self._topic.failure, failure
        try:
            yield
        finally:
            self._topic.failure = before

    def _record(self, event: ClickEvent) -> KafkaRecord:
        record = super()._record(event)
        if self._plan:
            try:
                self._plan.require(to_record(decode(record.value)))
            except Violation as violation:
                self.violations += [f"{event.event_type}: {problem}" for problem in violation.problems]
                raise BadEvent(f"The {event.event_type} event was not sent: {violation}.") from None
        return record

    def _prepare(self) -> None:
        self._topic = _Topic(self._settings.topic.name, self._failures())

    def _open(self) -> _Topic:
        return self._topic
