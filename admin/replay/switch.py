"""Bringing one generation up to date, beside the running workers, and then serving it."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import InitVar, dataclass
from functools import partial

import sqlalchemy as sa

from ...common.errors import ClickstreamError, Unavailable
from ...common.kafka.cluster import Cluster
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import SECOND, now_ms
from ...consumers.app.aggregates import AggregateProjection
from ...consumers.app.app import App, consumers_of
from ...consumers.app.declarations import Aggregate
from ...consumers.app.loading import load_app
from ...consumers.metrics.counting_projection import CountingProjection
from ...consumers.metrics.definition import Definition
from ...consumers.metrics.projection import MetricsProjection
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.members import end_offsets
from ...consumers.runtime.positions import has_reached, offsets_in
from ...consumers.runtime.worker import Worker
from ...consumers.store import Store
from ...consumers.store.generations import drop_unused_generations, read_generation
from ...consumers.store.groups import Group, begin_group, lock_group, read_groups, update_group
from ...consumers.store.offsets import read_positions
from ...producers import outbox
from ...producers.outbox.relay import Relay
from ..groups import mirror_offsets
from .from_archive import count_archived

log = logging.getLogger(__name__)


INTERRUPTED = "Interrupted. Run the command again."

_PASSES = 3
_HOLD = 15 * SECOND


def switch(connection: sa.Connection, group: Group, generation: int, *, keep_previous: bool) -> None:
    previous = group.generation if keep_previous else None
    update_group(connection, group.name, generation=generation, previous=previous, building=None, held_until=0)


def _find_aggregate(settings: Settings, group: str | Aggregate, app: App | str | None) -> Aggregate | None:
    """None for the metrics."""
    if isinstance(group, Aggregate):
        return group
    name = group.removeprefix(settings.group(""))
    if name == "metrics":
        return None
    if name == "archive":
        raise ClickstreamError("The archive has no numbers to rebuild. `replay` alone rebuilds the metrics from it.")
    if app is None:
        raise ClickstreamError(f"{group!r} is not 'metrics'. To rebuild an aggregate, add --app MODULE:APP.")
    (found,) = consumers_of(load_app(app) if isinstance(app, str) else app, [name])
    if not isinstance(found, Aggregate):
        raise ClickstreamError(f"{name} has no numbers to rebuild. `offsets reset` has a handler see events again.")
    return found


@dataclass
class Filler:
    settings: Settings
    store: Store
    stop: threading.Event
    progress: Progress = no_progress
    allow_dead_letters: bool = False
    skip_lost: bool = False
    group: InitVar[str | Aggregate] = "metrics"
    app: InitVar[App | str | None] = None
    """For an aggregate, its code."""

    def __post_init__(self, group: str | Aggregate, app: App | str | None) -> None:
        self.aggregate = _find_aggregate(self.settings, group, app)
        self.name = self.settings.group(self.aggregate.name if self.aggregate else "metrics")
        self.definition = Definition.of(self.settings)
        if self.aggregate:
            self.definition = Definition.of(self.settings, self.aggregate.code, self.aggregate.window)
        groups = Groups(self.settings)
        groups.cluster.topic(self.settings.topic.name)
        groups.require_store(self.name)
        with self.store.transaction() as connection:
            begin_group(
                connection, self.name, "aggregate" if self.aggregate else "metrics", self.definition.model_dump_json()
            )

    def roles(self) -> Group:
        with self.store.snapshot() as connection:
            return read_groups(connection)[self.name]

    def catch_up(self, day: int) -> None:
        """Count the backlog, if no worker does, so that the days before `day` are frozen with all sent for them."""
        topic, goal, group = self.settings.topic, end_offsets(self.settings), self.roles()
        projection, patience = self._projection(group.generation), time.monotonic() + 2
        if group.paused:
            cluster = Cluster(self.settings)
            reached = cluster.first_offsets(topic.name, goal) | offsets_in(projection.positions(), topic.epoch)
            if not has_reached(reached, cluster.offsets_at(topic.name, goal, day)):
                raise ClickstreamError(
                    f"{self.name} is paused, and has yet to read records from days that this would freeze.\n"
                    "Give an earlier day, or resume the group first."
                )
            return projection.apply_inbox()

        def has_caught_up(offsets: Mapping[int, int]) -> bool:
            return has_reached(offsets, goal) and projection.has_settled()

        while not has_caught_up(offsets_in(projection.positions(), topic.epoch)):
            if time.monotonic() > patience:
                return self._run(group.generation, "Catching up", goal, has_caught_up)
            time.sleep(0.1)

    def fill_and_switch(self, generation: int, *, keep_previous: bool = True) -> None:
        goal, passes = end_offsets(self.settings), 0
        if self.roles().paused:
            log.warning("%s stays paused, but the new numbers take in all records up to now.", self.name)

        def switched(offsets: Mapping[int, int]) -> bool:
            nonlocal passes
            # Each pass reads what arrived during the one before, so that little is left for the hold.
            while passes < _PASSES and has_reached(offsets, goal):
                ends, passes = end_offsets(self.settings), passes + 1
                if len(ends) > len(goal):
                    raise ClickstreamError("Partitions were added. Run the command again: it goes on from here.")
                goal.update(ends)
            return passes == _PASSES and self._switch_or_hold(generation, goal, keep_previous)

        try:
            self._run(generation, "Replaying", goal, switched)
        finally:
            with suppress(Unavailable), self.store.transaction() as connection:
                update_group(connection, self.name, held_until=0)
        mirror_offsets(self.settings, self.name)
        log.info("Switched. Dropping older numbers, which is safe to interrupt")
        drop_unused_generations(self.store, self.name, self.stop)
        if self.aggregate:
            with self.store.snapshot() as connection:
                has_dead_letters = outbox.waiting(connection)
            if has_dead_letters:  # Whatever is left after a while is for the app's workers to send.
                patience = threading.Timer(10, (enough := threading.Event()).set)
                patience.start()
                Relay(self.settings, self.store).run(enough, drain=True)
                patience.cancel()

    def _projection(self, generation: int) -> CountingProjection:
        if self.aggregate:
            return AggregateProjection(self.settings, self.store, self.aggregate, generation, self.allow_dead_letters)
        return MetricsProjection(self.settings, self.store, generation)

    def _switch_or_hold(self, generation: int, partitions: Collection[int], keep_previous: bool) -> bool:
        """It is served only once it has read all that the served one has, so that no number steps back."""
        with self.store.transaction() as connection:
            group = lock_group(connection, self.name)
            if generation == group.generation:
                return True
            if generation not in (group.building, group.previous):
                raise ClickstreamError(f"Another replay of {self.name} has taken the place of this one.")
            ours, served = read_positions(connection, generation), read_positions(connection, group.generation)
            if any(partition in partitions and ours[partition] < at for partition, at in served.items()):
                update_group(connection, self.name, held_until=now_ms() + _HOLD)
                return False
            switch(connection, group, generation, keep_previous=keep_previous)
            return True

    def _run(
        self,
        generation: int,
        phase: str,
        goal: Mapping[int, int],
        is_done: Callable[[Mapping[int, int]], bool],
    ) -> None:
        first, finished = None, False
        with self.store.snapshot() as connection:
            group = read_groups(connection)[self.name]
            found, served = read_generation(connection, generation), read_generation(connection, group.generation)
        is_new = generation == group.building and not found.is_copy_of(served)
        projection, progress = self._projection(generation), partial(self.progress, f"{phase} from the archive")
        count_archived(self.settings, projection, found, is_new, self.stop, progress)

        def until(offsets: Mapping[int, int]) -> bool:
            nonlocal first, finished
            reached = sum(min(offsets.get(partition, 0), end) for partition, end in goal.items())
            first = reached if first is None else first
            self.progress(phase, reached - first, sum(goal.values()) - first)
            return (finished := projection.has_settled() and is_done(offsets))

        options = {"allow_dead_letters": self.allow_dead_letters, "skip_lost": self.skip_lost}
        if not self.stop.is_set():
            Worker(self.settings, projection, None, alone=True, **options).run(self.stop, until)
        if not finished:
            raise ClickstreamError(
                "Interrupted. The same numbers are served; run the command again to go on from here."
            )
