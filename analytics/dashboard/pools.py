"""Threads set aside for one dependency, shared out so that a slow answer holds up no other route's."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from ...common.errors import Unavailable
from ...common.process import Progress
from ...common.times import format_duration
from ..queries.engine import TimedOut

_MOST_UNANSWERED = 32
_RETURN_SECONDS = 5  # How long work is kept for one who was told to ask again.


class Unfinished(Exception):
    """The work goes on, as long as it is asked for again."""

    def __init__(self, is_begun: bool, seconds: float) -> None:
        self.is_begun, self.seconds = is_begun, seconds


class _Unwanted(Exception):
    pass


@dataclass
class _Work:
    route: str
    question: Callable[[Progress], Any]
    asked_at: float = field(default_factory=time.monotonic)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    answer: asyncio.Future[Any] | None = None
    """None until it has a thread."""
    askers: int = 0
    kept_until: float = 0

    def is_wanted(self) -> bool:
        return self.askers > 0 or time.monotonic() < self.kept_until

    def progress(self, phase: str, done: int, total: int | None) -> None:
        if not self.is_wanted():
            raise _Unwanted


class Pool:
    """`threads` questions run at a time, and beyond that one for each route that has none running, up to `most`.

    Used from the event loop only.
    """

    def __init__(self, name: str, threads: int, most: int, timeout: timedelta) -> None:
        self._name, self._shared, self._most, self._timeout = name, threads, most, timeout
        self._threads = ThreadPoolExecutor(most, name)
        self._asked: dict[tuple[str, str], _Work] = {}

    async def ask(self, route: str, key: str, question: Callable[[Progress], Any], patience: float | None) -> Any:
        """Those who ask the same at once share the work, so polling cannot pile up behind a slow answer.

        After `patience` seconds it raises `Unfinished`. Once nobody wants the answer, the question's `Progress` raises.
        """
        work = self._join(route, key, question, takes_kept=patience is not None)
        left = work.asked_at + self._timeout.total_seconds() - time.monotonic()
        is_last = patience is None or patience >= left
        work.askers += 1
        try:
            self._start()
            async with asyncio.timeout(left if is_last else patience):
                await work.ended.wait()
        except TimeoutError:
            if not is_last:
                work.kept_until = time.monotonic() + _RETURN_SECONDS
                raise Unfinished(work.answer is not None, time.monotonic() - work.asked_at) from None
            work.kept_until = 0
            raise TimedOut(
                f"The {self._name} gave no answer within {format_duration(self._timeout)}. "
                "Choose a shorter range, or raise dashboard.query_timeout."
            ) from None
        except asyncio.CancelledError:
            work.kept_until = 0
            raise
        finally:
            work.askers -= 1
        work.kept_until = 0
        assert work.answer
        try:
            return work.answer.result()
        except _Unwanted:  # It was given up just before this asker came.
            return await self.ask(route, key, question, patience)

    def close(self) -> None:
        for work in self._asked.values():
            work.kept_until = 0
        self._threads.shutdown(wait=False)

    def _join(self, route: str, key: str, question: Callable[[Progress], Any], takes_kept: bool) -> _Work:
        self._forget()
        work = self._asked.get((route, key))
        if work is None or (work.ended.is_set() and not (takes_kept and work.kept_until)):
            if (
                sum(each.route == route and not each.ended.is_set() for each in self._asked.values())
                >= _MOST_UNANSWERED
            ):
                raise Unavailable(f"Too many questions are waiting for the {self._name}. Try again shortly.")
            work = self._asked[route, key] = _Work(route, question)
        return work

    def _forget(self) -> None:
        self._asked = {key: work for key, work in self._asked.items() if work.is_wanted() or _is_running(work)}

    def _start(self) -> None:
        self._forget()
        running = [work.route for work in self._asked.values() if _is_running(work)]
        for work in self._asked.values():
            if work.answer is None and len(running) < (self._shared if work.route in running else self._most):
                running.append(work.route)
                work.answer = asyncio.get_running_loop().run_in_executor(self._threads, work.question, work.progress)
                work.answer.add_done_callback(partial(self._end, work))

    def _end(self, work: _Work, answer: asyncio.Future[Any]) -> None:
        answer.exception()  # Or asyncio would log a failure that nobody waited for.
        work.ended.set()
        self._start()


def _is_running(work: _Work) -> bool:
    return work.answer is not None and not work.ended.is_set()
