"""Other people's topics, and what a bridge makes of them."""

import json
import threading

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from clickstream.admin import work_bridge
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import producer_properties
from clickstream.schemas import decode

from . import wait_for
from .pipeline import read_topic


def make_topic(settings, name, partitions=3, **config):
    cluster = Cluster(settings)
    cluster.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
    wait_for(lambda: name in cluster.metadata().topics)
    cluster.end_offsets(name, range(partitions))
    return name


def as_bytes(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def produce(settings, topic, values, key=lambda value: b"key", compression="lz4", **options):
    producer = Producer(producer_properties(settings) | {"partitioner": "consistent", "compression.type": compression})
    for value in values:
        producer.produce(topic, as_bytes(value), key(value), **options)
    assert producer.flush(30) == 0


def drain_bridge(settings, topic, **options):
    work_bridge(settings, threading.Event(), topic, drain=True, **options)


def bridged(settings):
    return [decode(record.value()) for record in read_topic(settings)]
