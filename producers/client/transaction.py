"""A block whose sends are stored together, or not at all."""

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import repeat

from confluent_kafka import KafkaError, KafkaException

from ...common.kafka.properties import error_of
from ...common.settings import Settings
from ...schemas.wire.records import KafkaRecord
from .errors import DeliveryError, DeliveryTimeout, refusal
from .receipt import Outcome, Receipt, Stored
from .sender import Framing, Sender

Commit = Callable[[Sequence[KafkaRecord]], list[Stored]]
_Held = dict[Receipt, KafkaRecord]

_ABORT_SECONDS = 1
_NO_ANSWER = "Kafka did not answer in time."
_ENTERED: ContextVar[tuple["Transaction", ...]] = ContextVar("clickstream_transactions", default=())


class Transaction:
    """Keeps the events until the block ends, so that Kafka's readers never wait for the application's code."""

    def __init__(self, producer: object, commit: Commit) -> None:
        self._producer, self._commit = producer, commit
        self._events: _Held = {}
        self._open_in: tuple[int, int] | None = None

    @staticmethod
    def current(producer: object) -> "Transaction | None":
        for each in _ENTERED.get()[::-1]:
            if each._producer is producer and each._is_open_here():
                return each
        return None

    def hold(self, event_id: str, record: KafkaRecord) -> Receipt:
        receipt = Receipt(
            event_id, is_held=lambda: any(receipt in t._events and t._is_open_here() for t in _ENTERED.get())
        )
        self._events[receipt] = record
        return receipt

    def __enter__(self) -> None:
        if self._open_in:
            raise DeliveryError("This transaction is already open. Call producer.transaction() for each block.")
        self._open_in = _thread()
        _ENTERED.set((*_ENTERED.get(), self))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if events := self._leave(kind):
            self._store(events)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if events := self._leave(kind):
            # Cancelling the task must not leave the receipts without an answer.
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._store, events))

    def _is_open_here(self) -> bool:
        # A context is copied to tasks, which join the block, and to some threads and forks, which must not.
        return self._open_in == _thread()

    def _leave(self, kind: type[BaseException] | None) -> _Held:
        """The events that are to be committed now."""
        is_forked = self._open_in is not None and self._open_in[0] != os.getpid()
        events, self._events, self._open_in = self._events, {}, None
        _ENTERED.set(tuple(t for t in _ENTERED.get() if t._open_in))
        if is_forked:
            return {}
        if kind:
            _settle(
                events, repeat(DeliveryError(f"The event was not sent: its transaction ended with {kind.__name__}."))
            )
        elif outer := self.current(self._producer):
            outer._events |= events
        else:
            return events
        return {}

    def _store(self, events: _Held) -> None:
        try:
            places = self._commit(list(events.values()))
        except BaseException as error:
            interrupted = DeliveryError(f"The transaction ended with {error!r}. It may still be stored, as a whole.")
            _settle(events, repeat(error if isinstance(error, DeliveryError) else interrupted))
            raise
        _settle(events, places)


class TransactionalSender:
    """Commits one transaction at a time. It connects at the first."""

    def __init__(self, settings: Settings, framing: Framing) -> None:
        self._prefix, self._lock, self._is_closed = settings.group("producer-"), threading.Lock(), False
        properties = {
            # Each client takes the same id, and so aborts and fences whatever the one before left open.
            "transactional.id": f"{self._prefix}{uuid.uuid4().hex}",
            # The events are in memory already.
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        # How long readers wait after a crash in mid-commit. It must outlast the election of a leader.
        defaults = {"transaction.timeout.ms": 15_000}
        self._sender = Sender(settings, settings.topic.name, properties, defaults=defaults, framing=framing)

    def commit(self, records: Sequence[KafkaRecord], deadline: float) -> list[Stored]:
        if not self._lock.acquire(timeout=_left(deadline)):
            raise not_stored(DeliveryTimeout("Other transactions of this producer were still waiting for Kafka."))
        try:
            return self._commit(records, deadline)
        except BaseException:
            if self._sender.client is not None:
                with suppress(KafkaException):  # Readers wait until it is aborted, or times out.
                    self._sender.client.abort_transaction(_ABORT_SECONDS)
            # The client lacks KIP-890: if it were kept, a delayed commit could land on its next transaction.
            self._sender.disconnect()
            raise
        finally:
            if self._is_closed:
                self._sender.disconnect()
            self._lock.release()

    def close(self, timeout: float) -> None:
        self._is_closed = True
        if self._lock.acquire(timeout=max(timeout, 0)):
            self._sender.disconnect()
            self._lock.release()

    def _commit(self, records: Sequence[KafkaRecord], deadline: float) -> list[Stored]:
        try:
            places = self._write(records, deadline)
        except (KafkaException, DeliveryError) as error:
            raise not_stored(error if isinstance(error, DeliveryError) else self._explain(error)) from None
        try:
            self._sender.connect().commit_transaction(_left(deadline))
        except KafkaException as error:
            failure = self._explain(error)
            raise type(failure)(f"The transaction may still be stored, as a whole. {failure}") from None
        return places

    def _write(self, records: Sequence[KafkaRecord], deadline: float) -> list[Stored]:
        sender, places, failures = self._sender, dict[int, Stored](), list[DeliveryError]()

        def ended(index: int, outcome: Outcome) -> None:
            places.update({index: outcome}) if isinstance(outcome, Stored) else failures.append(outcome)

        if self._is_closed:
            raise DeliveryError("The producer is closed.")
        if sender.client is None:
            sender.connect().init_transactions(_left(deadline))
        sender.connect().begin_transaction()
        for index, record in enumerate(records):
            sender.send((record,), partial(ended, index))
        while sender.is_waiting and not failures and time.monotonic() < deadline:
            sender.poll(min(_left(deadline), 0.1), flush=True)  # In slices, so that Ctrl-C is heard.
        if len(places) == len(records):
            return [places[index] for index in range(len(records))]
        # After one refusal the client purges the rest, in no particular order.
        if refused := [failure for failure in failures if not isinstance(failure, DeliveryTimeout)]:
            raise refused[0]
        raise DeliveryError("Kafka aborted it.") if time.monotonic() < deadline else DeliveryTimeout(_NO_ANSWER)

    def _explain(self, exception: KafkaException) -> DeliveryError:
        if (error := error_of(exception)).code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            needs = f"Write on transactional ids that begin with {self._prefix!r}"
            return DeliveryError(f"Kafka denied the request: this user needs {needs}.")
        if error.code() == KafkaError._TIMED_OUT or error.retriable():
            return DeliveryTimeout(_NO_ANSWER)
        return refusal(error, self._sender.topic)


def not_stored(cause: DeliveryError) -> DeliveryError:
    return type(cause)(f"No event of the transaction was stored. {cause}")


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


def _thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _settle(events: _Held, outcomes: Iterable[Outcome]) -> None:
    for receipt, outcome in zip(events, outcomes, strict=False):
        receipt._settle(outcome)
