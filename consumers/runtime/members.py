"""Running a worker as a member of the metrics or the archive group."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from ...common.backoff import when_available
from ...common.errors import ClickstreamError
from ...common.health import Health
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...common.web import serving
from ..metrics.projection import MetricsProjection
from ..store import Store
from ..store.groups import read_groups
from .groups import check_same_store
from .positions import has_reached
from .projection import Projection
from .sources import PIPELINE, Source
from .worker import Worker


def work_metrics(
    settings: Settings,
    stop: threading.Event,
    *,
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
) -> None:
    """Be one member of the metrics group until `stop` is set or, with `drain`, until it has caught up."""
    options = {"allow_dead_letters": allow_dead_letters, "skip_lost": skip_lost}
    with serving(health := Health(), settings.worker.host, settings.worker.port):
        goal = end_offsets(settings)
        if store := when_available(partial(Store, settings), stop, health):
            with store:
                if projection := when_available(partial(MetricsProjection, settings, store), stop, health):

                    def drained(offsets: Mapping[int, int]) -> bool:
                        return has_drained(store, projection, offsets, goal) and projection.has_settled()

                    run_member(settings, projection, stop, health, drained if drain else None, **options)


def work_archive(settings: Settings, stop: threading.Event, *, drain: bool = False, **options: bool) -> None:
    """Be one member of the archive group until `stop` is set or, with `drain`, until it has caught up."""
    from ..archive.projection import archive_projection
    from ..archive.upkeep import keep_up, upkeep
    from ..tables.building import build_if_due, keep_tables

    with serving(health := Health(), settings.worker.host, settings.worker.port):
        goal = end_offsets(settings)
        if not (projection := when_available(partial(archive_projection, settings), stop, health)):
            return

        def drained(offsets: Mapping[int, int]) -> bool:
            if projection.paused:
                raise _paused(projection)
            return has_reached(offsets, goal)

        ended = threading.Event()
        keepers = [
            threading.Thread(target=keep, args=(settings, ended), daemon=True) for keep in (keep_up, keep_tables)
        ]
        for keeper in keepers:
            keeper.start()
        try:
            run_member(settings, projection, stop, health, drained if drain else None, **options)
        finally:
            ended.set()
            for keeper in keepers:
                keeper.join(settings.shutdown_timeout.total_seconds() / 4)
        if drain and not stop.is_set():
            upkeep(settings, stop)
            build_if_due(settings, stop)


def run_member(
    settings: Settings,
    projection: Projection,
    stop: threading.Event,
    health: Health,
    until: Callable[[Mapping[int, int]], bool] | None,
    **options: bool,
) -> None:
    if worker := when_available(partial(Worker, settings, projection, health, **options), stop, health):
        check_same_store(settings, projection.group)
        worker.run(stop, until)


def end_offsets(settings: Settings, source: Source = PIPELINE) -> dict[int, int]:
    cluster = Cluster(read := source.settings(settings))
    return cluster.end_offsets(read.topic.name, cluster.topic(read.topic.name).partitions)


def has_drained(store: Store, projection: Projection, offsets: Mapping[int, int], goal: Mapping[int, int]) -> bool:
    if projection.paused:
        with store.snapshot() as connection:
            if read_groups(connection)[projection.group].paused:
                raise _paused(projection)
    return has_reached(offsets, goal)


def _paused(projection: Projection) -> ClickstreamError:
    return ClickstreamError(f"{projection.group} is paused. `clickstream groups resume` ends that.")
