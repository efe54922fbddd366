"""Bringing the archive up to some offsets, whether or not it has workers."""

import threading
import time
from collections.abc import Mapping

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...consumers.archive.projection import archive_projection
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.members import end_offsets
from ...consumers.runtime.positions import Position, unreached
from ...consumers.runtime.worker import Worker

_PATIENCE_SECONDS = 2


def catch_up_archive(settings: Settings, stop: threading.Event, goal: Mapping[int, Position] | None = None) -> None:
    """To `goal`, or to all that Kafka has now. Its own workers may take a minute, so this soon reads beside them."""
    projection = archive_projection(settings.replace(archive={"commit_every": settings.worker.commit_every}))
    if goal is None:
        groups = Groups(settings)
        topic = groups.cluster.topic(settings.topic.name)
        epoch = groups.epoch(topic, projection.positions().values())
        goal = {partition: Position(epoch, topic.id, end) for partition, end in end_offsets(settings).items()}

    def has_caught_up(_offsets: object = None) -> bool:
        positions = projection.positions()
        if any(p in goal and at.epoch == goal[p].epoch and at[:2] != goal[p][:2] for p, at in positions.items()):
            raise ClickstreamError("The archive came from another topic.\nCheck archive.url.")
        if (behind := unreached(positions, goal)) and projection.paused:
            raise ClickstreamError(
                "The archive is paused, and lacks records that are needed.\nRun `clickstream groups resume archive`."
            )
        return not behind

    patience = time.monotonic() + _PATIENCE_SECONDS
    while not has_caught_up():
        if stop.wait(0.2):
            raise ClickstreamError("Interrupted. Run the command again.")
        if time.monotonic() > patience:
            Groups(settings).require_store(projection.group)
            Worker(settings, projection, None, alone=True).run(stop, has_caught_up)
