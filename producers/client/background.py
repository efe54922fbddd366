"""Sending for `ClickProducer`: a send returns at once, and a thread collects Kafka's answers."""

import logging
import math
import threading
import time
from collections import deque

from confluent_kafka import KafkaError

from ...common.settings import Settings
from ...schemas.event import ClickEvent
from ...schemas.wire.records import KafkaRecord
from .errors import DeliveryError, DeliveryTimeout, QueueFull, cannot_connect
from .failures import Failures
from .receipt import Outcome, Receipt, Stored
from .sender import Sender

log = logging.getLogger(__name__)

_QUIET_SECONDS = 30
_RELEASED_AT_ONCE = 500
_SENDS_BETWEEN_POLLS = 64
_BUSY_SECONDS = 0.01


class _Sent(Receipt):
    """A receipt that takes Kafka's answer itself, which spares each send a callback of its own."""

    def __init__(self, event_id: str, sender: "BackgroundSender") -> None:
        self.event_id, self._sender = event_id, sender

    def _answered(self, outcome: Outcome) -> None:
        if isinstance(outcome, Stored):
            self._settle(outcome)
            del self._sender._pending[self]
        else:
            self._sender._failures.append((self, outcome))


class BackgroundSender:
    """Failures are reported on its own thread with no lock held, since that runs the application's code."""

    def __init__(self, settings: Settings, failures: Failures) -> None:
        self._sender = Sender(settings, settings.topic.name, {"error_cb": self._on_client_error})
        try:
            self._sender.connect()  # So that wrong settings are named by the first send, even while it is held.
        except BaseException:
            self._sender.close()
            raise
        self.framing, self._report = self._sender.framing, failures.report
        self._keeps_events = failures.on_error is not None  # They are most of a waiting send's memory.
        self._pending: dict[Receipt, ClickEvent | None] = {}
        self._failures: deque[tuple[Receipt, DeliveryError]] = deque()
        # What waits for the registry, within the same limits as the queue of Kafka's client.
        self._backlog: deque[tuple[_Sent, KafkaRecord]] = deque()
        self._most_events = int(settings.kafka.client.get("queue.buffering.max.messages", 100_000)) or math.inf
        self._room = int(settings.kafka.client.get("queue.buffering.max.kbytes", 1 << 20)) << 10
        self._sends, self._closes_by = 0, math.inf
        self._polled_at = self._busy_until = 0.0
        self._warned: dict[int, float] = {}
        self._poller = threading.Thread(target=self._run, name="clickstream-acks", daemon=True)
        self._is_closed = False
        self._poller.start()

    def send(self, event: ClickEvent, record: KafkaRecord) -> Receipt:
        receipt = _Sent(event.event_id, self)
        with self._sender.lock:
            if self._is_closed:
                raise DeliveryError("The producer is closed.")
            self._pending[receipt] = event if self._keeps_events else None
            try:
                if self.framing.header and not self._backlog:
                    self._sender.send((record,), receipt._answered)
                else:
                    self._hold(receipt, record)
            except BaseException as error:
                del self._pending[receipt]
                if self._sender.client is None and isinstance(error, Exception):  # It failed, and has no successor.
                    raise cannot_connect(error) from error
                raise
            self._sends += 1
        if self._sends % _SENDS_BETWEEN_POLLS == 0:
            self._poll_as_sender()
        return receipt

    def wait(self, timeout: float | None) -> int:
        """Wait for the answers to all sends so far. Returns how many are still missing."""
        with self._sender.lock:
            awaited = list(self._pending)
        deadline = None if timeout is None else time.monotonic() + timeout
        for receipt in reversed(awaited):  # The others are mostly done once the newest is.
            if not (receipt.done() or receipt._wait(deadline and deadline - time.monotonic())):
                break
        return sum(not receipt.done() for receipt in awaited)

    def close(self, timeout: float) -> None:
        with self._sender.lock:
            self._closes_by, self._is_closed = min(self._closes_by, time.monotonic() + timeout), True
        if threading.current_thread() is not self._poller:
            self.wait(None)  # At the deadline, the thread fails what is left.
            self._poller.join(1)  # Freeing a client waits for any lookup of a broker's name.

    def _run(self) -> None:
        while not self._is_closed or (self._pending and time.monotonic() < self._closes_by):
            self._report_failures()
            if not self._backlog and (rest := self._busy_until - time.monotonic()) > 0:
                time.sleep(rest)
            elif self._poll(0 if self._backlog and self._release() else 0.05):
                self._report_failures()
                time.sleep(0.5)  # Or a user without the ACL would reconnect in a loop.
        failure = DeliveryTimeout("The producer closed before Kafka answered. The event may still be stored.")
        if problem := self.framing.problem:
            failure = DeliveryTimeout(f"The producer closed before the event could be sent. {problem}")
        self._sender.give_up(failure)
        self._failures.extend((receipt, failure) for receipt, _ in self._backlog)
        self._report_failures()
        self._sender.close()

    def _poll_as_sender(self) -> None:
        """While sends come fast, the thread stands back: handing it the interpreter for each answer is costly."""
        now = time.monotonic()
        if now - self._polled_at < _BUSY_SECONDS:
            self._busy_until = now + _BUSY_SECONDS
        self._polled_at = now
        self._poll(0)

    def _hold(self, receipt: _Sent, record: KafkaRecord) -> None:
        if len(self._backlog) >= self._most_events or len(record.value or b"") > self._room:
            raise QueueFull
        self._backlog.append((receipt, record))
        self._room -= len(record.value or b"")

    def _release(self) -> bool:
        """Pass on some of what waited for the registry, since senders wait meanwhile. Returns whether more can go."""
        header, refused = self.framing.header, self.framing.refusal
        with self._sender.lock:
            for _ in range(_RELEASED_AT_ONCE):
                if not (self._backlog and (header or refused)):
                    return False
                receipt, record = self._backlog[0]
                try:
                    if header is None:
                        raise DeliveryError(f"The event was not sent. {refused}")
                    self._sender.send((record,), receipt._answered)
                except QueueFull:
                    return False
                except DeliveryError as failure:
                    self._failures.append((receipt, failure))
                self._room += len(self._backlog.popleft()[1].value or b"")
        return True

    def _poll(self, timeout: float) -> DeliveryError | None:
        try:
            return self._sender.poll(timeout)
        except Exception:
            log.exception("A callback in kafka.client raised")

    def _report_failures(self) -> None:
        while self._failures:
            receipt, failure = self._failures.popleft()
            self._report(self._pending[receipt], receipt, failure)
            del self._pending[receipt]

    def _on_client_error(self, error: KafkaError) -> None:
        if time.monotonic() - self._warned.get(error.code(), -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._warned[error.code()] = time.monotonic()
            log.warning("Events wait in memory until Kafka answers: %s", error.str())
