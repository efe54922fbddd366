"""A group that reads another topic than the pipeline's: each record there is a user's name, and becomes an event."""

import threading

import numpy as np
import polars as pl
from confluent_kafka.admin import NewTopic

from clickstream.common.health import Health
from clickstream.common.kafka.cluster import Cluster
from clickstream.consumers.runtime.forwarding import Forwarder
from clickstream.consumers.runtime.members import end_offsets, has_drained, run_member
from clickstream.consumers.runtime.sources import Source
from clickstream.consumers.store import Store
from clickstream.schemas import ClickEvent, UnreadableRecord, encode
from clickstream.schemas.wire.batch import Decoded

from . import wait_for


class Names(Forwarder):
    columns = ("name",)

    def decode(self, records, epoch, registry):
        rows = [(each.partition(), each.offset(), each.value().decode()) for each in records if each.value()]
        empty = {n: UnreadableRecord("bad_json", "it is empty") for n, each in enumerate(records) if not each.value()}
        frame = pl.DataFrame(rows, {"partition": pl.Int32, "offset": pl.Int64, "name": pl.String}, orient="row")
        return Decoded(frame, empty, [], np.array([each.partition() for each in records]))

    def forward(self, events, epoch, sender):
        for partition, offset, name in events.rows():
            sender.send(name.encode(), encode(ClickEvent(user_id=name, event_id=f"{epoch}-{partition}-{offset}")), [])


def make_topic(settings, source):
    """Afresh, with two partitions. Returns the settings that read it."""
    cluster = Cluster(its := source.settings(settings))
    if source.topic in cluster.metadata().topics:
        cluster.admin.delete_topics([source.topic])[source.topic].result()
        wait_for(lambda: source.topic not in cluster.metadata().topics)
    cluster.admin.create_topics([NewTopic(source.topic, 2, 1)])[source.topic].result()
    wait_for(lambda: source.topic in cluster.metadata().topics)
    return its


def names_source(settings):
    return Source.named(settings, f"{settings.topic.name}.names")


def drain_names(settings, source):
    with Store(settings) as store:
        names, goal = (
            Names(settings, store, "names", "bridge", source, settings.topic.name),
            end_offsets(settings, source),
        )
        run_member(settings, names, threading.Event(), Health(), lambda at: has_drained(store, names, at, goal))
