"""The answer to one send."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, NamedTuple

from .errors import DeliveryError, DeliveryTimeout


class Stored(NamedTuple):
    """Where Kafka keeps an event."""

    topic: str
    partition: int
    offset: int


Outcome = Stored | DeliveryError


class Receipt:
    """What `ClickProducer.send` returns: Kafka's answer for one event, once that has come.

    Wait for it with `result()` or `await`, or ignore it: the producer reports failures either way.
    """

    _outcome: Outcome | None = None
    _is_held: Callable[[], bool] | None = None
    _future: "Future[Stored] | None" = None

    def __init__(
        self, event_id: str, future: "Future[Stored] | None" = None, is_held: Callable[[], bool] | None = None
    ) -> None:
        self.event_id, self._is_held = event_id, is_held
        if future:
            self._future = future

    def done(self) -> bool:
        """Whether the event has been stored or has failed, so that `result` returns at once."""
        return self._outcome is not None or (self._future is not None and self._future.done())

    def result(self, timeout: float | None = None) -> Stored:
        """Wait until every in-sync replica holds the event, or raise `DeliveryError`."""
        self._refuse_to_hang()
        if not self._wait(timeout):
            raise DeliveryTimeout(
                f"Kafka did not acknowledge event {self.event_id!r} within {timeout:g} s. It may still be stored."
            )
        return self._awaited().result()

    def __await__(self) -> Generator[Any, None, Stored]:
        self._refuse_to_hang()
        return asyncio.wrap_future(self._awaited()).__await__()

    def _settle(self, outcome: Outcome) -> None:
        self._outcome = outcome
        if self._future is not None:
            with suppress(InvalidStateError):  # The first to wait may have come at the same moment.
                self._future.set_result(outcome) if isinstance(outcome, Stored) else self._future.set_exception(outcome)

    def _wait(self, timeout: float | None) -> bool:
        return bool(wait([self._awaited()], timeout).done)

    def _awaited(self) -> "Future[Stored]":
        """A future costs a third of a send, so only a receipt that somebody waits for gets one."""
        if self._future is not None:
            return self._future
        future: Future[Stored] = Future()
        future.set_running_or_notify_cancel()  # Cancelling an `await` must not cancel the send.
        future = vars(self).setdefault("_future", future)
        if self._outcome is not None:
            self._settle(self._outcome)
        return future

    def _refuse_to_hang(self) -> None:
        if self._is_held and self._is_held():
            raise DeliveryError(f"Event {self.event_id!r} is sent when its transaction ends. Wait after the block.")
