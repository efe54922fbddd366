"""Running a handler with `key=`. It reads a topic of its own, which its first step fills from the pipeline's."""

import threading
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter

import numpy as np
import polars as pl
from confluent_kafka import Message

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.topics import create_topic, like_the_pipelines
from ...common.settings import Settings
from ...common.times import now_ms
from ...schemas.registry.client import Registry
from ...schemas.wire.batch import Decoded
from ..runtime.groups import Groups
from ..runtime.members import end_offsets, has_drained
from ..runtime.positions import Conflict, Move, Position, has_reached, offsets_in
from ..store import Store
from .dispatcher import Dispatcher
from .handlers import HandlerProjection
from .repartition import Repartitioner

_LOOK_SECONDS = 0.5
_MOST_PASSED = 10_000


def make_keyed_topic(settings: Settings, name: str) -> None:
    """Like the pipeline's, unless it exists."""
    cluster = Cluster(settings)
    like = like_the_pipelines(settings, name, len(cluster.topic(settings.topic.name).partitions))
    if not settings.topic.manage and name not in cluster.metadata().topics:
        raise ClickstreamError(
            f"A handler with key= needs the topic {name}, and topic.manage is false.\n"
            f"Ask the cluster's owners to create it with {like.partitions} partition(s), cleanup.policy=delete and "
            f"the retention of {settings.topic.name}, and to let this user read and write it."
        )
    create_topic(cluster, like)


class KeyedProjection(HandlerProjection):
    """The second step. Making one also makes its topic, and fixes where it starts there."""

    def __init__(self, settings: Settings, store: Store, dispatcher: Dispatcher, first_step: Repartitioner) -> None:
        super().__init__(settings, store, dispatcher)
        self.start, self._first_step, self._cluster = "beginning", first_step, Cluster(settings)
        self._failure: BaseException | None = None
        self._goal: dict[int, int] | None = None
        self._looked_at = 0.0
        self._awaited: tuple[int, dict[int, int]] | None = None  # A time, and where the pipeline's topic then ended.
        self._passed = deque[tuple[int, int]](maxlen=_MOST_PASSED)
        """Pairs of times: by the first, all that was sent before the second had reached this handler's topic."""
        make_keyed_topic(settings, dispatcher.source.topic or "")
        if not self.positions():
            self._begin_at_end()

    @contextmanager
    def fed(self, run_first_step: Callable[[threading.Event], None]) -> Iterator[None]:
        """The first step runs meanwhile, on a thread of its own. If it stops, so does this one."""

        def run() -> None:
            try:
                run_first_step(ended)
            except BaseException as error:
                self._failure = error

        ended = threading.Event()
        (thread := threading.Thread(target=run, name=self._first_step.group, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join(self._settings.shutdown_timeout.total_seconds() / 5)

    def decode(self, records: Sequence[Message], epoch: int, registry: Registry | None) -> Decoded:
        decoded = super().decode(records, epoch, registry)
        keys = pl.Series([key and key.decode(errors="replace") for key in map(Message.key, records)], dtype=pl.String)
        keys = keys[np.delete(np.arange(len(records)), list(decoded.unreadable))]
        return decoded._replace(events=decoded.events.with_columns(key=keys))

    def tick(self, read_until: Mapping[int, int]) -> None:
        """A timer also waits for the events that were sent before it and are still in the first step."""
        if self._failure:
            raise self._failure
        if read_until and time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._look_at_first_step()
        counts = {p: bisect_right(self._passed, until, key=itemgetter(0)) for p, until in read_until.items()}
        super().tick({p: self._passed[count - 1][1] if count else 0 for p, count in counts.items()})

    def forget(self, partitions: Collection[int]) -> None:
        self._passed.clear()  # The first step may have been taken back.
        super().forget(partitions)

    def drain_goal(self, ends: Mapping[int, int]) -> Mapping[int, int] | None:
        if self._goal is None and has_drained(self._store, self._first_step, self._first_offsets(), ends):
            self._goal = end_offsets(self._settings, self.source)
        return self._goal

    def _begin_at_end(self) -> None:
        """Before the first step sends anything. What the topic holds already was for a handler that is gone."""
        topic = self._cluster.topic(self.source.topic or "")
        epoch, ends = Groups(self._settings).epoch(topic, (), self.source), end_offsets(self._settings, self.source)
        with suppress(Conflict):  # Another worker has.
            self.apply(pl.DataFrame(), [Move(p, None, Position(epoch, topic.id, end)) for p, end in ends.items()])

    def _look_at_first_step(self) -> None:
        self._looked_at = time.monotonic()
        if self._awaited is None:
            now, topic = now_ms(), self._cluster.topic(self._settings.topic.name)
            self._awaited = now, self._cluster.end_offsets(topic.name, topic.partitions)
        if has_reached(self._first_offsets(), self._awaited[1]):
            self._passed.append((now_ms(), self._awaited[0]))
            self._awaited = None

    def _first_offsets(self) -> dict[int, int]:
        return offsets_in(self._first_step.positions(), self._settings.topic.epoch)
