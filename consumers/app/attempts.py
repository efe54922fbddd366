"""One attempt from its start to its outcome. This runs on the runners' threads, and touches no store."""

import math
import random
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Literal, NamedTuple

from ...common.times import SECOND
from ..runtime import instruments
from .context import Context, Effects, Names
from .declarations import Handler, PermanentError
from .events import EVENT_ID, TIMESTAMP, event_of
from .isolation import Isolation
from .loading import describe_error
from .protection import Breaker, Throttle
from .work import Doubt, Lane, Work

_TURN = 32


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Outcome(NamedTuple):
    lane: Lane
    kind: Literal["handled", "retry", "dead", "stale", "cancelled", "returned"]
    """The last says that the lane is the dispatcher's again."""
    work: Work | None = None
    effects: Effects | None = None
    state: str | None = None
    has_new_state: bool = False


Steps = Generator[Call | float, BaseException | None, bool]
"""Yields a call to make, whose error it is sent, or seconds to wait. Returns whether the lane wants another turn."""


class Attempts:
    def __init__(self, handler: Handler, names: Names, clock: Callable[[], int], isolation: Isolation) -> None:
        self.handler, self.clock, self.isolation = handler, clock, isolation
        self.breaker = Breaker()
        self.throttle = Throttle(handler.rate) if handler.rate else None
        self.outcomes: deque[Outcome] = deque()
        self.running: set[Lane] = set()
        self.loop_turned_at = math.inf
        """When an async handler's event loop last showed that nothing blocks it."""
        self.too_long = f"the attempt took longer than {handler.timeout / SECOND:g} s"
        self._names = names

    def turn(self, lane: Lane) -> Steps:
        """Work on a lane until it is empty, must wait, or has had its share."""
        # It is listed before `is_stopped` is read, so a dispatcher that stops it and finds it unlisted is safe.
        self.running.add(lane)
        try:
            for _ in range(_TURN):
                is_held = self.breaker.is_open and not lane.is_probe
                if lane.is_stopped or is_held or not lane.works or lane.works[0].due > (now := self.clock()):
                    break
                if self._is_void(lane, now):
                    continue
                if (self.isolation.lane or lane.works[0].doubt) and not self._may_begin(lane):
                    break
                if self.throttle and (seconds := self.throttle.take()):
                    instruments.THROTTLED.labels(self._names.group).inc(min(seconds, 0.1))
                    yield min(seconds, 0.1)
                    continue
                work, effects, lane.is_probe = lane.works.popleft(), Effects(), False
                lane.latest = work
                lane.deadline = deadline = time.monotonic() + self.handler.timeout / SECOND
                context = Context(self._names, work, lane.state, effects, now, deadline)
                function = (work.is_given_up and self.handler.fallback) or self.handler.function
                error = yield Call(function, (event_of(work.row), context) if self.handler.patterns else (context,))
                lane.deadline = math.inf
                if time.monotonic() >= deadline:
                    instruments.TIMEOUTS.labels(self._names.group).inc()
                    error = TimeoutError(self.too_long)
                if is_watched := work.doubt:
                    work.doubt = Doubt.WATCHED  # It has come back alive.
                self._settle(lane, work, effects, error)
                if is_watched:
                    break
            else:
                return True
        finally:
            self.running.discard(lane)
        self.outcomes.append(Outcome(lane, "returned"))  # Only now may another runner be given it.
        return False

    def use_attempt(self, work: Work, cause: str, *, is_permanent: bool = False) -> bool:
        """Count a failure. Returns whether anything is left to try."""
        handler = self.handler
        if work.is_given_up:
            work.error = f"{work.error}. Then the fallback: {cause}"
            return False
        work.error, work.attempts = cause, work.attempts + 1
        work.is_given_up = is_permanent or work.attempts >= handler.attempts
        if not work.is_given_up:
            longest = min(handler.backoff << min(work.attempts - 1, 40), handler.max_backoff)
            work.due = self.clock() + round(longest * random.uniform(0.75, 1.25))
        return not work.is_given_up or handler.fallback is not None

    def _may_begin(self, lane: Lane) -> bool:
        work = lane.works[0]
        if work.doubt and lane.marked is not work:
            return False
        return self.isolation.lane is lane if work.doubt == Doubt.SUSPECT else self.isolation.lane is None

    def _is_void(self, lane: Lane, now: int) -> bool:
        work, max_age = lane.works[0], self.handler.max_age
        if work.timer is not None:
            is_live = work.key.startswith("timer-")
            if not (is_live and lane.timers and lane.timers.get(work.timer, work.row[EVENT_ID]) != work.row[EVENT_ID]):
                return False
        elif not (max_age and work.error is None and now - work.row[TIMESTAMP] > max_age):
            return False
        self.outcomes.append(Outcome(lane, "stale" if work.timer is None else "cancelled", lane.works.popleft()))
        return True

    def _settle(self, lane: Lane, work: Work, effects: Effects, error: BaseException | None) -> None:
        state = lane.state
        try:
            state = state if error else effects.state_text(state)
        except ValueError as unfit:
            error = unfit
        if error is not None:
            return self._fail(lane, work, error)
        if self.breaker.failed_users and not work.is_given_up:
            self.breaker.succeeded()
        if effects.timers:
            ids = {name: timer and timer.row[EVENT_ID] for name, timer in effects.timers.items()}
            lane.timers = (lane.timers or {}) | ids
        self.outcomes.append(Outcome(lane, "handled", work, effects, state, state != lane.state))
        lane.state, lane.is_failing = state, False

    def _fail(self, lane: Lane, work: Work, error: BaseException) -> None:
        cause, is_permanent = self._names.redactor.text(describe_error(error)), isinstance(error, PermanentError)
        if is_free := not (work.is_given_up or is_permanent) and self.breaker.failed(lane.user, self.clock()):
            work.error = cause
        goes_on = is_free or self.use_attempt(work, cause, is_permanent=is_permanent)
        lane.is_failing = goes_on and not is_free
        if goes_on:
            lane.works.appendleft(work)
        self.outcomes.append(Outcome(lane, "retry" if goes_on else "dead", work))
