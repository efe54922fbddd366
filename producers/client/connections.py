"""Where a `ClickProducer` puts its records: in Kafka, or nowhere."""

import multiprocessing.util
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from ...common.settings import Settings
from ...schemas.event import ClickEvent
from ...schemas.wire.records import KafkaRecord
from .background import BackgroundSender
from .errors import DeliveryTimeout, QueueFull
from .failures import Failures
from .receipt import Receipt, Stored
from .transaction import TransactionalSender, not_stored


class Connection(Protocol):
    """One process's, as none can cross a fork."""

    failures: Failures

    def send(self, event: ClickEvent, record: KafkaRecord, patience: float) -> Receipt:
        """`patience` is how many seconds to wait for room."""
        ...

    def commit(self, records: Sequence[KafkaRecord], timeout: float) -> list[Stored]: ...

    def wait(self, timeout: float) -> DeliveryTimeout | None:
        """For the answers to all sends so far. Gives the error to raise if some are missing."""
        ...

    def close(self, timeout: float) -> None: ...


class KafkaConnection:
    def __init__(self, settings: Settings, failures: Failures, at_exit: Callable[[], None]) -> None:
        self.failures = failures
        self._background = BackgroundSender(settings, failures)
        self._framing = self._background.framing
        self._transactional = TransactionalSender(settings, self._framing)
        # Unlike atexit, this also runs in the children of multiprocessing, and only in this process.
        self._at_exit = multiprocessing.util.Finalize(None, at_exit, exitpriority=10)

    def send(self, event: ClickEvent, record: KafkaRecord, patience: float) -> Receipt:
        deadline = None
        while True:
            try:
                return self._background.send(event, record)
            except QueueFull:
                if time.monotonic() >= (deadline := deadline or time.monotonic() + patience):
                    if problem := self._framing.problem:
                        raise QueueFull(f"The event was not sent: the queue is full. {problem}") from None
                    raise QueueFull(
                        "The event was not sent: the queue for Kafka is full. Check that Kafka is up, "
                        "or wait for room with send(event, block=True)."
                    ) from None
                time.sleep(0.005)

    def commit(self, records: Sequence[KafkaRecord], timeout: float) -> list[Stored]:
        deadline = time.monotonic() + timeout
        self._framing.wait(timeout)
        # The transaction has a client of its own, and must not overtake the other's events.
        if waiting := self._background.wait(deadline - time.monotonic()):
            raise not_stored(DeliveryTimeout(f"Kafka did not acknowledge the {waiting:,} event(s) sent before it."))
        return self._transactional.commit(records, deadline)

    def wait(self, timeout: float) -> DeliveryTimeout | None:
        if not (waiting := self._background.wait(timeout)):
            return None
        if problem := self._framing.problem:
            return DeliveryTimeout(f"{waiting:,} event(s) still wait after {timeout:g} s, and may be stored. {problem}")
        return DeliveryTimeout(
            f"Kafka did not acknowledge {waiting:,} event(s) within {timeout:g} s. They may still be stored."
        )

    def close(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        self._transactional.close(timeout)
        self._background.close(deadline - time.monotonic())
        self._at_exit.cancel()  # Only now, so that an interrupted close is finished at exit.


class NoConnection:
    """For `producer.enabled = false`. Every event is acknowledged at once, at a position that Kafka never gives."""

    def __init__(self, topic: str, failures: Failures) -> None:
        self._nowhere, self.failures = Stored(topic, -1, -1), failures

    def send(self, event: ClickEvent, record: KafkaRecord, patience: float) -> Receipt:
        receipt = Receipt(event.event_id)
        receipt._settle(self._nowhere)
        return receipt

    def commit(self, records: Sequence[KafkaRecord], timeout: float) -> list[Stored]:
        return [self._nowhere] * len(records)

    def wait(self, timeout: float) -> None:
        pass

    close = wait
