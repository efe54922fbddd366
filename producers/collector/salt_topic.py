"""The topic in which collectors agree on each day's salt: the first that was written for that day.

Kafka deletes a salt by itself, whether or not a collector runs. Retention goes by a record's timestamp, so each is
dated one retention before it is to expire. Neighbouring days have different partitions, and so share no segment.
"""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import ClusterMetadata

from ...common.errors import ClickstreamError, Unavailable
from ...common.kafka.cluster import Cluster, UnknownTopic
from ...common.kafka.properties import error_of, open_client, producer_properties
from ...common.kafka.reading import read_records
from ...common.kafka.topics import TopicSpec, await_leaders, create, spec_of, topic_config, wait_until
from ...common.salt_files import SALT_BYTES
from ...common.settings import DeclaredTopic, Settings
from ...common.times import HOUR, MILLISECOND

_VERSION = b"\x01"
_RETENTION = timedelta(days=3)  # Longer than any salt lives, so that no timestamp is in the future.
_EXPIRY = {
    "retention.ms": str(_RETENTION // MILLISECOND),
    "cleanup.policy": "delete",
    "message.timestamp.type": "CreateTime",
}
_PARTITIONS = 3
_PATIENCE_SECONDS = 5


class Salt(NamedTuple):
    value: bytes
    expires: int


def salt_topic_name(settings: Settings) -> str:
    return f"{settings.topic.name}.salts"


def salt_topic_spec(settings: Settings, metadata: ClusterMetadata) -> TopicSpec:
    topic = DeclaredTopic(
        name=salt_topic_name(settings),
        partitions=_PARTITIONS,
        replication_factor=settings.topic.replication_factor,
        min_insync_replicas=settings.topic.min_insync_replicas,
        retention=_RETENTION,
        # A broker that was down for days must not add a new salt to the segment of an expired one.
        config={"message.timestamp.type": "CreateTime", "segment.ms": 12 * HOUR},
    )
    spec = spec_of(settings, metadata, topic)
    return spec._replace(fallbacks=spec.fallbacks | {"message.timestamp.type": (), "segment.ms": ()})


def agree(settings: Settings, ours: Mapping[date, Salt]) -> dict[date, bytes]:
    """Every collector's salt for each of these days. Ours is offered only where there is none yet."""
    cluster, name = Cluster(settings, timeout=2), salt_topic_name(settings)
    partitions = _open(cluster, name)
    first = _first_salts(cluster, name, partitions)
    if missing := {day: salt for day, salt in ours.items() if str(day).encode() not in first}:
        _check_expiry(cluster, name, partitions)
        _offer(cluster, name, missing)
        first = _first_salts(cluster, name, partitions)
    try:
        return {day: first[str(day).encode()] for day in ours}
    except KeyError:
        raise Unavailable(f"{name} no longer has the salt that it was just sent. Check this machine's clock.") from None


def _open(cluster: Cluster, name: str) -> range:
    try:
        return cluster.topic(name).partitions
    except UnknownTopic:
        if not cluster.settings.topic.manage:
            raise UnknownTopic(f"Kafka has no topic {name!r}. `clickstream topics plan` describes it.") from None
    cluster = Cluster(cluster.settings, timeout=_PATIENCE_SECONDS)
    create(cluster, salt_topic_spec(cluster.settings, cluster.metadata()))
    wait_until(lambda: bool(cluster.topic(name)))
    await_leaders(cluster, name)
    return cluster.topic(name).partitions


def _first_salts(cluster: Cluster, name: str, partitions: range) -> dict[bytes | None, bytes]:
    first: dict[bytes | None, bytes] = {}
    for record in read_records(cluster.settings, name, cluster.held(name, partitions)):
        if (value := record.value() or b"")[:1] == _VERSION and len(value) == 1 + SALT_BYTES:
            first.setdefault(record.key(), value[1:])
    return first


def _check_expiry(cluster: Cluster, name: str, partitions: range) -> None:
    """No salt goes to a topic that would keep it for too long."""
    config = topic_config(cluster, name)
    wrong = [f"{key}={wanted}" for key, wanted in _EXPIRY.items() if config.get(key, wanted) != wanted]
    if wrong := wrong + [f"{_PARTITIONS} partitions"] * (len(partitions) < _PARTITIONS):
        raise ClickstreamError(
            f"{name} would not delete a salt on time: it needs {', '.join(wrong)}. See `clickstream topics plan`."
        )


def _offer(cluster: Cluster, name: str, salts: Mapping[date, Salt]) -> None:
    """One that arrives after the deadline does no harm: it is the first, or it is ignored."""
    producer = open_client(Producer, producer_properties(cluster.settings) | {"compression.type": "none"})
    errors: list[KafkaError | None] = []
    try:
        for day, salt in salts.items():
            producer.produce(
                name,
                _VERSION + salt.value,
                str(day).encode(),
                partition=day.toordinal() % _PARTITIONS,
                timestamp=salt.expires - _RETENTION // MILLISECOND,
                on_delivery=lambda error, _: errors.append(error),
            )
        producer.flush(_PATIENCE_SECONDS)
    except KafkaException as error:
        errors.append(error_of(error))
    if error := next((each for each in errors if each is not None), None):
        raise cluster.explain(error, f"Write on topic {name!r}")
    if len(errors) < len(salts):
        raise Unavailable(f"Kafka has not acknowledged a write to {name}.")
