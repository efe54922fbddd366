"""Looking at records by their offsets, outside any group."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from ..errors import Unavailable
from ..settings import Settings
from .properties import consumer_properties, open_client

CHUNK_BYTES = 16 << 20
_PATIENCE_SECONDS = 10


class RecordReader:
    """It connects at the first read, and keeps that connection."""

    def __init__(self, settings: Settings, most: int | None = None) -> None:
        """With `most`, it fetches little more than that many records of each partition."""
        self._settings, self._most = settings, most
        self._consumer: Consumer | None = None

    def read(self, topic: str, spans: Mapping[int, range]) -> Iterator[Message]:
        """The records that Kafka still holds in each partition's span."""
        if not (left := {partition: self._most or len(span) for partition, span in spans.items() if span}):
            return
        if (consumer := self._consumer) is None:
            little = {"max.partition.fetch.bytes": 1 << 14, "queued.min.messages": 100} if self._most else {}
            consumer = self._consumer = open_reader(self._settings, "admin", little)
        consumer.incremental_assign([TopicPartition(topic, partition, spans[partition].start) for partition in left])
        heard, problem = time.monotonic(), "it sends nothing"
        try:
            while left:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise Unavailable(f"Kafka does not serve partition {min(left)} of {topic}: {problem}.")
                for message in consumer.consume(100, 0.05):
                    partition, error = message.partition() or 0, message.error()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        problem = error.str()
                    elif partition in left:
                        offset, end = message.offset() or 0, spans[partition].stop
                        if not error and offset < end:
                            yield message
                        left[partition] -= 1
                        if error or offset + 1 >= end or not left[partition]:
                            del left[partition]
                            consumer.incremental_unassign([TopicPartition(topic, partition)])
                        heard = time.monotonic()
        finally:
            if left:
                self.close()

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()


def open_reader(settings: Settings, name: str, properties: Mapping[str, object] = {}) -> Consumer:
    """A consumer that joins no group, and starts at the oldest record if it is given an offset that has expired."""
    usual = consumer_properties(settings, settings.group(name))
    return open_client(Consumer, {**usual, "auto.offset.reset": "earliest", **properties})


def read_records(
    settings: Settings, topic: str, spans: Mapping[int, range], most: int | None = None
) -> Generator[Message]:
    with closing(RecordReader(settings, most)) as reader:
        yield from reader.read(topic, spans)


def first_records(settings: Settings, topic: str, spans: Mapping[int, range]) -> dict[int, Message]:
    """For each partition whose span holds a record, the first."""
    return {message.partition() or 0: message for message in read_records(settings, topic, spans, most=1)}


def chunks(records: Iterable[Message]) -> Iterator[list[Message]]:
    """As many at a time as are worth decoding together, and fit in memory."""
    chunk, size = list[Message](), 0
    for record in records:
        chunk.append(record)
        if (size := size + len(record)) >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
