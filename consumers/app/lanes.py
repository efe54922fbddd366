"""Which users' work may run now. Only the dispatcher's thread calls this."""

import heapq
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count

from .attempts import Attempts, Outcome
from .protection import PROBE_AFTER
from .runners import Runner
from .work import Lane, Work

_GRACE_SECONDS = 1  # For an async attempt to be cancelled.


class Lanes:
    """A lane is out with the runner, asleep until a retry, parked behind the breaker, or empty.

    After a death it may also wait for its work to be marked, or be held while another runs alone.
    """

    def __init__(self, attempts: Attempts, runner: Runner) -> None:
        self._attempts, self._runner = attempts, runner
        self._lanes: dict[tuple[int, str], Lane] = {}
        self.backlog = 0
        self._asleep: list[tuple[int, int, Lane]] = []
        self._parked: dict[Lane, None] = {}
        self.unmarked: dict[Lane, None] = {}
        self._held: list[Lane] = []
        self._has_uncommitted = False
        self._emptied: list[Lane] = []
        self._failing: set[Lane] = set()
        self._left_running: dict[str, Lane] = {}
        self._order = count()
        # Never the whole backlog, or one user could stop all reading.
        self._most_waiting = max(min(attempts.handler.user_backlog, attempts.handler.backlog // 2), 1)

    def add(self, works: Sequence[Work], states_of: Callable[[set[str]], Mapping[str, str]]) -> None:
        keys, fresh = [(work.partition, work.lane_key) for work in works], []
        states = states_of({key[1] for key in keys if key not in self._lanes})
        for key, work in zip(keys, works, strict=True):
            if (lane := self._lanes.get(key)) is None:
                lane = self._lanes[key] = Lane(key[1], key[0], states.get(key[1]))
            if not lane.works and not lane.is_out:
                fresh.append(lane)
            lane.works.append(work)
            lane.unsettled += 1
        self.backlog += len(works)
        self._place(fresh)

    def outcomes(self) -> Iterator[Outcome]:
        """What has ended since the last call. Lanes that may run again are sent out meanwhile."""
        ended, returned, now = self._attempts.outcomes, [], self._attempts.clock()
        for _ in range(len(ended)):
            self._has_uncommitted = True
            outcome = ended.popleft()
            lane = outcome.lane
            if outcome.kind == "returned":
                lane.is_out, lane.marked = False, None
                returned.append(lane)
            elif lane.unsettled:  # Or it has been dropped.
                if outcome.kind == "retry":
                    self._failing.add(lane)
                else:
                    self._settle(lane)
                yield outcome
        while self._asleep and self._asleep[0][0] <= now:
            returned.append(heapq.heappop(self._asleep)[2])
        if not self._attempts.isolation.lane:
            returned, self._held = returned + self._held, []
        self._left_running = {user: lane for user, lane in self._left_running.items() if lane in self._attempts.running}
        self._place(returned)
        self._unpark(now)

    def overflow(self) -> Iterator[Work]:
        """Only a user who is stuck loses events. One who is merely busy fills the backlog, which pauses reading."""
        if self._attempts.breaker.is_open:
            self._failing.clear()
            return
        self._failing = {lane for lane in self._failing if lane.is_failing and not lane.is_stopped}
        for lane in {*self._failing, *self.overrunning()}:
            excess, room = [], self._most_waiting + (not lane.is_out)  # The failing one is back among them.
            with suppress(IndexError):
                while len(lane.works) > room and not lane.is_stopped:
                    excess.append(lane.works.pop())
            for work in reversed(excess):
                if work.timer is None:
                    self._settle(lane)
                    yield work
                else:
                    lane.works.append(work)

    def overrunning(self, by_seconds: float = 0) -> list[Lane]:
        now = time.monotonic() - by_seconds
        return [lane for lane in self._attempts.running.copy() if lane.deadline < now]

    def is_hung(self) -> bool:
        """Whether attempts past their timeout hold every thread, the event loop or the whole backlog."""
        hung, handler = self.overrunning(_GRACE_SECONDS), self._attempts.handler
        return bool(hung) and (
            len(hung) >= handler.concurrency
            or time.monotonic() - self._attempts.loop_turned_at > _GRACE_SECONDS
            or sum(lane.unsettled for lane in hung) >= handler.backlog
        )

    def is_at_rest(self) -> bool:
        """Any thread may ask. An outcome passes through these three in this order."""
        now, attempts = time.monotonic(), self._attempts
        is_running = any(lane.deadline > now for lane in attempts.running.copy())
        return not (is_running or attempts.outcomes or self._has_uncommitted)

    def send_marked(self, lanes: Sequence[Lane]) -> None:
        for lane in lanes:
            del self.unmarked[lane]
            lane.is_out, lane.marked = True, lane.works[0]
        if lanes:
            self._runner.submit(lanes)

    def next_wake(self) -> int | None:
        wakes = [self._asleep[0][0]] if self._asleep else []
        return min([*wakes, self._attempts.breaker.probe_at] if self._parked else wakes, default=None)

    def committed(self) -> None:
        """The store now has all that the empty lanes knew."""
        for lane in self._emptied:
            if not lane.unsettled and not lane.is_out and self._lanes.get(key := (lane.partition, lane.user)) is lane:
                del self._lanes[key]
        self._emptied.clear()
        self._has_uncommitted = False

    def stop(self, partitions: Collection[int]) -> None:
        """Begin no more attempts there."""
        for lane in self._lanes.values():
            lane.is_stopped = lane.is_stopped or lane.partition in partitions
        self.unmarked = {lane: None for lane in self.unmarked if not lane.is_stopped}

    def running_in(self) -> set[int]:
        return {lane.partition for lane in self._attempts.running.copy() if lane.unsettled}

    def drop(self, partitions: Collection[int]) -> None:
        """An attempt that is still running counts for nothing, but holds its user until it returns."""
        self.stop(partitions)
        for key in [key for key in self._lanes if key[0] in partitions]:
            lane = self._lanes.pop(key)
            self._settle(lane, lane.unsettled)
            if lane in self._attempts.running:
                self._left_running[lane.user] = lane

    def _settle(self, lane: Lane, works: int = 1) -> None:
        lane.unsettled -= works
        self.backlog -= works

    def _place(self, lanes: Sequence[Lane]) -> None:
        ready, now, is_open = [], self._attempts.clock(), self._attempts.breaker.is_open
        for lane in lanes:
            if lane.is_stopped:
                continue
            if not lane.works:
                self._emptied.append(lane)
            elif lane.works[0].due > now or lane.user in self._left_running:
                heapq.heappush(self._asleep, (max(lane.works[0].due, now + 1), next(self._order), lane))
            elif is_open and not lane.is_probe:
                self._parked[lane] = None
            elif lane.works[0].doubt:
                self.unmarked[lane] = None
            elif self._attempts.isolation.lane:
                self._held.append(lane)
            else:
                lane.is_out = True
                ready.append(lane)
        if ready:
            self._runner.submit(ready)

    def _unpark(self, now: int) -> None:
        """The newest untried work is the probe, or a few users' bad events could keep the breaker open for ever."""
        breaker = self._attempts.breaker
        if not self._parked or (breaker.is_open and now < breaker.probe_at):
            return
        parked = [lane for lane in self._parked if not lane.is_stopped]
        parked.sort(key=lambda lane: lane.works[0].error is not None)
        self._parked = {}
        if breaker.is_open and parked:
            probe = next((lane for lane in reversed(parked) if lane.works[0].error is None), parked[0])
            probe.is_probe, breaker.probe_at = True, now + PROBE_AFTER
        self._place(parked)
