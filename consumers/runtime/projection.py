"""What the worker loop asks of anything that it feeds."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Literal

import polars as pl
from confluent_kafka import Message

from ...common.kafka.cluster import Cluster
from ...schemas.registry.client import Registry
from ...schemas.wire.batch import Decoded, decode_batch
from ..erasure.filter import Erased
from ..erasure.topic import read_list
from .positions import Move, Position
from .sources import PIPELINE


class Projection(ABC):
    """Owns a store, and leaves reading Kafka to the loop. Any method may raise `Unavailable`."""

    group: str
    store_id: str
    columns: Sequence[str]
    """The event fields that it needs, beside `partition` and `offset`."""
    source = PIPELINE
    """The topic that it reads."""
    paused = False
    """Whether it wanted no records when it last gave its positions."""
    start: Literal["beginning", "end"] | int = "beginning"
    """Where a new group starts. A number is a time of sending."""
    commit_every: timedelta | None = None
    """For one whose commits are costly, how long records may wait. By default, `worker.commit_every`."""
    tick_every = 0.5
    """The seconds that a poll may keep it waiting for its next `tick`."""
    partition_count = 1
    """Of the whole topic. The loop sets it before it asks for positions."""
    topic_id = ""
    """Kafka's id of the topic. The loop sets it with `partition_count`."""
    unreadable_remedy = "If their producer is newer, upgrade this worker"
    """What to do when nearly all records cannot be decoded."""
    commands = "`work` or `replay`"
    """Those that run it, for a message that names one of their options."""
    filtered_by: int | None = None
    """The length of the list of erasures that its events have passed. It commits none if its store knows of more."""

    @abstractmethod
    def positions(self) -> dict[int, Position]:
        """Where each partition stands in the store."""

    @abstractmethod
    def marks(self) -> dict[int, tuple[Position, int]]:
        """Each position that has a mark, with it."""

    @abstractmethod
    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        """Store the events' results and make the moves, all or nothing. Each partition is in offset order."""

    @abstractmethod
    def forget(self, partitions: Collection[int]) -> None:
        """Drop whatever is held in memory for these partitions."""

    @abstractmethod
    def erasures(self) -> int:
        """How many its store has taken in."""

    @abstractmethod
    def take_in(self, erased: Erased) -> None:
        """Tell its store of those that it has not: new ones, or those since the backup that it was restored from."""

    def follow_erasures(self, cluster: Cluster, erased: Erased | None = None) -> Erased:
        """The list to filter by from now on: `erased`, unless that is out of date. The cluster is the pipeline's."""
        known = self.erasures()
        if erased is None or known > len(erased):
            erased = read_list(cluster, known)
        if known < len(erased):
            self.take_in(erased)
        self.filtered_by = len(erased)
        return erased

    def decode(self, records: Sequence[Message], epoch: int, registry: Registry | None) -> Decoded:
        """A poll's records as a frame with `partition`, `offset` and its `columns`. The registry is its source's."""
        return decode_batch(records, epoch, registry)

    # The rest is for a projection that goes on working between batches.

    def claim(self, partitions: Sequence[int]) -> Sequence[int]:
        """Which of these it is ready to be given records of."""
        return partitions

    def room(self) -> int:
        """How many records it can take now."""
        return sys.maxsize

    def tick(self, read_until: Mapping[int, int]) -> None:  # noqa: B027
        """Called at each turn, with a time for each partition before which it has been given all that was sent."""

    def close(self) -> None:  # noqa: B027
        """Called once the loop has ended."""
