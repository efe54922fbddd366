"""The producer that lives inside an application."""

import asyncio
import logging
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Self

from ...common.errors import ClickstreamError
from ...common.settings import Settings, load_settings
from ...schemas.event import ClickEvent
from ...schemas.redaction import redactor_of
from ...schemas.registry.client import open_registry
from ...schemas.values import text
from ...schemas.wire.records import KafkaRecord
from .connections import Connection, KafkaConnection, NoConnection
from .errors import BadEvent, DeliveryError, cannot_connect
from .failures import Failures
from .receipt import Receipt
from .sender import record_of
from .transaction import Transaction

log = logging.getLogger(__name__)


class ClickProducer:
    """Sends events to Kafka: idempotent, with `acks=all`, keyed by user and safe to share between threads.

    Each process connects at its first send, and waits for Kafka when it exits. Arguments override
    `settings`, which default to `load_settings()`. `source` and `version` go on events that have none.
    `on_error` is called with each event that is not stored, on the producer's thread. It must not wait for Kafka.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        bootstrap_servers: str | None = None,
        topic: str | None = None,
        compression: str | None = None,
        client: Mapping[str, Any] | None = None,
        shutdown_timeout: float | str | None = None,
        source: str = "python",
        version: str | None = None,
        on_error: Callable[[ClickEvent, DeliveryError], None] | None = None,
    ) -> None:
        if isinstance(shutdown_timeout, int | float):
            shutdown_timeout = f"{shutdown_timeout:.3f}s"
        self._settings = (settings or load_settings()).replace(
            kafka=_given(bootstrap_servers=bootstrap_servers, compression=compression, client=client),
            topic=_given(name=topic),
            **_given(shutdown_timeout=shutdown_timeout),
        )
        self._source, self._version = text(source), text(version)
        self._on_error, self._redactor = on_error, redactor_of(self._settings.redact) or None
        self._closed = False
        # A parent's client stays referenced in a child, where freeing it would wait for threads that are gone.
        self._connections: dict[int, Connection] = {}
        self._locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._prepare()

    def send(self, event: ClickEvent, *, block: bool = False, timeout: float | None = None) -> Receipt:
        """Queue an event and return at once. With `block`, wait up to `timeout` for room in a full queue.

        `timeout` is in seconds. Every error that it raises is a `DeliveryError`.
        """
        record = self._record(event)
        if transaction := Transaction.current(self):
            return transaction.hold(event.event_id, record)
        return self._connect().send(event, record, 0 if not block else math.inf if timeout is None else timeout)

    def transaction(self, timeout: float | None = None) -> Transaction:
        """A `with` or `async with` block whose sends are stored together when it ends, or not at all.

        Leaving it waits up to `timeout` for Kafka, and raises `DeliveryError` unless they are stored.
        """
        return Transaction(self, lambda records: self._connect().commit(records, self._deadline(timeout)))

    def flush(self, timeout: float | None = None) -> None:
        """Wait for every event sent so far, and raise `DeliveryError` if any since the last flush was not stored.

        `timeout` is in seconds, and defaults to `shutdown_timeout`.
        """
        if here := self._connections.get(os.getpid()):
            here.failures.raise_new(here.wait(self._deadline(timeout)))

    def close(self, timeout: float | None = None) -> None:
        """Like `flush`, but give up on what is still waiting at the deadline, and disconnect."""
        with self._locks[os.getpid()]:
            self._closed = True
        if here := self._connections.get(os.getpid()):
            here.close(self._deadline(timeout))
            here.failures.raise_new()

    async def aflush(self, timeout: float | None = None) -> None:
        """`flush`, without blocking the event loop."""
        if here := self._connections.get(os.getpid()):
            # Only the waiting is the thread's. It goes on if the task is cancelled, and would swallow a failure.
            here.failures.raise_new(await asyncio.to_thread(here.wait, self._deadline(timeout)))

    async def aclose(self, timeout: float | None = None) -> None:
        """`close`, without blocking the event loop. Cancelling the task does not stop the closing."""
        await asyncio.shield(asyncio.to_thread(self.close, timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._close_and_log()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__, kind))

    def _record(self, event: ClickEvent) -> KafkaRecord:
        """Every event passes here, wherever it goes."""
        if not isinstance(event, ClickEvent):
            raise BadEvent(f"The event was not sent: it must be a ClickEvent, not {type(event).__name__}.")
        try:
            return record_of(event, source=self._source, version=self._version, redactor=self._redactor)
        except DeliveryError:
            raise
        except Exception as error:  # Neither `model_copy` nor a change to the properties is checked.
            raise BadEvent(f"The event was not sent: it was given a wrong value after it was made: {error}.") from error

    def _deadline(self, timeout: float | None) -> float:
        return self._settings.shutdown_timeout.total_seconds() if timeout is None else timeout

    def _prepare(self) -> None:
        if self._settings.producer.enabled:
            # Refuses a wrong URL, and loads the client now: a child forked during that import could never repeat it.
            open_registry(self._settings)
        else:
            log.info("producer.enabled is false, so events are checked and not sent.")

    def _open(self) -> Connection:
        if self._settings.producer.enabled:
            return KafkaConnection(self._settings, self._failures(), self._close_and_log)
        return NoConnection(self._settings.topic.name, self._failures())

    def _connect(self) -> Connection:
        if (here := self._connections.get(pid := os.getpid())) and not self._closed:
            return here
        with self._locks[pid]:
            if self._closed:
                raise DeliveryError("The producer is closed.")
            if pid not in self._connections:
                try:
                    self._connections[pid] = self._open()
                except Exception as error:
                    raise cannot_connect(error) from error
            return self._connections[pid]

    def _close_and_log(self) -> None:
        try:
            self.close()
        except ClickstreamError as error:
            log.error("%s", error)

    def _failures(self) -> Failures:
        def as_sent(event: ClickEvent, failure: DeliveryError) -> None:
            sent = {"source": event.source or self._source, "version": event.version or self._version}
            on_error(event.model_copy(update=sent), failure)  # pyright: ignore[reportOptionalCall]

        return Failures(as_sent if (on_error := self._on_error) else None)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
