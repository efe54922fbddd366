"""What a handler's attempts have come to since its last commit, as changes to the store."""

import logging
from collections import Counter
from typing import Any

import sqlalchemy as sa

from ...common.settings import Settings
from ...producers import outbox
from ...schemas.wire.records import KafkaRecord
from ..runtime import instruments
from ..runtime.dead_letters import failure_record
from ..runtime.sources import keyed_topic
from ..store.pending_work import FAILED, SCHEDULED, WAITING, write_states, write_work
from .attempts import Outcome
from .events import EVENT_ID, event_of
from .work import Work, timer_key

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, settings: Settings, group: str) -> None:
        self._settings, self._group = settings, group
        self._work: dict[str, dict[str, Any] | None] = {}
        self._states: dict[str, tuple[int, str | None]] = {}
        self._records: list[KafkaRecord] = []
        self._dead: Counter[str] = Counter()
        self._errors: dict[str, str | None] = {}
        self.counts: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._work or self._states or self._records)

    def enter(self, outcome: Outcome, now: int) -> None:
        lane, kind, work, effects, state, has_new_state = outcome
        assert work, "only a lane's return has no work"
        if kind in ("retry", "dead"):
            return self.fail(work, kind == "retry", now)
        self.counts[kind] += 1
        work.is_done = True
        if work.stored_as and kind != "cancelled":  # Its row is gone, or is now that of the timer that replaced it.
            self._work[work.key] = None
        if has_new_state:
            self._states[lane.user] = lane.partition, state
        if effects:
            self._records += effects.records
            for name, timer in effects.timers.items():
                self.schedule(timer) if timer else self._work.update({timer_key(lane.user, name): None})

    def fail(self, work: Work, goes_on: bool, now: int) -> None:
        self.counts["retry" if goes_on else "dead"] += 1
        if goes_on:
            self._errors["retry"] = work.error
            self.keep(work)
        else:
            self.dead_letter(work, "handler_failed", now)

    def keep(self, work: Work) -> None:
        """Give it a row, so that it is no longer Kafka that remembers it."""
        work.stored_as = work.stored_as or (work.key, WAITING)
        self._work[work.key] = work.to_stored(*work.stored_as)

    def schedule(self, timer: Work) -> None:
        self._work[timer.key] = timer.to_stored(timer.key, SCHEDULED)

    def dead_letter(self, work: Work, reason: str, now: int) -> None:
        """Its row stays, marked as failed. A redrive changes that mark, so a second one finds nothing to do."""
        key = work.key if work.timer is None else f"failed-{work.row[EVENT_ID]}"
        if work.stored_as:
            self._work[work.key] = None
        work.is_done, work.due = True, now
        self._work[key] = work.to_stored(key, FAILED)
        position, event = (work.epoch, work.partition, work.offset), event_of(work.row)
        failure = reason, work.error or "", work.attempts, key, work.own_key and keyed_topic(self._group)
        self._records.append(failure_record(self._settings, self._group, event, position, *failure))
        self._dead[reason] += 1
        self._errors[reason] = work.error

    def write(self, connection: sa.Connection, generation: int) -> None:
        write_work(connection, generation, self._work)
        write_states(connection, generation, self._states)
        if self._records:
            outbox.add_records(connection, self._records)

    def report(self) -> None:
        """Once it is committed."""
        for kind, count in self.counts.items():
            instruments.OUTCOMES.labels(self._group, kind).inc(count)
        if count := self.counts["retry"]:
            log.warning("%s: %d attempt(s) failed, such as: %s", self._group, count, self._errors["retry"])
        for reason, count in self._dead.items():
            instruments.DEAD_LETTERS.labels(self._group, reason).inc(count)
            log.warning("%s: %d event(s) are dead-lettered, such as: %s", self._group, count, self._errors[reason])
