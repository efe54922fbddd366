"""Running an app in a test: the real handlers and aggregates, with a fake clock and no Kafka."""

import json
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import UUID

import polars as pl
import sqlalchemy as sa

from ..common.errors import ClickstreamError
from ..common.settings import Settings
from ..common.times import Grain, from_ms, now_ms, to_ms
from ..producers import outbox
from ..schemas import ClickEvent, decode
from ..schemas.redaction import redactor_of
from ..schemas.redaction.records import redact_event
from ..schemas.wire.batch import to_batch
from ..schemas.wire.codec import to_record
from .app.aggregates import AggregateProjection, Waiting
from .app.app import App, consumers_of
from .app.attempts import Attempts
from .app.cron import Cron
from .app.declarations import Aggregate, Span, milliseconds
from .app.dispatcher import Dispatcher
from .app.handlers import HandlerProjection
from .app.repartition import Repartitioner, key_text
from .app.runners import take_turn
from .app.work import Lane
from .metrics.aggregate_rows import AggregateRows
from .metrics.definition import Definition
from .runtime.positions import Move, Position
from .runtime.projection import Projection
from .store import Store, tables
from .store.counters import read_counters
from .store.generations import read_generation
from .store.groups import read_groups
from .store.pending_work import SCHEDULED, read_states

__all__ = ["DeadLetter", "TestKit"]

_MOST_ROUNDS = 10_000


class DeadLetter(NamedTuple):
    """An event that a handler or an aggregate gave up on, as `TestKit.dead_letters` lists it."""

    consumer: str
    event: ClickEvent
    error: str
    attempts: int


class TestKit:
    """Runs an app's consumers over a list of events, with a fake clock and no Kafka. Use it in a `with` block.

    The clock starts at `now`, or else at the first event's time. An event that a handler emits to the pipeline's topic
    is given to the app too.
    """

    __test__ = False

    def __init__(self, app: App, settings: Settings | None = None, now: datetime | None = None) -> None:
        self.emitted: list[Any] = []
        """What handlers have emitted. Each is a `ClickEvent`, or a dict as its reader would get it."""
        self.dead_letters: list[DeadLetter] = []
        """The events that were given up on."""
        self.waiting: dict[str, str] = {}
        """Why each aggregate that has raised `TryAgainLater` waits. `run` and `advance` try it again."""
        self._backlogs: dict[AggregateProjection, pl.DataFrame] = {}
        self._folder = tempfile.TemporaryDirectory(prefix="clickstream-test-")
        self._settings = (settings or Settings()).replace(data_dir=Path(self._folder.name), store={"url": None})
        self._store, self._now, self._offset = Store(self._settings), now and to_ms(now, self._settings.zone), 0
        self._projections: list[tuple[Projection, _FirstStep | None]] = []
        self._dispatchers: list[Dispatcher] = []
        self._jobs: list[Cron] = []
        for consumer in consumers_of(app):
            if isinstance(consumer, Aggregate):
                self._backlogs[AggregateProjection(self._settings, self._store, consumer, clock=self._clock)] = (
                    pl.DataFrame()
                )
                continue
            unlimited = consumer.model_copy(update={"rate": None})
            self._dispatchers.append(
                dispatcher := Dispatcher(self._settings, self._store, unlimited, self._clock, _Here)
            )
            if consumer.patterns:
                first_step = _FirstStep(self._settings, self._store, consumer, self._clock) if consumer.key else None
                self._projections.append((HandlerProjection(self._settings, self._store, dispatcher), first_step))
                dispatcher.claim([0])
            else:
                self._jobs.append(Cron(self._settings, self._store, dispatcher))

    @property
    def now(self) -> datetime:
        """The time on the fake clock."""
        return from_ms(self._clock())

    def run(self, events: Iterable[ClickEvent]) -> Self:
        """Send the events in order. The clock moves on to each one's time; one given no time happens now."""
        for event in events:
            if "timestamp" not in event.model_fields_set:
                event = event.model_copy(update={"timestamp": self.now})
            self._now = to_ms(event.timestamp) if self._now is None else self._now
            self._advance_to(to_ms(event.timestamp))
            self._settle([redact_event(redactor_of(self._settings.redact), event)])
        return self

    def advance(self, by: Span) -> Self:
        """Move the clock, stopping for each timer, retry and cron job on the way."""
        self._advance_to(self._clock() + milliseconds(by))
        self._count_backlogs()
        self._settle([])
        return self

    def state(self, handler: str, user_id: str | int | UUID) -> Any:
        """A handler's `ctx.state` for a user or, if the handler has `key=`, for a key."""
        key = key_text(user_id) or ""
        with self._store.snapshot() as connection:
            return json.loads(read_states(connection, self._generation(connection, handler), [key]).get(key, "{}"))

    def sums(self, aggregate: str) -> dict[str, float]:
        """An aggregate's sum for each value, over all time."""
        return dict(sorted((row["value"], row["sum"]) for row in self.rows(aggregate)))

    def rows(self, aggregate: str, every: Grain | None = None) -> list[dict[str, Any]]:
        """The rows of `stats --by`, the largest sum first: over all time or, with `every`, in each bucket."""
        with self._store.snapshot() as connection:
            generation = read_generation(connection, self._generation(connection, aggregate))
            if not any(projection.name == aggregate for projection in self._backlogs):
                return []
            definition = Definition.stored(generation)
            if every not in (None, "hour", "day") and not (every == "minute" and definition.window.minutes):
                raise ClickstreamError(f'{aggregate} has no rows by {every!r}. Only every="minute" keeps minutes.')
            rows = AggregateRows(partial(read_counters, connection, generation.id), definition)
            return rows.in_each(every, sys.maxsize) if every else rows.in_all(["day"], sys.maxsize)

    def close(self) -> None:
        """Delete the temporary store. Leaving the `with` block does this."""
        self._store.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _clock(self) -> int:
        self._now = now_ms() if self._now is None else self._now
        return self._now

    def _generation(self, connection: sa.Connection, name: str) -> int:
        if not (group := read_groups(connection).get(self._settings.group(name))):
            raise ClickstreamError(f"The app has no consumer {name!r}.")
        return group.generation

    def _advance_to(self, instant: int) -> None:
        self._settle([])
        while (wake := self._next_wake()) is not None and wake <= instant:
            self._now = wake
            self._settle([])
        self._now = max(instant, self._clock())

    def _next_wake(self) -> int | None:
        work = tables.work.c
        with self._store.snapshot() as connection:
            due = connection.scalar(
                sa.select(sa.func.min(work.due)).where(work.status == SCHEDULED, work.due > self._now)
            )
        wakes = [due, *(dispatcher.lanes.next_wake() for dispatcher in self._dispatchers)]
        return min((wake for wake in wakes if wake is not None and wake > self._clock()), default=None)

    def _settle(self, events: Sequence[ClickEvent]) -> None:
        """Until nothing more happens at this instant."""
        for _ in range(_MOST_ROUNDS):
            if events:
                self._apply(events)
            for job in self._jobs:
                job.tick()
            for dispatcher in self._dispatchers:
                dispatcher.tick({0: self._clock()}, at_once=True)
            events = self._relay()
            if not events and not any(dispatcher.attempts.outcomes for dispatcher in self._dispatchers):
                return
        raise ClickstreamError("The app does not come to rest: a handler keeps causing events or timers for itself.")

    def _apply(self, events: Sequence[ClickEvent]) -> None:
        start, self._offset = self._offset, self._offset + len(events)
        frame = pl.DataFrame(to_batch(list(map(to_record, events))))
        frame = frame.with_columns(partition=pl.lit(0, pl.Int32), offset=pl.int_range(start, self._offset))
        end = Position(0, "test", self._offset)
        for projection, first_step in self._projections:
            given = first_step.passed_on(frame, end) if first_step else frame
            projection.apply(given, [Move(0, projection.positions().get(0), end)])
            projection.tick({})
        self._backlogs = {p: pl.concat([backlog, frame], how="diagonal") for p, backlog in self._backlogs.items()}
        self._count_backlogs()

    def _count_backlogs(self) -> None:
        for projection, backlog in self._backlogs.items():
            projection.tick({})
            if not len(backlog):
                continue
            try:
                projection.apply(backlog, [Move(0, projection.positions().get(0), Position(0, "test", self._offset))])
                self.waiting.pop(projection.name, None)
                self._backlogs[projection] = backlog.clear()
            except Waiting as waiting:
                self.waiting[projection.name] = str(waiting)
                self._backlogs[projection] = backlog.filter(pl.col("offset") >= projection.positions()[0].offset)

    def _relay(self) -> list[ClickEvent]:
        with self._store.transaction() as connection:
            rows = sorted(connection.execute(outbox.table.delete().returning(outbox.table)), key=lambda row: row.id)
        again = []
        for row in rows:
            headers = dict(json.loads(row.headers))
            event = json.loads(row.value) if "content-type" in headers else decode(row.value)
            if row.topic == self._settings.dead_letter_topic:
                name = headers["dlq-group"].removeprefix(self._settings.group(""))
                self.dead_letters.append(DeadLetter(name, event, headers["dlq-error"], int(headers["dlq-attempts"])))
            else:
                self.emitted.append(event)
                again += [event] if row.topic == self._settings.topic.name else []
        return again


class _FirstStep(Repartitioner):
    """Hands on what it would send to the handler's topic."""

    def passed_on(self, events: pl.DataFrame, end: Position) -> pl.DataFrame:
        self._sent = events.clear()
        self.apply(events, [Move(0, self.positions().get(0), end)])
        return self._sent

    def _send(self, events: pl.DataFrame, epoch: int) -> None:
        self._sent = events


class _Here:
    """Runs lanes at once, while the test waits. On a thread, since an async test's own has an event loop already."""

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts

    def submit(self, lanes: Sequence[Lane]) -> None:
        thread = threading.Thread(target=self._run, args=(lanes,))
        thread.start()
        thread.join()

    def close(self) -> None:
        pass

    def _run(self, lanes: Sequence[Lane]) -> None:
        for lane in lanes:
            while take_turn(self._attempts, lane):
                pass
