"""What becomes of an event that fails after `send` has returned."""

import logging
import threading
from collections.abc import Callable

from ...schemas.event import ClickEvent
from .errors import DeliveryError
from .receipt import Receipt

log = logging.getLogger("clickstream.producers.client.producer")

OnError = Callable[[ClickEvent, DeliveryError], None]


class Failures:
    """Each reaches the log, `on_error` and then its receipt, and is raised by the next flush."""

    def __init__(self, on_error: OnError | None) -> None:
        self.on_error, self._lock = on_error, threading.Lock()
        self._unraised: tuple[int, DeliveryError | None] = 0, None  # How many have failed, and the first.

    def report(self, event: ClickEvent | None, receipt: Receipt, failure: DeliveryError) -> None:
        """Only `on_error` needs the event."""
        with self._lock:
            self._unraised = self._unraised[0] + 1, self._unraised[1] or failure
        log.error("Event %r was not acknowledged. %s", receipt.event_id, failure)
        try:
            if self.on_error and event:
                self.on_error(event, failure)
        except BaseException:  # Even sys.exit() must not end the thread that reports the other events.
            log.exception("on_error raised")
        receipt._settle(failure)

    def raise_new(self, otherwise: DeliveryError | None = None) -> None:
        """Those since the last call."""
        with self._lock:
            (count, first), self._unraised = self._unraised, (0, None)
        if first:
            raise type(first)(f"{count:,} event(s) were not acknowledged. {first}")
        if otherwise:
            raise otherwise
