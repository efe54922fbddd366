"""Reading events as they arrive, outside any group."""

import logging
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from itertools import takewhile

from confluent_kafka import KafkaError, Message, TopicPartition

from ..common.errors import Unavailable
from ..common.kafka.cluster import Cluster
from ..common.kafka.reading import open_reader, read_records
from ..common.settings import Settings
from ..consumers.erasure.topic import Watched
from ..schemas import ClickEvent, UnreadableRecord
from ..schemas.redaction import redactor_of
from ..schemas.redaction.records import redact_event
from ..schemas.registry.client import open_registry
from ..schemas.wire.records import decode_message

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1


def tail(
    settings: Settings,
    stop: threading.Event,
    *,
    from_beginning: bool = False,
    user: str | None = None,
    correlation_id: str | None = None,
    drain: bool = False,
) -> Iterator[tuple[Message, ClickEvent]]:
    """With `drain`, it gives what Kafka holds now, and ends."""
    cluster, registry, redactor = Cluster(settings), open_registry(settings), redactor_of(settings.redact)
    topic = cluster.topic(settings.topic.name)
    held = cluster.held(topic.name, topic.partitions)
    starts = {partition: span.start if from_beginning else span.stop for partition, span in held.items()}
    erased, looked_at = (watched := Watched(settings)).now(cluster), time.monotonic()
    with closing(read_records(settings, topic.name, held) if drain else _follow(settings, starts, stop)) as messages:
        for message in takewhile(lambda _: not stop.is_set(), messages):
            if time.monotonic() - looked_at > _LOOK_SECONDS:
                with suppress(Unavailable):
                    erased = watched.now(cluster)
                looked_at = time.monotonic()
            try:
                event = decode_message(message, settings.topic.epoch, registry)
            except UnreadableRecord as unreadable:
                if not erased.covers_message(message):
                    why = redactor.text(str(unreadable))
                    log.warning("Partition %s, offset %s: %s", message.partition(), message.offset(), why)
                continue
            is_theirs = user in (None, event.user_id, event.anonymous_id)
            if (
                is_theirs
                and correlation_id in (None, event.correlation_id or event.event_id)
                and not erased.covers_event(event)
            ):
                yield message, redact_event(redactor, event)


def _follow(settings: Settings, starts: Mapping[int, int], stop: threading.Event) -> Generator[Message]:
    with closing(open_reader(settings, "tail")) as consumer:
        consumer.assign([TopicPartition(settings.topic.name, *start) for start in starts.items()])
        while not stop.is_set():
            for message in consumer.consume(500, 0.1):
                if not (error := message.error()):
                    yield message
                elif error.code() != KafkaError._PARTITION_EOF:
                    log.warning("Kafka: %s", error.str())
