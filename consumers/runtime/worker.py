"""The loop that feeds a projection from Kafka: read, decode, commit, and start over after any doubt."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import get_args

import polars as pl
from confluent_kafka import Message, murmur2

from ...common.backoff import Backoff
from ...common.errors import Unavailable
from ...common.health import Health
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...common.times import SECOND, now_ms
from ...schemas.redaction import redactor_of
from ...schemas.redaction.columns import redact_columns
from ...schemas.redaction.records import redact_error
from ...schemas.registry.client import open_registry
from ...schemas.wire.codec import Reason
from ..erasure.filter import Erased
from . import dead_letters, instruments
from .dead_letters import FailureRun, UnreadableMessage
from .groups import Groups
from .lag import Lag
from .marks import changed_beneath, leader_of, marks_before
from .positions import Conflict, Move, Position, check_topic, lost_tail, opening_move
from .projection import Projection
from .subscription import Subscription
from .uncommitted import Uncommitted

log = logging.getLogger(__name__)

_CHUNK = 20_000  # Twice what a million events a minute bring between two commits.
_POLL_SECONDS = 0.1
_SHORTEST_POLL_SECONDS = 0.02
_LONGEST_BATCH_SECONDS = 5
_REVIEW_SECONDS = 1


class Phase(Enum):
    """What a turn of the loop does. A conflict or an outage drops all uncommitted work, and so leads to STARTING."""

    STARTING = auto()
    """Some partitions have no position yet. Every turn looks for them in the store, and reads the others."""
    READING = auto()
    """It reads, commits when a batch is due, and compares with the store each second."""
    FULL = auto()
    """The projection has no room. What was fetched is kept, in case that passes soon."""
    BLOCKED = auto()
    """It has been full for a while. Fetching is paused, and polls only keep its place in the group."""
    PAUSED = auto()
    """An operator or a replay holds the group. It has no positions, and polls only keep its place."""
    STOPPING = auto()
    """It commits what has been fetched, and ends."""


class Worker:
    """A member of the projection's group or, `alone`, a reader of every partition that the group does not see."""

    def __init__(
        self,
        settings: Settings,
        projection: Projection,
        health: Health | None = None,
        *,
        alone: bool = False,
        allow_dead_letters: bool = False,
        skip_lost: bool = False,
    ) -> None:
        self._settings = settings
        self._projection = projection
        self._health = health or Health()
        failure_run = FailureRun("cannot be read", projection.unreadable_remedy, projection.commands)
        self._failure_run = None if allow_dead_letters else failure_run
        self._alone, self._skip_lost = alone, skip_lost
        self._source = source = projection.source.settings(settings)
        self._cluster, self._registry = Cluster(source), open_registry(source)
        self._topic = self._cluster.topic(source.topic.name)
        self._ours = self._cluster if source is settings else Cluster(settings)
        self._ours.topic(settings.dead_letter_topic)
        self._erased: Erased | None = None
        self._redactor = redactor_of(settings.redact)
        self._committed: dict[int, Position] = {}  # Of the partitions being read.
        self._epoch = source.topic.epoch
        self._marks: dict[int, int] = {}
        self._leaders: dict[int, int] = {}  # Each partition's leader epoch when its mark was last checked.
        self._uncommitted = Uncommitted(time.monotonic())
        self._published: dict[Hashable, str] = {}  # The reasons of the dead letters since the last commit, by position.
        self._lag = Lag(source, projection.group)
        self._reviewed = self._had_room = 0.0
        self._polled_at = time.monotonic()
        self._is_keeping_up = False  # Whether the last poll gave records, and left none.
        self._paused = False
        # Old records may predate added partitions, and another topic's keys are not users.
        self._warned_of_partitioner = alone or source is not settings
        instruments.start_at_zero(projection.group, (*get_args(Reason), *dead_letters.FAILURES))
        instruments.RETENTION_SECONDS.labels(projection.group).set(settings.topic.retention.total_seconds())

    def run(self, stop: threading.Event, until: Callable[[Mapping[int, int]], bool] | None = None) -> None:
        """Work until `stop` is set or `until` accepts the store's offsets, which it is shown after each commit."""
        group = self._projection.group
        self._until, self._backoff = until, Backoff(stop)
        self._subscription = Subscription(self._source, group, self._topic.partitions if self._alone else None)
        try:
            finished = False
            while not finished:
                self._health.turn()
                stopping = stop.is_set()
                try:
                    finished = self._turn(stopping)
                except Conflict as conflict:
                    log.info("Reading the offsets again: %s.", conflict)
                    instruments.CONFLICTS.labels(group).inc()
                    self._start_over(self._subscription.assigned)
                except Unavailable as error:
                    instruments.OUTAGES.labels(group).inc()
                    self._start_over(self._subscription.assigned)
                    self._health.problem = str(error)
                    self._backoff.wait(error)
                finished = finished or stopping
        finally:
            self._projection.close()
            self._subscription.close()

    def _turn(self, stopping: bool) -> bool:
        """Returns whether the work is done."""
        self._projection.tick({p: since for p, since in self._lag.since.items() if p in self._committed})
        size = min(self._settings.worker.batch_size, self._projection.room())
        if size:
            self._had_room = time.monotonic()
        match self._phase(size, stopping):
            case Phase.STARTING | Phase.READING:
                for partition in self._subscription.paused & self._committed.keys():  # It was BLOCKED.
                    self._subscription.read_from(partition, self._committed[partition].offset)
                self._read(size)
            case Phase.FULL:
                self._commit()
                time.sleep(0.02)
            case Phase.BLOCKED | Phase.PAUSED:
                self._commit()
                self._subscription.pause()
                self._read(size)
            case Phase.STOPPING:
                self._read(size, stopping=True)
                return False
        is_due = bool(self._unstarted()) or time.monotonic() - self._reviewed >= _REVIEW_SECONDS
        return is_due and self._review()

    def _phase(self, size: int, stopping: bool) -> Phase:
        if stopping or self._paused:
            return Phase.STOPPING if stopping else Phase.PAUSED
        if not size:
            return Phase.FULL if time.monotonic() - self._had_room < _LONGEST_BATCH_SECONDS else Phase.BLOCKED
        return Phase.STARTING if self._unstarted() else Phase.READING

    def _unstarted(self) -> list[int]:
        return [] if self._paused else sorted(self._subscription.assigned - self._committed.keys())

    def _read(self, size: int, stopping: bool = False) -> None:
        wanted = min(_CHUNK, self._uncommitted.room(size)) or 1
        polled = self._subscription.poll(wanted, 0 if stopping else self._poll_seconds())
        self._polled_at = time.monotonic()
        self._is_keeping_up = bool(polled.records) and not polled.is_full
        self._start_over(polled.reset)
        self._take(polled.records)
        for partition, end in polled.ends.items():
            if partition in self._committed and end > self._committed[partition].offset:
                self._uncommitted.advance(partition, end)
        if (
            stopping
            or self._uncommitted.age() >= self._patience(not polled.is_full)
            or not self._uncommitted.room(size)
        ):
            self._commit()

    def _poll_seconds(self) -> float:
        """While records flow, one poll lasts until the commit is due: decoding costs far less in one piece."""
        if not self._is_keeping_up or self._unstarted():
            return _POLL_SECONDS
        left = self._patience(caught_up=True) - self._uncommitted.age()
        return max(min(left, self._projection.tick_every), _SHORTEST_POLL_SECONDS)

    def _patience(self, caught_up: bool) -> float:
        """Large commits cost far less for each event, so a worker that is behind fills its batch."""
        own, usual = self._projection.commit_every, self._settings.worker.commit_every
        if not caught_up:
            return max(own.total_seconds() if own else 0, _LONGEST_BATCH_SECONDS)
        return (own if own and not self._until else usual).total_seconds()

    def _take(self, records: Sequence[Message]) -> None:
        if not records:
            return
        events, unreadable, singles, partitions = self._projection.decode(records, self._epoch, self._registry)
        unreadable = {index: redact_error(self._redactor, error) for index, error in unreadable.items()}
        if self._failure_run:
            self._failure_run.check(len(records), unreadable)
        self._check_partitioner([records[index] for index in singles[:20]])
        letters = [UnreadableMessage(records[index], error) for index, error in unreadable.items()]
        if erased := self._erased:
            events = erased.without(events)
            if self._source is self._settings:  # Another topic's keys are not users.
                letters = [letter for letter in letters if not erased.covers_message(letter.message)]
        size = int(events.estimated_size()) + sum(len(letter.message) for letter in letters)
        wanted = redact_columns(self._redactor, events[["partition", "offset", *self._projection.columns]])
        self._uncommitted.add(records, partitions, wanted, size, letters)
        # A new leader may lack what was read from the old one, which starting over finds out.
        leaders = {p: leader_of(mark) for p, mark in self._uncommitted.marks.items()}
        newer = {p: leader for p, leader in leaders.items() if leader > self._leaders[p]}
        self._leaders |= newer
        self._start_over(newer)

    def _commit(self) -> None:
        uncommitted, self._uncommitted = self._uncommitted, Uncommitted(self._polled_at)
        if not uncommitted.ends:
            return
        self._check_topic()
        group = self._projection.group
        self._publish(uncommitted.dead_letters)
        events = pl.concat(uncommitted.frames, rechunk=True) if uncommitted.frames else pl.DataFrame()
        uncommitted.frames.clear()
        starts, marks = self._committed, self._marks | uncommitted.marks
        moves = [
            Move(p, starts[p], starts[p]._replace(offset=end), mark=marks.get(p)) for p, end in uncommitted.ends.items()
        ]
        with instruments.COMMIT_SECONDS.labels(group).time():
            self._apply(events, moves)
        self._marks = marks
        self._recovered()
        self._lag.stored(uncommitted.ends, uncommitted.last_sent)
        instruments.EVENTS.labels(group).inc(len(events))
        if uncommitted.first_sent:
            instruments.DELAY_SECONDS.labels(group).observe(max(now_ms() - uncommitted.first_sent, 0) / SECOND)
        for reason in self._published.values():
            instruments.DEAD_LETTERS.labels(group, reason).inc()
        self._published.clear()
        if self._until:
            self._reviewed = 0

    def _publish(self, letters: Sequence[UnreadableMessage]) -> None:
        """Each once, though a long outage has its batch read again every few seconds."""
        by_place = {(self._epoch, each.message.partition(), each.message.offset()): each for each in letters}
        if not (new := [letter for place, letter in by_place.items() if place not in self._published]):
            return
        group, topic = self._projection.group, self._settings.dead_letter_topic
        dead_letters.publish(self._settings, group, self._topic.name, self._epoch, new)
        self._published.update((place, letter.error.reason) for place, letter in by_place.items())
        log.warning("%d unreadable record(s) went to %s, such as: %s", len(new), topic, new[0].error)

    def _apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        self._projection.apply(events, moves)
        self._committed.update((move.partition, move.end) for move in moves)
        self._mirror([move.partition for move in moves])

    def _mirror(self, partitions: Collection[int]) -> None:
        self._subscription.mirror({p: self._committed[p].offset for p in partitions}, self._projection.store_id)

    def _review(self) -> bool:
        """Compare with the store, and start the partitions that are not being read from where it has them."""
        self._reviewed = time.monotonic()
        assigned = self._subscription.assigned
        self._check_topic()
        asked_at, ends = now_ms(), self._cluster.end_offsets(self._topic.name, assigned)
        self._lag.measure(ends, asked_at)
        self._projection.partition_count, self._projection.topic_id = len(self._topic.partitions), self._topic.id
        stored = self._projection.positions()
        self._epoch = check_topic(stored.values(), self._topic, self._source.topic.epoch)
        self._heed_pause()
        if (erased := self._projection.follow_erasures(self._ours, self._erased)) is not self._erased:
            self._erased = erased
            self._start_over(self._committed.keys())
        self._start_over([p for p, position in self._committed.items() if stored.get(p) != position])
        if unstarted := self._unstarted():
            self._start(unstarted, stored)
        reached = {p: at.offset for p, at in (stored | self._committed).items() if at.epoch == self._epoch}
        self._lag.stored(reached, {})
        # After an outage, a worker with records to read has recovered only once it commits some.
        if not self._backoff.is_waiting or self._paused or all(reached.get(p, 0) >= end for p, end in ends.items()):
            self._recovered()
        return self._until is not None and self._until(reached)

    def _recovered(self) -> None:
        self._backoff.reset()
        self._health.problem = None

    def _start(self, partitions: Sequence[int], stored: Mapping[int, Position]) -> None:
        if not stored:
            self._epoch = Groups(self._settings).epoch(self._topic, (), self._projection.source)
        epoch, start = self._epoch, self._projection.start
        if not stored and start != "beginning":
            # For every partition at once: one that has no position later on has been added, and is read whole.
            name, every = self._topic.name, self._topic.partitions
            at = (
                self._cluster.end_offsets(name, every)
                if start == "end"
                else self._cluster.offsets_at(name, every, start)
            )
            self._projection.apply(pl.DataFrame(), [Move(p, None, Position(epoch, self._topic.id, at[p])) for p in at])
        if not (partitions := self._projection.claim(partitions)):
            return
        leaders = self._cluster.leader_epochs(self._topic.name, partitions)
        self._leaders.update((p, max(leader, self._leaders.get(p, 0))) for p, leader in leaders.items())
        stored, held = self._projection.positions(), self._cluster.held(self._topic.name, partitions)
        skip = f"To record the gap and go on, give --skip-lost to {self._projection.commands}."
        options = self._skip_lost, skip if self._projection.source.topic else None  # The archive has no other topic.
        moves = {p: opening_move(p, stored.get(p), self._topic, epoch, held[p], *options) for p in partitions}
        moves |= self._check_marks({p: stored[p] for p, move in moves.items() if not move}, held)
        self._committed.update((p, stored[p]) for p in partitions if p in stored)
        if needed := list(filter(None, moves.values())):
            self._apply(pl.DataFrame(), needed)
        self._mirror(partitions)
        for partition in partitions:
            self._subscription.read_from(partition, self._committed[partition].offset)
            self._lag.start(partition, self._committed[partition].offset)
        if not self._alone:
            log.info(
                "Reading partitions %s as %s", ", ".join(map(str, sorted(self._committed))), self._projection.group
            )

    def _check_marks(self, positions: Mapping[int, Position], held: Mapping[int, range]) -> dict[int, Move]:
        """Returns the moves that give a mark to each position that has none."""
        offsets = {p: at.offset for p, at in positions.items()}
        stored = {p: mark for p, (at, mark) in self._projection.marks().items() if positions.get(p) == at}
        found = marks_before(self._source, offsets, held)
        if changed := changed_beneath(offsets, stored, found, held, self._projection.source.is_ours(self._settings)):
            raise lost_tail(self._topic.name, changed)
        self._marks |= found | stored
        return {p: Move(p, positions[p], positions[p], mark=mark) for p, mark in found.items() if p not in stored}

    def _heed_pause(self) -> None:
        if self._projection.paused != self._paused:
            self._paused = self._projection.paused
            instruments.PAUSED.labels(self._projection.group).set(self._paused)
            log.info("%s %s", "Paused" if self._paused else "Resumed", self._projection.group)
        if self._paused:
            self._start_over(self._committed.keys())

    def _start_over(self, partitions: Collection[int]) -> None:
        """Drop all uncommitted work on these partitions. The next review starts them from the store."""
        if partitions:
            self._subscription.stop_reading(partitions)
            self._uncommitted.drop(partitions)
            self._projection.forget(partitions)
            self._committed = {p: at for p, at in self._committed.items() if p not in partitions}
            self._marks = {p: mark for p, mark in self._marks.items() if p not in partitions}

    def _check_topic(self) -> None:
        self._topic = self._cluster.topic(self._topic.name)
        check_topic(self._committed.values(), self._topic, self._source.topic.epoch)

    def _check_partitioner(self, records: Sequence[Message]) -> None:
        count = len(self._topic.partitions)
        if not self._warned_of_partitioner and any(
            (key := record.key()) and murmur2(key, count) != record.partition() for record in records
        ):
            self._warned_of_partitioner = True
            log.warning(
                "A producer partitions its keys differently from ours, so its users may be counted twice. "
                "Give it Java's default partitioner (in librdkafka, partitioner=murmur2_random)."
            )
