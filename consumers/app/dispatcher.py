"""A handler's work in the partitions that this worker holds the leases of: run it, and commit what comes of it."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy

import sqlalchemy as sa

from ...common import leases
from ...common.settings import Settings
from ...common.times import MILLISECOND, SECOND, now_ms
from ...schemas.redaction import redactor_of
from ...schemas.wire.envelope import RETENTION
from ..runtime import instruments
from ..runtime.positions import Conflict
from ..runtime.sources import PIPELINE, Source, keyed_topic
from ..store import Store
from ..store import pending_work as stored
from ..store.groups import begin_group, lock_group, report_trouble
from .attempts import Attempts
from .context import Names
from .declarations import Handler
from .isolation import Isolation
from .lanes import Lanes
from .ledger import Ledger
from .loading import place_of_threads
from .runners import Runner, runner_for
from .watch import Watch
from .work import Work

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 0.2
_RENEW_SECONDS = 2
_PATIENCE_SECONDS = 1
_REMIND_SECONDS = 60
_WATCH_SECONDS = 0.5
_KEEP_FAILED = RETENTION // MILLISECOND  # As long as its dead letter can be redriven.


class Dispatcher:
    """After a failed commit it holds no partition, and must claim them again."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        handler: Handler,
        clock: Callable[[], int] = now_ms,
        runner: Callable[[Attempts], Runner] = runner_for,
        isolation: Isolation | None = None,
    ) -> None:
        self.group, self.held = settings.group(handler.name), set[int]()
        self._settings, self._store, self._handler, self._clock = settings, store, handler, clock
        self.source = Source(keyed_topic(self.group)) if handler.key else PIPELINE
        with store.transaction() as connection:
            self.generation = begin_group(connection, self.group, handler.kind, "{}", self.source).generation
        names = Names(
            handler.name, self.group, settings.topic.name, settings.dead_letter_topic, redactor_of(settings.redact)
        )
        self.attempts = Attempts(handler, names, clock, isolation or Isolation())
        self._runner = runner(self.attempts)
        self.lanes = Lanes(self.attempts, self._runner)
        self.ledger = Ledger(settings, self.group)
        self._watch = Watch(self.group, self.generation, self.attempts, self.lanes)
        self.attempts.isolation.members.add(self.lanes.is_at_rest)
        self.on_timer_done: Callable[[Work], None] = lambda timer: None
        self._owner = str(uuid.uuid4())
        self._leaving: dict[int, float] = {}
        self._loaded: dict[str, Work] = {}  # Scheduled rows that are in a lane.
        self._committed_at = self._ticked_at = self._pruned_at = float("-inf")
        self._busy, self._was_open, self._is_closed = 0, False, False
        self._said_hung_at: float | None = None
        attempts, lanes = self.attempts, self.lanes
        instruments.start_handler_at_zero(self.group)
        instruments.BACKLOG.labels(self.group).set_function(lambda: lanes.backlog)
        instruments.RUNNING.labels(self.group).set_function(lambda: len(attempts.running))
        instruments.OVERRUNNING.labels(self.group).set_function(lambda: len(lanes.overrunning()))
        instruments.BREAKER_OPEN.labels(self.group).set_function(lambda: attempts.breaker.is_open)

    def claim(self, partitions: Collection[int]) -> list[int]:
        """Take those that their last holder has let go, with the work that waits there."""
        ledger = Ledger(self._settings, self.group)
        with self._store.transaction() as connection:
            lock_group(connection, self.group, shared=True)
            free = sorted(set(partitions) - self.held - self._leaving.keys())
            of_others = stored.leased_by_others(connection, self.group, free, self._owner)
            taken = [p for p in free if leases.claim(connection, stored.lease_name(self.group, p), self._owner)]
            died = [partition for partition in taken if partition in of_others]
            self._watch.take_over(connection, ledger, taken, died)
            ledger.write(connection, self.generation)
            works = list(map(Work.from_stored, stored.read_waiting(connection, self.generation, taken)))
        ledger.report()
        for work in works:
            if work.partition in died:
                work.watch()
        self._add(works)
        self._loaded.update((work.key, work) for work in works if work.stored_as == (work.key, stored.SCHEDULED))
        self.held.update(taken)
        return sorted(self.held.intersection(partitions))

    def leave(self, partitions: Collection[int]) -> None:
        """Their leases are let go once the running attempts have ended, so that the next holder overlaps none."""
        if partitions := self.held.intersection(partitions):
            self.held -= partitions
            self.lanes.stop(partitions)
            self._leaving |= dict.fromkeys(partitions, time.monotonic() + self._handler.timeout / SECOND + 1)

    def take(self, works: Sequence[Work], also: Callable[[sa.Connection], None]) -> None:
        """Commit new work together with `also`. What is quickly done never gets a row."""
        try:
            if works:
                self._watch.note_batch(works)
                self._commit((), None)
            self._add(works)
            began = heard = time.monotonic()
            unfinished = list(works)
            while unfinished and heard - began < _PATIENCE_SECONDS:
                time.sleep(0.002)
                if self._collect():
                    heard = time.monotonic()
                elif time.monotonic() - heard > 0.05:
                    break
                while unfinished and unfinished[-1].is_done:
                    unfinished.pop()
            self._commit(unfinished, also)
        except BaseException:
            self._abandon()
            raise

    def tick(self, read_until: Mapping[int, int], *, at_once: bool = False) -> None:
        """A timer fires only once the events sent before it are in the lanes, since one of those may cancel it."""
        try:
            self._collect()
            if not (self.held or self._leaving):
                return self.lanes.committed()
            if time.monotonic() - self._ticked_at < _COMMIT_SECONDS and not (at_once or self._watch.is_busy):
                return
            self._ticked_at = time.monotonic()
            self._commit((), None)
            # Each watched attempt needs a commit, and would otherwise wait for a poll of Kafka too.
            while self._watch.is_busy and time.monotonic() - self._ticked_at < _WATCH_SECONDS:
                time.sleep(0.002)
                self._commit((), None)
            self._load_due({p: min(until, self._clock()) for p, until in read_until.items() if p in self.held})
            self._prune()
        except BaseException:
            self._abandon()
            raise

    def trouble(self) -> str | None:
        """Any thread may ask."""
        if not self.lanes.is_hung():
            return None
        handler, place = self._handler, place_of_threads(self._handler.name)
        return (
            f"{handler.name} is hung, and handles nothing: {len(self.lanes.overrunning())} attempt(s) are past their "
            f"timeout of {handler.timeout / SECOND:g} s and have not returned{f', at {place}' if place else ''}.\n"
            "Give its outside calls a timeout, such as ctx.time_left, and restart its worker."
        )

    def close(self) -> None:
        """Let the running attempts end, for most of `shutdown_timeout`, and commit them."""
        if self._is_closed:
            return
        self._is_closed = True
        self.leave(self.held)
        deadline = time.monotonic() + 0.8 * self._settings.shutdown_timeout.total_seconds()
        self._leaving = {partition: min(until, deadline) for partition, until in self._leaving.items()}
        try:
            while self._leaving:
                self.tick({}, at_once=True)
                time.sleep(0.05 if self._leaving else 0)
        finally:
            self._abandon()
            self.attempts.isolation.members.discard(self.lanes.is_at_rest)
            self._runner.close()

    def _add(self, works: Sequence[Work]) -> None:
        def states_of(users: set[str]) -> dict[str, str]:
            with self._store.snapshot() as connection:
                return stored.read_states(connection, self.generation, users)

        if works:
            self.lanes.add(works, states_of)

    def _collect(self) -> bool:
        """Returns whether anything had ended."""
        outcome, now = None, self._clock()
        for outcome in self.lanes.outcomes():
            self.ledger.enter(outcome, now)
            if outcome.work and outcome.work.timer is not None and outcome.work.is_done:
                self.on_timer_done(outcome.work)
        if self.attempts.breaker.is_open != self._was_open:
            self._was_open = not self._was_open
            log.warning("%s: the circuit breaker is %s.", self.group, "open" if self._was_open else "closed again")
        return outcome is not None

    def _commit(self, new: Sequence[Work], also: Callable[[sa.Connection], None] | None) -> None:
        now, running = time.monotonic(), self.lanes.running_in()
        left = [partition for partition, until in self._leaving.items() if partition not in running or now > until]
        self._collect()
        for work in self.lanes.overflow():
            work.error = "the user is stuck, and their backlog is full"
            self.ledger.dead_letter(work, "backlog_full", self._clock())
        for work in new:
            if not work.is_done:
                self.ledger.keep(work)
        if left:
            self._fail_overrunning(left)
        trouble = self._notice_trouble()
        busy, begun = len(self.attempts.running), self._watch.plan([*self.held, *self._leaving])
        if also or left or begun or self.ledger or busy != self._busy or now - self._committed_at > _RENEW_SECONDS:
            with self._store.transaction() as connection:
                lock_group(connection, self.group, shared=True)
                if not leases.renew(connection, self._names([*self.held, *self._leaving]), self._owner, busy):
                    raise Conflict("a lease was taken over, or the offsets were reset")
                if also:
                    also(connection)
                self.ledger.write(connection, self.generation)
                stored.write_begun(connection, self.generation, begun)
                if trouble:
                    report_trouble(connection, self.group, trouble, 3 * _RENEW_SECONDS)
                if left:
                    leases.release(connection, self._names(left), self._owner)
            self._committed_at, self._busy = now, busy
        self.ledger.report()
        self.ledger = Ledger(self._settings, self.group)
        self.lanes.committed()
        self._watch.committed(begun)
        self._drop(left)

    def _fail_overrunning(self, partitions: Collection[int]) -> None:
        """Or an event that hangs would be attempt 1 for ever. Its thread keeps the original, so a copy is counted."""
        for lane in self.lanes.overrunning():
            if lane.partition in partitions and lane.unsettled and (work := copy(lane.latest)):
                self.ledger.fail(work, self.attempts.use_attempt(work, self.attempts.too_long), self._clock())

    def _notice_trouble(self) -> str | None:
        trouble, said_at = self.trouble(), self._said_hung_at
        if trouble and (said_at is None or time.monotonic() - said_at > _REMIND_SECONDS):
            self._said_hung_at = time.monotonic()
            log.error("%s", trouble)
        elif not trouble and said_at is not None:
            self._said_hung_at = None
            log.warning("%s is no longer hung.", self._handler.name)
        return trouble

    def _load_due(self, until: Mapping[int, int]) -> None:
        self._loaded = {key: work for key, work in self._loaded.items() if not work.is_done}
        # Half of the backlog is left to events, or a flood of timers would keep their cancellations unread.
        room = min(self._handler.backlog - self.lanes.backlog, (self._handler.backlog + 1) // 2 - len(self._loaded))
        if until and room > 0:
            with self._store.snapshot() as connection:
                rows = stored.read_due(connection, self.generation, until, room + len(self._loaded))
            works = [Work.from_stored(row) for row in rows if row.key not in self._loaded][:room]
            self._watch.note_timers(works)
            self._add(works)
            self._loaded.update((work.key, work) for work in works)

    def _prune(self) -> None:
        if self.held and time.monotonic() - self._pruned_at > 3600:
            self._pruned_at = time.monotonic()
            with self._store.transaction() as connection:
                stored.drop_failed(connection, self.generation, self.held, before=self._clock() - _KEEP_FAILED)

    def _abandon(self) -> None:
        self._drop([*self.held, *self._leaving])
        self.held, self.ledger = set(), Ledger(self._settings, self.group)

    def _drop(self, partitions: Collection[int]) -> None:
        if partitions:
            self.lanes.drop(partitions)
            self._watch.forget(partitions)
            self._leaving = {p: until for p, until in self._leaving.items() if p not in partitions}
            self._loaded = {key: work for key, work in self._loaded.items() if work.partition not in partitions}

    def _names(self, partitions: Collection[int]) -> list[str]:
        return [stored.lease_name(self.group, partition) for partition in partitions]
