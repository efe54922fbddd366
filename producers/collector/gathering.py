"""Under heavy traffic, requests go to Kafka together: it costs a broker far more to take a batch than an event."""

import asyncio
import time

_WINDOW_SECONDS = 0.06
_BUSY_EVENTS = 300


class Gathering:
    def __init__(self) -> None:
        self._window = self._events = 0
        self._is_busy = False

    async def join(self, events: int) -> None:
        """Returns at once, unless the last window was busy. Then all who come in this one leave at its end."""
        window, past = divmod(time.monotonic(), _WINDOW_SECONDS)
        if window != self._window:
            self._is_busy = self._events >= _BUSY_EVENTS and window == self._window + 1
            self._window, self._events = int(window), 0
        self._events += events
        if self._is_busy:
            await asyncio.sleep(_WINDOW_SECONDS - past)
