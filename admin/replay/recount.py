"""Counting some days again, once events of theirs have been removed from the archive or changed in it.

It is a replay whose generation begins as a copy of the served one. The days are counted in a store of their own, up
to the copy's offsets, and take the place of the copy's. The copy then catches up and is served, as any replay's is.
"""

import shutil
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import sqlalchemy as sa
from deltalake import DeltaTable

from ...analytics.queries.engine import connect
from ...analytics.verification.whole_days import first_whole_day
from ...common.backoff import Backoff
from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import HOUR, from_ms
from ...consumers.app.aggregates import AggregateProjection, Waiting, aggregates_of
from ...consumers.app.app import App
from ...consumers.app.declarations import Aggregate
from ...consumers.archive.contents import open_with_contents
from ...consumers.archive.table import Archive
from ...consumers.erasure.filter import Erased
from ...consumers.metrics.counting_projection import CountingProjection
from ...consumers.metrics.definition import Definition, replay_command
from ...consumers.metrics.outdated import counting_groups
from ...consumers.metrics.projection import MetricsProjection
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.positions import Move, OffsetRange, Position, unreached
from ...consumers.store import Store
from ...consumers.store.generations import (
    Freeze,
    Generation,
    add_copy,
    drop_state,
    drop_unused_generations,
    earlier_freezes,
    freeze_generation,
    read_generation,
    redefine,
)
from ...consumers.store.groups import begin_group, lock_group, read_groups, update_group
from ...consumers.store.inbox import make_homes, read_versions
from ...consumers.store.offsets import ranges_read, read_positions
from ...consumers.store.splicing import Splicer
from ...consumers.tables.views import in_ranges
from .archive_lag import catch_up_archive
from .extent import Extent, find_extent, in_hours
from .from_archive import count_epoch
from .switch import INTERRUPTED, Filler, switch

NO_CODE = "Its code was not given"
"""Begins the reason for an aggregate that only needs its app to be named."""
_SCRATCH = "recount-"
# Only an aggregate's workers say which of its minutes are kept.
_KEEPING_MINUTES = {"minute_retention": timedelta(days=365_000)}


def recount(
    settings: Settings,
    hours: Collection[int],
    stop: threading.Event,
    *,
    app: App | str | None = None,
    only: Collection[str] | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Make the metrics and the aggregates of `app` follow the archive, where events of these UTC hours have changed.

    Workers must already drop or change the same events. It can be run again at any time, and begins afresh.
    Groups that are not among `only` are not touched.
    `groups` has the days of each that were counted and left, and `left` the reason for each that could not be.
    """
    Groups(settings).require_store(settings.group("metrics"))
    aggregates, left, done = aggregates_of(app), not_recountable(settings, app), {}
    for folder in settings.data_dir.glob(f"queries/{_SCRATCH}*"):  # A recount that was killed leaves its store.
        shutil.rmtree(folder, ignore_errors=True)
    with Store(settings) as store:
        with store.snapshot() as connection:
            names = [n for n in counting_groups(connection, settings) if only is None or settings.group(n) in only]
        had_replay = {name: _keep_only_served(store, settings.group(name), stop) for name in names}
        for name in (name for name in names if name == "metrics" or name in aggregates.keys() - left.keys()):
            job = Recount(settings, store, aggregates.get(name), stop, progress)
            done[name] = job.run(hours) | {"dropped_replay": had_replay[name]}
    if stop.is_set():
        raise ClickstreamError(INTERRUPTED)
    return {"groups": done, "left": left}


def not_recountable(settings: Settings, app: App | str | None = None) -> dict[str, str]:
    """The aggregates that `recount` leaves as they are, each with the reason."""
    aggregates, left = aggregates_of(app), {}
    with Store(settings) as store, store.snapshot() as connection:
        for name, group in counting_groups(connection, settings).items():
            code = Definition.stored(read_generation(connection, group.generation)).code
            if name == "metrics" or (name in aggregates and aggregates[name].code == code):
                continue
            if group.dropped and name not in aggregates:
                left[name] = f"{group.app} no longer has it. Run `clickstream groups delete {name}`."
            else:
                why = "Its code has changed" if name in aggregates else NO_CODE
                left[name] = f"{why}. Run `{replay_command(group)}`."
    return left


def _keep_only_served(store: Store, name: str, stop: threading.Event) -> bool:
    """Returns whether an ordinary replay was unfinished."""
    with store.transaction() as connection:
        group = lock_group(connection, name)
        served, begun = (read_generation(connection, n) for n in (group.generation, group.building or group.generation))
        update_group(connection, name, previous=None, building=None, held_until=0)
    drop_unused_generations(store, name, stop)
    return not begun.is_copy_of(served)


class Recount:
    """Of the metrics, or of one aggregate. It needs Kafka only where workers move on meanwhile."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        aggregate: Aggregate | None,
        stop: threading.Event,
        progress: Progress = no_progress,
    ) -> None:
        self._settings = settings.replace(worker=_KEEPING_MINUTES)
        self._store, self._aggregate, self._stop, self._progress = store, aggregate, stop, progress
        self._name = aggregate.name if aggregate else "metrics"
        self._group = settings.group(self._name)

    def run(self, hours: Collection[int]) -> dict[str, Any]:
        with self._store.snapshot() as connection:
            served = read_groups(connection)[self._group].generation
            if not hours or not read_positions(connection, served):
                return {"days": [], "left_days": [], "whole_from": None}
        copy = self._copy()
        with self._store.snapshot() as connection:
            positions, spans = read_positions(connection, copy.id), ranges_read(connection, copy.id)
        catch_up_archive(self._settings, self._stop, positions)

        definition, (table, contents) = Definition.stored(copy), open_with_contents(Archive(self._settings))
        with self._store.snapshot() as connection:
            whole = first_whole_day(connection, copy, definition, contents.lacking(spans), contents.expired_before)
        with connect(self._settings, table=table) as archive:
            extent = find_extent(archive, in_ranges(spans), definition, hours, whole)
        if extent.days:
            self._replace_days(copy, table, spans, extent)
        self._serve(copy)

        def dates(days: Collection[int]) -> list[str]:
            return [f"{from_ms(day, definition.zone):%Y-%m-%d}" for day in sorted(days)]

        whole_from = None if whole is None else dates([whole])[0]
        return {"days": dates(extent.days), "left_days": dates(extent.left_days), "whole_from": whole_from}

    def _copy(self) -> Generation:
        """The served generation as one snapshot has it, and with its inbox applied."""
        with self._store.transaction() as connection:
            served = lock_group(connection, self._group).generation
            copy = read_generation(connection, add_copy(connection, served))
            update_group(connection, self._group, previous=None, building=copy.id, held_until=0)
        self._progress(f"Copying {self._name}", 0, None)
        with self._store.snapshot(long=True) as snapshot:
            copy = copy._replace(definition=read_generation(snapshot, served).definition)  # Minutes may have expired.
            self._splicer(copy).copy(snapshot, served)
        with self._transaction(copy) as connection:
            redefine(connection, copy.id, copy.definition)
        self._projection(self._store, copy.id).apply_inbox()
        return copy

    def _replace_days(
        self, copy: Generation, table: DeltaTable | None, spans: Sequence[OffsetRange], extent: Extent
    ) -> None:
        with self._store.transaction() as connection:
            make_homes(connection, copy.id, max(span.partition for span in spans) + 1)
            homes, freezes = len(read_versions(connection, copy.id)), earlier_freezes(connection, copy.id)
        (parent := self._settings.data_dir / "queries").mkdir(parents=True, exist_ok=True)
        with (
            TemporaryDirectory(prefix=_SCRATCH, dir=parent) as folder,
            Store(self._settings.replace(data_dir=folder, store={"url": None})) as scratch,
        ):
            with scratch.transaction() as connection:
                kind = "aggregate" if self._aggregate else "metrics"
                fresh = begin_group(connection, self._group, kind, copy.definition).generation
                make_homes(connection, fresh, homes)
            # Each freeze takes effect at the offsets at which it did, so that what came later is again left out.
            projection, reached = self._projection(scratch, fresh), {}
            for freeze in _of_hours([*freezes, *filter(None, [copy.freeze])], extent.read):
                self._count(projection, table, spans, extent.read, freeze.counted, reached)
                with scratch.transaction() as connection:
                    freeze_generation(connection, fresh, freeze, None)
            self._count(projection, table, spans, extent.read, spans, reached)

            with self._store.snapshot(long=True) as snapshot:
                self._splicer(copy).drop_days(snapshot, extent.days, extent.state)
            with scratch.snapshot() as snapshot:
                self._splicer(copy).add_days(snapshot, fresh, extent.days, extent.state)
        if copy.freeze:
            drop_state(self._store, copy.id, (copy.freeze.before - Definition.stored(copy).lead_in) // HOUR, self._stop)

    def _count(
        self,
        projection: CountingProjection,
        table: DeltaTable | None,
        spans: Sequence[OffsetRange],
        hours: Collection[int],
        until: Sequence[OffsetRange],
        reached: dict[tuple[int, int], int],
    ) -> None:
        """The records of these spans and hours, from where each epoch's partitions have `reached` to `until`'s ends."""
        which, backoff = f"{in_ranges(spans)} AND {in_hours(hours)}", Backoff(self._stop)
        progress = partial(self._progress, f"Recounting {self._name}")
        nobody = Erased(self._settings)  # The numbers follow the archive as it is, which is what `verify` compares.
        for epoch in sorted({span.epoch for span in until}):
            goals = {span.partition: Position(epoch, "", span.end) for span in sorted(until) if span.epoch == epoch}
            at = projection.positions()
            moves = [Move(p, at.get(p), Position(epoch, "", reached.get((epoch, p), 0))) for p in goals]
            projection.apply(pl.DataFrame(), moves)
            while unreached(at := projection.positions(), goals):
                if self._stop.is_set():
                    raise ClickstreamError(INTERRUPTED)
                try:
                    count_epoch(self._settings, table, projection, nobody, goals, lambda _: which, self._stop, progress)
                except Waiting as error:
                    backoff.wait(error)
            reached.update({(epoch, p): at[p].offset for p in goals})

    def _serve(self, copy: Generation) -> None:
        with self._transaction(copy) as connection:
            group = lock_group(connection, self._group)
            is_served = read_positions(connection, group.generation) == read_positions(connection, copy.id)
            if is_served:
                switch(connection, group, copy.id, keep_previous=False)
        if is_served:
            return drop_unused_generations(self._store, self._group, self._stop)
        filler = Filler(self._settings, self._store, self._stop, self._progress, group=self._aggregate or "metrics")
        filler.fill_and_switch(copy.id, keep_previous=False)

    def _splicer(self, copy: Generation) -> Splicer:
        return Splicer(partial(self._transaction, copy, shared=True), copy.id)

    @contextmanager
    def _transaction(self, copy: Generation, *, shared: bool = False) -> Iterator[sa.Connection]:
        if self._stop.is_set():
            raise ClickstreamError(INTERRUPTED)
        with self._store.transaction() as connection:
            if lock_group(connection, self._group, shared=shared).building != copy.id:
                raise ClickstreamError(f"Another replay of {self._group} has taken the place of this one.")
            yield connection

    def _projection(self, store: Store, generation: int) -> CountingProjection:
        """The events that an aggregate fails on have had their dead letters, so new ones go with the scratch store."""
        if self._aggregate:
            return AggregateProjection(self._settings, store, self._aggregate, generation, allow_dead_letters=True)
        return MetricsProjection(self._settings, store, generation)


def _of_hours(freezes: Sequence[Freeze], hours: Collection[int]) -> Iterator[Freeze]:
    """Those that were the first to freeze any of these hours."""
    for earlier, freeze in zip([0, *(freeze.before for freeze in freezes)], freezes, strict=False):
        if earlier < freeze.before and any(earlier // HOUR <= hour <= freeze.before // HOUR for hour in hours):
            yield freeze
