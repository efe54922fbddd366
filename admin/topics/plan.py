"""How the cluster's topics differ from the settings, and what each change would break."""

import logging
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Literal, NamedTuple

from confluent_kafka.admin import ClusterMetadata

from ...common.errors import ClickstreamError, Unavailable, suggest
from ...common.kafka.cluster import Cluster, Refused
from ...common.kafka.topics import (
    TopicSpec,
    is_keyed_topic,
    like_the_pipelines,
    set_property,
    spec_of,
    topic_config,
    warn_of_refusal,
)
from ...common.settings import DeclaredTopic, Settings
from ...common.times import MILLISECOND, format_duration, now_ms
from ...producers.collector.salt_topic import salt_topic_name, salt_topic_spec
from ...schemas.wire.envelope import RETENTION

log = logging.getLogger(__name__)

_SIZE = "max.message.bytes"


class Change(NamedTuple):
    topic: str
    action: Literal["create", "change", "delete"]
    setting: str
    """`partitions`, `replication_factor`, a topic property, or empty for the whole topic."""
    current: str | None
    wanted: str | None
    breaks: str | None = None
    """If there is anything here, the change needs confirming."""
    refused: str | None = None
    """Why it cannot be made, and the way out."""


def wanted_topics(settings: Settings, metadata: ClusterMetadata) -> dict[str, TopicSpec]:
    # A dead letter is larger than its record: it has more headers, and may be compressed less.
    size = max(16 << 20, 2 * int(settings.topic.config.get(_SIZE, 0)))
    dead_letters = DeclaredTopic(
        name=settings.dead_letter_topic,
        partitions=1,
        replication_factor=settings.topic.replication_factor,
        min_insync_replicas=settings.topic.min_insync_replicas,
        retention=RETENTION,
        config={_SIZE: size},
    )
    # Handlers make their own. Each keeps its partitions, by which its keys' state and timers go.
    of_handlers = [
        like_the_pipelines(settings, name, len(found.partitions))
        for name, found in sorted(metadata.topics.items())
        if is_keyed_topic(settings, name)
    ]
    declared = (settings.topic, dead_letters, *of_handlers, *settings.topics)
    specs = {each.name: spec_of(settings, metadata, each) for each in declared}
    lesser_sizes = [str(lesser << 20) for lesser in (16, 8, 4, 2) if lesser << 20 < size]
    specs[dead_letters.name].fallbacks.update({_SIZE: lesser_sizes, "retention.ms": ()})
    if settings.collector.has_cookieless:
        specs[salt_topic_name(settings)] = salt_topic_spec(settings, metadata)
    return specs


def plan_topics(settings: Settings, warn: bool = True) -> list[Change]:
    """Topics and properties that the settings do not name are left alone. What the cluster decides is a warning."""
    cluster = Cluster(settings)
    metadata, changes = cluster.metadata(), []
    for spec in wanted_topics(settings, metadata).values():
        if spec.name in metadata.topics:
            replicas = [len(found.replicas) for found in metadata.topics[spec.name].partitions.values()]
            changes += _differences(cluster, spec, len(replicas), min(replicas, default=0), warn)
            continue
        refused = None
        if spec.replication_factor > len(metadata.brokers):
            refused = (
                f"It needs {spec.replication_factor} replicas, and Kafka has {len(metadata.brokers)} broker(s) up. "
                "Start more, or lower replication_factor and min_insync_replicas."
            )
        kept = format_retention(spec.config["retention.ms"])
        wanted = f"{spec.partitions} partition(s), {spec.replication_factor} replica(s), {kept}"
        changes.append(Change(spec.name, "create", "", None, wanted, refused=refused))
    if not settings.topic.manage:
        return [change._replace(refused="topic.manage is false. Ask the cluster's owners.") for change in changes]
    return changes


def format_retention(milliseconds: str) -> str:
    length = int(milliseconds)
    return format_duration(length * MILLISECOND) if 0 <= length < 10**13 else "for ever"


def _differences(cluster: Cluster, spec: TopicSpec, partitions: int, copies: int, warn: bool) -> Iterator[Change]:
    def change(setting: str, current: object, wanted: object, **outcome: str | None) -> Change:
        return Change(spec.name, "change", setting, None if current is None else str(current), str(wanted), **outcome)

    if spec.partitions > partitions:
        breaks = "Many keys move to another partition for good, so their order is lost across the change."
        if spec.name == cluster.settings.topic.name:
            breaks += " Those users' open sessions split, they count twice today, and earlier events' copies count too."
        yield change("partitions", partitions, spec.partitions, breaks=breaks)
    elif spec.partitions < partitions:
        refused = f"Kafka cannot remove partitions. Set partitions to {partitions}."
        yield change("partitions", partitions, spec.partitions, refused=refused)
    if spec.replication_factor != copies:
        refused = f"Kafka's Python client cannot move replicas. Reassign them, or set replication_factor to {copies}."
        yield change("replication_factor", copies, spec.replication_factor, refused=refused)
    config = topic_config(cluster, spec.name)
    for key, wanted in spec.config.items():
        if _is_same(current := config.get(key), wanted):
            continue
        if current is None:
            if key not in spec.fallbacks and _refuses(cluster, spec.name, key, wanted):
                yield change(key, None, wanted, refused=f"Kafka has no such topic property.{suggest(key, config)}")
            elif warn:
                log.warning("Kafka does not show %s of %s, so that is set only when the topic is made.", key, spec.name)
        elif key == "min.insync.replicas" and int(wanted) > copies:
            yield change(key, current, wanted, refused=f"The topic has only {copies} replica(s).")
        elif best := _best_allowed(cluster, spec, key, current):
            yield change(key, current, best, breaks=_harm(cluster, spec.name, partitions, key, current, best))
        elif warn:
            warn_of_refusal(spec, key, current)


def _best_allowed(cluster: Cluster, spec: TopicSpec, key: str, current: str) -> str | None:
    """None where the topic can do with what it has, and the cluster allows no better."""
    if key not in spec.fallbacks or key == "cleanup.policy":  # Compaction would keep only each key's last record.
        return spec.config[key]
    lesser = [size for size in spec.fallbacks[key] if int(size) > int(current)]
    for value in (spec.config[key], *lesser):
        if not _refuses(cluster, spec.name, key, value, if_denied=current in spec.fallbacks[key]):
            return value
    return None


def _refuses(cluster: Cluster, topic: str, key: str, value: str, if_denied: bool = False) -> bool:
    """Only a user who may change the property can ask."""
    try:
        set_property(cluster, topic, key, value, rehearsal=True)
    except Refused:
        return True
    except Unavailable:
        raise
    except ClickstreamError:
        return if_denied
    return False


def _is_same(current: str | None, wanted: str) -> bool:
    """Kafka gives 0.50 back as 0.5."""
    try:
        return Decimal(current or "") == Decimal(wanted)
    except InvalidOperation:
        return current == wanted


def _harm(cluster: Cluster, topic: str, partitions: int, key: str, current: str, wanted: str) -> str | None:
    if key == "cleanup.policy":
        return "Kafka may then delete records that it now keeps."
    is_number = wanted.isdecimal() and current.removeprefix("-").isdecimal()
    if not is_number or 0 <= int(current) <= int(wanted):
        return None
    if key == "retention.ms":
        firsts = cluster.first_offsets(topic, range(partitions))
        kept = cluster.offsets_at(topic, range(partitions), now_ms() - int(wanted))
        return (
            f"{sum(kept.values()) - sum(firsts.values()):,} record(s) are older than {format_retention(wanted)}. "
            "Kafka will delete them, read or not, and no replay can reach them."
        )
    return {
        "retention.bytes": "Kafka will delete the oldest records beyond that size, read or not.",
        "min.insync.replicas": "An acknowledged record may then be on fewer brokers.",
    }.get(key)
