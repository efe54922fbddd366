"""Making a topic and setting its properties, as far as the cluster allows.

A managed cluster caps some properties and refuses others. So each property has a list of values that would do, and
Kafka is asked, without changing anything, which of them it takes.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from confluent_kafka import KafkaError
from confluent_kafka.admin import (
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from ..errors import Unavailable
from ..settings import DeclaredTopic, Settings
from ..times import MILLISECOND
from .cluster import Cluster, Refused, UnknownTopic
from .properties import local_ports

log = logging.getLogger(__name__)

BY_KEY = "by-key"


class TopicSpec(NamedTuple):
    name: str
    partitions: int
    replication_factor: int
    config: dict[str, str]
    fallbacks: dict[str, Sequence[str]]
    """The properties that it can do without, each with any lesser values to try first."""


def spec_of(settings: Settings, metadata: ClusterMetadata, topic: DeclaredTopic) -> TopicSpec:
    """What the settings name in so many words is not given up, but for min.insync.replicas."""
    hosts = [broker.host for broker in metadata.brokers.values()]
    is_alone = hosts in (["127.0.0.1"], ["localhost"]) and len(local_ports(settings.data_dir)) < 2
    copies, in_sync = (1, 1) if is_alone else (topic.replication_factor, topic.min_insync_replicas)
    retention = str(topic.retention // MILLISECOND)
    ours = {"cleanup.policy": "delete", "min.insync.replicas": str(in_sync), "retention.ms": retention}
    named = {*topic.config, *(["retention.ms"] if "retention" in topic.model_fields_set else [])}
    fallbacks: dict[str, Sequence[str]] = {key: () for key in ours if key not in named}
    return TopicSpec(topic.name, topic.partitions, copies, ours | topic.config, fallbacks)


def is_keyed_topic(settings: Settings, name: str) -> bool:
    """Whether it is that of one of this pipeline's handlers with a key."""
    group, _, suffix = name.rpartition(".")
    return suffix == BY_KEY and settings.owns(group)


def like_the_pipelines(settings: Settings, name: str, partitions: int) -> DeclaredTopic:
    """How a handler's topic is set up. Its records name no registry's schema, so a broker must not ask for one."""
    config = {key: value for key, value in settings.topic.config.items() if "schema" not in key}
    return settings.topic.model_copy(update={"name": name, "partitions": partitions, "config": config})


def create_topic(cluster: Cluster, topic: DeclaredTopic) -> None:
    """Make it unless it exists, and return once every partition takes writes."""
    if topic.name not in (metadata := cluster.metadata()).topics:
        create(cluster, spec_of(cluster.settings, metadata, topic))
        wait_until(lambda: bool(cluster.topic(topic.name)))
    await_leaders(cluster, topic.name)


def create(cluster: Cluster, spec: TopicSpec, rehearsal: bool = False) -> None:
    """With the properties that the cluster takes, of which as few as possible are lesser or left out."""

    def ask(config: Mapping[str, str | None], rehearsal: bool) -> None:
        given = {key: value for key, value in config.items() if value is not None}
        new = NewTopic(spec.name, spec.partitions, spec.replication_factor, config=given)
        _send(cluster, cluster.admin.create_topics, new, rehearsal, f"Create on topic {spec.name!r}")

    choices = [[(key, value) for value in (spec.config[key], *lesser, None)] for key, lesser in spec.fallbacks.items()]
    concessions = [{key: value for key, value in chosen if value != spec.config[key]} for chosen in product(*choices)]
    concessions.sort(key=len)
    for conceded in concessions:
        try:
            ask(spec.config | conceded, rehearsal=True)
        except Refused:
            if conceded is concessions[-1]:
                raise
            continue
        if not rehearsal:
            ask(spec.config | conceded, rehearsal=False)
            for key, value in conceded.items():
                warn_of_refusal(spec, key, value)
        return


def warn_of_refusal(spec: TopicSpec, key: str, value: str | None) -> None:
    log.warning(
        "Kafka refuses %s=%s, so %s has %s.", key, spec.config[key], spec.name, value or "the cluster's own value"
    )


def set_property(cluster: Cluster, topic: str, key: str, value: str, rehearsal: bool = False) -> None:
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    _send(cluster, cluster.admin.incremental_alter_configs, resource, rehearsal, f"AlterConfigs on topic {topic!r}")


def add_partitions(cluster: Cluster, spec: TopicSpec, rehearsal: bool = False) -> None:
    wider = NewPartitions(spec.name, spec.partitions)
    _send(cluster, cluster.admin.create_partitions, wider, rehearsal, f"Alter on topic {spec.name!r}")


def topic_config(cluster: Cluster, name: str) -> dict[str, str]:
    """The properties that the cluster shows."""
    (future,) = cluster.admin.describe_configs(
        [ConfigResource(ResourceType.TOPIC, name)], request_timeout=cluster.timeout
    ).values()
    entries = cluster.result(future, f"DescribeConfigs on topic {name!r}")
    return {key: entry.value for key, entry in entries.items() if entry.value is not None}


def await_leaders(cluster: Cluster, name: str) -> None:
    """A partition shows a leader before that leader is ready. It is ready once it can tell its offsets."""
    cluster.end_offsets(name, cluster.topic(name).partitions)


def wait_until(is_shown: Callable[[], bool]) -> bool:
    """Brokers learn of a change a moment after the controller has made it."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        with suppress(Unavailable, UnknownTopic):
            if is_shown():
                return True
        time.sleep(0.1)
    return False


def _send(
    cluster: Cluster, call: Callable[..., Mapping[Any, Future[Any]]], request: Any, rehearsal: bool, needs: str
) -> None:
    (future,) = call([request], validate_only=rehearsal, request_timeout=cluster.timeout).values()
    try:
        cluster.result(future, needs)
    except Refused as refusal:
        if refusal.code != KafkaError.TOPIC_ALREADY_EXISTS:
            raise
