"""A topic is gone, or was made again. Its groups go on at the start of the new one, in one new epoch."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster, Topic, UnknownTopic
from ...common.settings import Settings
from ...consumers.app.keyed import make_keyed_topic
from ...consumers.archive.projection import archive_projection
from ...consumers.runtime.positions import Move, Position, check_topic
from ...consumers.runtime.sources import Source
from ...consumers.store import Store
from ...consumers.store.offsets import make_moves, read_positions
from ...consumers.store.renaming import begin_renaming, shift_epochs
from ..topics.changes import create_topics
from .damage import Damage
from .job import Job, Reader
from .losses import losses


def find(job: Job, source: Source) -> Iterator[Damage]:
    settings, its = job.settings, source.settings(job.settings)
    if not (readers := job.readers(source)):
        return
    if not (topic := _topic(its)).id:
        found = f"Kafka at {Cluster(its).address} has no topic {topic.name}, which has been read before."
        if not source.is_ours(settings):
            plan = f"Have its owners make it again, or run `clickstream groups delete {readers[0].name}`."
            yield Damage("kafka", found, plan, partial(_refuse, f"{topic.name} is not ours to make. {plan}"))
            return
        make = partial(make_keyed_topic, settings, topic.name) if source.topic else partial(create_topics, settings)
        yield Damage("kafka", found, "If that is the right cluster, make the topic again, empty.", make)
        topic = _topic(its)
    epoch = _epoch(its, readers, topic)
    if not (astray := [reader for reader in readers if (reader.epoch, reader.topic_id) != (epoch, topic.id)]):
        return
    names, mend = ", ".join(reader.name for reader in astray), partial(_mend, settings, astray, topic, epoch)
    if not (earlier := [reader for reader in astray if reader.topic_id != topic.id]):
        found = f"{names} began to read {topic.name} as another epoch than {epoch}."
        yield Damage("store", found, f"Call what was read epoch {epoch}. No number changes.", mend)
        return
    last = max(earlier, key=lambda reader: reader.epoch).topic_id
    together = [reader for reader in earlier if reader.topic_id == last]
    more, lost = losses(source, together, [reader.offsets for reader in together])
    yield Damage(
        "kafka",
        f"{topic.name} is not the topic that was read so far.",
        f"Keep all that is stored, and have {names} go on from the new topic's start, as epoch {epoch}.{more}",
        mend,
        lost,
    )


def _refuse(why: str) -> None:
    raise ClickstreamError(why)


def _topic(settings: Settings) -> Topic:
    """One that is missing has no id."""
    try:
        return Cluster(settings).topic(settings.topic.name)
    except UnknownTopic:
        return Topic(settings.topic.name, "", range(0))


def _epoch(settings: Settings, readers: Sequence[Reader], topic: Topic) -> int:
    """The archive's word stands, since each of its rows has its epoch."""
    for reader in readers:
        if reader.kind == "archive" and reader.topic_id == topic.id:
            return check_topic([Position(reader.epoch, topic.id, 0)], topic, settings.topic.epoch)
    return max(settings.topic.epoch, *(reader.epoch + (reader.topic_id != topic.id) for reader in readers))


def _mend(settings: Settings, readers: Sequence[Reader], topic: Topic, epoch: int) -> None:
    start = Position(epoch, topic.id, 0)
    for reader in readers:
        if reader.kind == "archive":
            archive = archive_projection(settings)
            stored = archive.positions()
            archive.apply(pl.DataFrame(), [Move(p, stored.get(p), start) for p in topic.partitions])
            continue
        with Store(settings) as store, store.transaction(long=True) as connection:
            generation = begin_renaming(connection, reader.name)
            if reader.topic_id == topic.id and reader.epoch < epoch:
                shift_epochs(connection, generation, epoch - reader.epoch, since=reader.epoch)
                continue
            if reader.topic_id == topic.id:  # Its earlier epochs make room.
                shift_epochs(connection, generation, epoch - reader.epoch)
                continue
            if reader.epoch >= epoch:  # A new archive has taken that number.
                shift_epochs(connection, generation, epoch - 1 - reader.epoch)
            stored = read_positions(connection, generation)
            make_moves(connection, generation, [Move(p, stored.get(p), start) for p in topic.partitions])
