"""Driving the product from tests."""

import json
import os
import subprocess
import threading
from collections import Counter, defaultdict
from contextlib import closing
from unittest import mock

import polars as pl
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from clickstream.analytics import stats
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import client_properties
from clickstream.common.times import bucket_start
from clickstream.consumers.metrics.batch import COLUMNS
from clickstream.consumers.runtime.members import work_archive, work_metrics
from clickstream.consumers.runtime.positions import Move, Position
from clickstream.consumers.state import hours
from clickstream.consumers.store import Store, tables
from clickstream.consumers.store.counter_piles import add_counters
from clickstream.consumers.store.counters import TYPES, all_counters
from clickstream.consumers.store.generations import current_generation
from clickstream.consumers.store.inbox import waiting_notes
from clickstream.consumers.store.offsets import read_positions
from clickstream.producers.client.bulk import BulkSender
from clickstream.schemas.wire.batch import encode_batch, to_batch
from support import COMMAND, warm

_FRAME = dict.fromkeys(COLUMNS, pl.String) | dict.fromkeys(("timestamp", "revenue", "offset"), pl.Int64)
_FRAME["partition"] = pl.Int32


def apply(projection, events):
    """Give the events, each with a `partition`, to a projection as the next batch."""
    stored = projection.positions()
    moves = []
    for partition in {event["partition"] for event in events}:
        start = stored.get(partition)
        count = sum(event["partition"] == partition for event in events)
        moves.append(Move(partition, start, Position(0, "topic", (start.offset if start else 0) + count)))
    projection.apply(frame(events), moves)


def scattered_at_random(random):
    """Within it, a commit may count as scattered, so that some or all of its state goes to the days' slices."""
    return mock.patch.multiple(
        hours, _MOST_HOURS=random.choice((0.5, 2, 16)), _NEVER_THIN_ROWS=random.choice((2, 1000))
    )


def frame(events):
    return pl.DataFrame([{name: event.get(name) for name in _FRAME} for event in events], schema=_FRAME)


def stored_counters(settings):
    """In the form that the oracle gives."""
    with Store(settings) as store, store.snapshot() as connection:
        generation = current_generation(connection, settings.group("metrics"))
        return counters_of(connection, generation.id)


def counters_of(connection, generation):
    counters = defaultdict(Counter)
    for rows in all_counters(connection, generation):
        for row in rows.iter_rows(named=True):
            key = row["site"], row["grain"], row["bucket"], row["dimension"], row["value"]
            counters[key].update({name: row[name] for name in tables.MEASURES if row[name] and name != "session_ends"})
    counters = {key: {name: n for name, n in measures.items() if n} for key, measures in counters.items()}
    return {key: measures for key, measures in counters.items() if measures}


def as_changes(counters, zone):
    """From the form that the oracle gives."""
    names = ("site", "grain", "bucket", "dimension", "value")
    measures = {name: 0 for amounts in counters.values() for name in amounts}
    rows = [
        dict(zip(names, key, strict=True)) | {"day": bucket_start(key[2], "day", zone)} | measures | amounts
        for key, amounts in counters.items()
        if key[1] == "hour" or not key[3]
    ]
    return pl.DataFrame(rows, {name: TYPES[name] for name in rows[0]})


def alter_counter(settings, group, key, **amounts):
    with Store(settings) as store, store.transaction() as connection:
        generation = current_generation(connection, settings.group(group))
        add_counters(connection, generation.id, as_changes({key: amounts}, settings.zone))


def stored_offsets(settings):
    with Store(settings) as store, store.snapshot() as connection:
        generation = current_generation(connection, settings.group("metrics"))
        return {p: at.offset for p, at in read_positions(connection, generation.id).items()} if generation else {}


def _records(events):
    return to_batch([{"origin": "live"} | event | {"received_at": event["timestamp"]} for event in events])


def send(settings, events):
    """Send the oracle's events."""
    with BulkSender(settings, settings.topic.name) as sender:
        sender.send_events(_records(events))


def send_raw(settings, values, key=b"user-1", **options):
    """As somebody else's producer would."""
    producer = Producer(client_properties(settings) | {"partitioner": "murmur2_random", "compression.type": "zstd"})
    for value in values:
        producer.produce(settings.topic.name, value, key, **options)
    assert producer.flush(30) == 0


def read_topic(settings, name=None):
    """Every record, each partition in order."""
    cluster, name = Cluster(settings), name or settings.topic.name
    unfinished, records = set(cluster.topic(name).partitions), []
    properties = client_properties(settings) | {"group.id": "test", "enable.partition.eof": True}
    with closing(Consumer(properties | {"enable.auto.commit": False, "fetch.wait.max.ms": 10})) as consumer:
        consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in unfinished])
        while unfinished:
            for message in consumer.consume(10_000, 0.05):
                if message.error():
                    unfinished.discard(message.partition())
                else:
                    records.append(message)
    return records


def expire(settings, before=None):
    """Remove the records before these offsets, or all, as retention would."""
    cluster, name = Cluster(settings), settings.topic.name
    before = before or cluster.end_offsets(name, cluster.topic(name).partitions)
    for future in cluster.admin.delete_records([TopicPartition(name, p, end) for p, end in before.items()]).values():
        future.result()


def send_dated(settings, events):
    """Send the oracle's events as if each had been sent when it happened."""
    producer = Producer(client_properties(settings) | {"partitioner": "murmur2_random"})
    for event, value in zip(events, encode_batch(_records(events)), strict=True):
        producer.produce(settings.topic.name, value, event["user_id"], timestamp=event["timestamp"])
    assert producer.flush(30) == 0


def committed(settings):
    return sum(stored_offsets(settings).values())


def has_counted(settings, records):
    """Whether the workers have read so many, and applied all that they told each other."""
    if committed(settings) < records:
        return False
    with Store(settings) as store, store.snapshot() as connection:
        return not waiting_notes(connection, current_generation(connection, settings.group("metrics")).id)


def events_counted(settings):
    return stats(settings, check_lag=False)["totals"]["events"]


def drain(settings, **options):
    work_metrics(settings, threading.Event(), drain=True, **options)


def drain_archive(settings, **options):
    work_archive(settings, threading.Event(), drain=True, **options)


def environment(settings):
    """The variables that give a child process these settings."""
    values = settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    for section in ("store", "schema_registry", "outbox"):
        if secret := getattr(settings, section).url:
            values[section]["url"] = secret.get_secret_value()
    ours = {f"CLICKSTREAM_{k.upper()}": v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}
    return os.environ | ours


def cli(settings, *arguments, status=0, **options):
    """With `options` for `subprocess.run`, it runs in a new interpreter."""
    arguments, env = list(map(str, arguments)), environment(settings)
    if options:
        done = subprocess.run([*COMMAND, *arguments], env=env, capture_output=True, text=True, **options)
    else:
        done = warm.run(arguments, env)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(settings, *arguments, **options):
    return json.loads(cli(settings, *arguments, "--json", **options).stdout)
