"""An aggregate: a user's function on the metrics' counters, duplicates and generations."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import sqlalchemy as sa

from ...common.errors import Unavailable
from ...common.settings import Settings
from ...common.times import now_ms
from ...producers import outbox
from ...schemas.wire.addressing import meant_for
from ...schemas.wire.avro import FIELDS
from ...schemas.wire.records import KafkaRecord
from ..enrichment import Enricher, are_bots
from ..metrics.counting import Changes
from ..metrics.counting_projection import Counted, CountingProjection
from ..metrics.definition import Definition
from ..metrics.measuring import countable
from ..metrics.minutes import expire_minutes, first_kept
from ..metrics.users import count_users
from ..runtime import instruments
from ..runtime.dead_letters import FailureRun, failure_record
from ..runtime.positions import Move
from ..state.duplicates import EventIds, last_uncounted
from ..store import Store
from ..store.generations import read_generation, redefine
from ..store.groups import lock_group, report_trouble
from .app import App, consumers_of
from .declarations import Aggregate
from .events import event_of, matching
from .loading import load_app
from .pairs import evaluate

log = logging.getLogger(__name__)

_TROUBLE_SECONDS = 45


class Waiting(Unavailable):
    """An aggregate has raised `TryAgainLater`. The worker loop waits it out like any other outage."""


class _Tally(NamedTuple):
    changes: Changes
    sums: pl.DataFrame
    """A row for each event and value."""
    dead_letters: list[KafkaRecord]
    moves: Sequence[Move]


class AggregateProjection(CountingProjection):
    columns = FIELDS
    kind = "aggregate"

    def __init__(
        self,
        settings: Settings,
        store: Store,
        aggregate: Aggregate,
        pinned: int | None = None,
        allow_dead_letters: bool = False,
        clock: Callable[[], int] = now_ms,
    ) -> None:
        self.name, self.code, self.window = aggregate.name, aggregate.code, aggregate.window
        self._aggregate, self._clock = aggregate, clock
        self._failure_run = None if allow_dead_letters else FailureRun(f"make {self.name} raise", "Mend it")
        self._expired_at: int | None = None
        self._reason: str | None = None  # Why the last batch was not counted to its end.
        super().__init__(settings, store, pinned)
        if not pinned:
            self._declare_window()

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        """After a `TryAgainLater` it commits the events before that one, and raises `Waiting`."""
        self._expire_minutes()
        if not len(events):
            return super().apply(events, moves)
        earlier, self._reason = self._reason, None
        super().apply(events, moves)
        trouble = f"{self.name} is waiting, and skips nothing. {self._reason}" if self._reason else ""
        if (trouble or earlier) and not self._pinned:
            with self._store.transaction() as connection:
                report_trouble(connection, self.group, trouble, _TROUBLE_SECONDS if trouble else 0)
        if trouble:
            raise Waiting(trouble)
        if earlier:
            log.info("%s goes on.", self.name)

    def tick(self, read_until: Mapping[int, int]) -> None:
        self._expire_minutes()
        if self._definition.window.users:
            super().tick(read_until)

    def _declare_window(self) -> None:
        """So that `stats` and `doctor` can tell that the numbers do not keep what the code asks for."""
        if self.window == (self._definition.declared or self._definition.window):
            return
        with self._store.transaction() as connection:
            generation = read_generation(connection, lock_group(connection, self.group).generation)
            stored = Definition.stored(generation)
            declared = None if self.window == stored.window else self.window
            redefine(connection, generation.id, stored.model_copy(update={"declared": declared}).model_dump_json())
        self.positions()

    def _expire_minutes(self) -> None:
        """Each hour, also if this generation has none: the one that a revert goes back to may."""
        now = self._clock()
        if (hour := first_kept(self._definition, self._settings, now)) != self._expired_at:
            with self._store.transaction(long=True) as connection:
                expire_minutes(connection, self._settings, self.group, now)
            self._expired_at = hour
            self.positions()

    def _count(self, events: pl.DataFrame, moves: Sequence[Move]) -> Counted | None:
        if moves and not len(events):
            return None
        inbox = self._open_inbox({move.partition for move in moves}) if self._definition.window.users else None
        changes, sums, dead_letters = self._changes(), None, []
        if len(events):
            changes, sums, dead_letters, moves = self._count_events(events.with_row_index("row"), moves)
        if inbox:
            count_users(sums, inbox, self._state, changes)

        def write(connection: sa.Connection) -> None:
            outbox.add_records(connection, dead_letters)
            if inbox:
                inbox.write(connection)

        return Counted(changes.frame(), write, moves)

    def _count_events(self, given: pl.DataFrame, moves: Sequence[Move]) -> _Tally:
        changes, epoch, window = self._changes(), moves[0].end.epoch, self._definition.window
        ours = matching(meant_for(self.name, given), self._aggregate.patterns)
        events = countable(ours, changes, epoch)
        is_wanted = np.ones(len(events), bool) if self._definition.count_bots else ~are_bots(events)
        pairs, failures, postponed = evaluate(self._aggregate, window, events.filter(is_wanted), self._failure_run)
        if postponed:
            self._reason, moves = postponed.reason, _moves_before(given[postponed.row :], moves)
            changes = self._changes()
            events = countable(ours.filter(pl.col("row") < postponed.row), changes, epoch)

        # Duplicates are told among the events that did not fail. So the first sound copy counts, such as a mended
        # one, whether it comes in the batch of the one that failed or in a later batch.
        has_failed = pl.col("row").is_in(list(failures))
        sound = events.filter(~has_failed) if failures else events
        sound = sound.with_columns(duplicates=~EventIds(self._state, sound).are_new())
        changes.add_totals(sound.select("duplicates", site="site_code", time="timestamp"), ["duplicates"])

        def with_events(rows: pl.DataFrame) -> pl.DataFrame:
            theirs = events.select("user_id", site_name="site", site="site_code", time="timestamp")
            return rows.hstack(theirs[events["row"].search_sorted(rows["row"])])

        pairs = pairs.join(sound.filter("duplicates").select("row"), "row", "anti")
        pairs = pairs.with_columns(aggregate=Enricher(pairs, None).column("value"))
        sums = with_events(pairs.group_by("row", "aggregate").agg(pl.col("whole", "billionths").cast(pl.Int128).sum()))
        changes.add_sums(sums)
        if window.has_numbers:
            changes.add_numbers(with_events(pairs))
        dead_letters = self._dead_letters(events.filter(has_failed), failures, epoch) if failures else []
        return _Tally(changes, sums, dead_letters, moves)

    def _dead_letters(self, failed: pl.DataFrame, errors: Mapping[int, str], epoch: int) -> list[KafkaRecord]:
        failed = last_uncounted(self._state, failed)
        if not len(failed):
            return []
        example = errors[failed["row"][0]]
        log.warning("%s raised on %d event(s), which are dead-lettered, such as: %s", self.name, len(failed), example)
        instruments.DEAD_LETTERS.labels(self.group, "aggregate_failed").inc(len(failed))
        rows = failed.select(*FIELDS, "partition", "offset").iter_rows()
        return [
            failure_record(self._settings, self.group, event_of(row), (epoch, *row[-2:]), "aggregate_failed", error)
            for row, error in zip(rows, map(errors.__getitem__, failed["row"]), strict=True)
        ]


def _moves_before(left: pl.DataFrame, moves: Sequence[Move]) -> list[Move]:
    """Each partition stops at the first of its events that are left. Its worker finds the mark for that."""
    firsts = dict(left.group_by("partition").agg(pl.min("offset")).rows())
    cut = (
        move._replace(end=move.end._replace(offset=firsts[move.partition]), mark=None)
        if move.partition in firsts
        else move
        for move in moves
    )
    return [move for move in cut if move.end != move.start]


def aggregates_of(app: App | str | None) -> dict[str, Aggregate]:
    """By name. No app has none."""
    consumers = () if app is None else consumers_of(load_app(app) if isinstance(app, str) else app)
    return {each.name: each for each in consumers if isinstance(each, Aggregate)}
