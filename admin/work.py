"""Running workers."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from prometheus_client import Counter

from ..common.backoff import when_available
from ..common.cluster import Cluster
from ..common.errors import ClickstreamError
from ..common.health import Health, serving
from ..common.settings import Settings
from ..consumers.metrics.projection import MetricsProjection
from ..consumers.projection import Position, Projection
from ..consumers.store import Store
from ..consumers.store.groups import read_groups
from ..consumers.worker import Worker
from ..producers.simulator import simulate
from .groups import archive_projection, check_same_store

_SIMULATED = Counter("clickstream_simulated_events_total", "Events that the simulator has sent.")


def work_metrics(
    settings: Settings,
    stop: threading.Event,
    *,
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
) -> None:
    """Be one member of the metrics group until `stop` is set or, with `drain`, until it has caught up."""
    with _serving(settings) as health:
        goal = end_offsets(settings)
        if store := when_available(partial(Store, settings), stop, health):
            with store:
                if projection := when_available(partial(MetricsProjection, settings, store), stop, health):
                    until = partial(has_drained, store, projection, goal=goal) if drain else None
                    run_member(settings, projection, stop, health, until, allow_dead_letters, skip_lost)


def work_archive(
    settings: Settings,
    stop: threading.Event,
    *,
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
) -> None:
    """Be one member of the archive group until `stop` is set or, with `drain`, until it has caught up."""
    from ..consumers.archive.upkeep import keep_up, upkeep

    with _serving(settings) as health:
        goal = end_offsets(settings)
        if not (projection := when_available(partial(archive_projection, settings), stop, health)):
            return

        def drained(offsets: Mapping[int, int]) -> bool:
            if projection.paused:
                raise _paused(projection)
            return has_reached(offsets, goal)

        keeper = threading.Thread(target=keep_up, args=(settings, ended := threading.Event()), daemon=True)
        keeper.start()
        try:
            run_member(settings, projection, stop, health, drained if drain else None, allow_dead_letters, skip_lost)
        finally:
            ended.set()
            keeper.join(settings.shutdown_timeout.total_seconds() / 2)
        if drain and not stop.is_set():
            upkeep(settings, stop)


def run_member(
    settings: Settings,
    projection: Projection,
    stop: threading.Event,
    health: Health,
    until: Callable[[Mapping[int, int]], bool] | None,
    allow_dead_letters: bool,
    skip_lost: bool,
) -> None:
    options = {"allow_dead_letters": allow_dead_letters, "skip_lost": skip_lost}
    if worker := when_available(partial(Worker, settings, projection, health, **options), stop, health):
        check_same_store(settings, projection.group)
        worker.run(stop, until)


@contextmanager
def _serving(settings: Settings) -> Iterator[Health]:
    with serving(health := Health(), settings.worker.host, settings.worker.port):
        yield health


def work_simulator(
    settings: Settings,
    stop: threading.Event,
    port: int = 0,
    progress: Callable[[int], None] = lambda sent: None,
    **traffic: Any,
) -> int:
    """`simulate`, serving health and metrics on `worker.host` as it goes."""
    health, counted = Health(), 0

    def report(sent: int) -> None:
        nonlocal counted
        health.turn()
        health.problem = None
        _SIMULATED.inc(sent - counted)
        progress(counted := sent)

    with serving(health, settings.worker.host, port):
        return simulate(settings, stop=stop, progress=report, **traffic)


def end_offsets(settings: Settings) -> dict[int, int]:
    cluster = Cluster(settings)
    return cluster.end_offsets(settings.topic.name, cluster.topic(settings.topic.name).partitions)


def offsets_in(positions: Mapping[int, Position], epoch: int) -> dict[int, int]:
    """An offset of an earlier epoch says nothing of how far the present topic has been read."""
    return {partition: at.offset for partition, at in positions.items() if at.epoch == epoch}


def has_reached(offsets: Mapping[int, int], goal: Mapping[int, int]) -> bool:
    return all(offsets.get(partition, -1) >= end for partition, end in goal.items())


def has_drained(store: Store, projection: Projection, offsets: Mapping[int, int], goal: Mapping[int, int]) -> bool:
    if projection.paused:
        with store.snapshot() as connection:
            if read_groups(connection)[projection.group].paused:
                raise _paused(projection)
    return has_reached(offsets, goal)


def _paused(projection: Projection) -> ClickstreamError:
    return ClickstreamError(f"{projection.group} is paused. `clickstream groups resume` ends that.")
