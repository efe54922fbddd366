"""What topics hold, and how well they are replicated."""

from typing import Any

from confluent_kafka.admin import ClusterMetadata

from ...common.kafka.cluster import Cluster
from ...common.kafka.topics import topic_config
from ...common.settings import Settings
from .plan import format_retention


def list_topics(settings: Settings) -> list[dict[str, Any]]:
    cluster = Cluster(settings)
    metadata = cluster.metadata()
    reports = (_report(cluster, metadata, name) for name in sorted(metadata.topics) if not name.startswith("__"))
    return [report | {"partitions": len(report["partitions"])} for report in reports]


def describe_topic(settings: Settings, name: str | None = None) -> dict[str, Any]:
    cluster = Cluster(settings)
    topic = cluster.topic(name or settings.topic.name)
    return _report(cluster, cluster.metadata(), topic.name) | {"id": topic.id}


def _report(cluster: Cluster, metadata: ClusterMetadata, name: str) -> dict[str, Any]:
    found, config = dict(sorted(metadata.topics[name].partitions.items())), topic_config(cluster, name)
    held = cluster.held(name, [number for number, partition in found.items() if partition.leader >= 0])
    partitions = [
        {
            "partition": number,
            "leader": partition.leader if number in held else None,
            "replicas": partition.replicas,
            "in_sync": partition.isrs,
            "first_offset": held[number].start if number in held else None,
            "end_offset": held[number].stop if number in held else None,
            "records": len(held[number]) if number in held else None,
        }
        for number, partition in found.items()
    ]
    sizes = list(map(len, held.values()))
    least, retention = (config.get(key) for key in ("min.insync.replicas", "retention.ms"))  # A cluster may hide them.
    return {
        "name": name,
        "partitions": partitions,
        "replication_factor": min((len(partition.replicas) for partition in found.values()), default=0),
        "min_insync_replicas": least and int(least),
        "under_replicated": sum(len(partition.isrs) < len(partition.replicas) for partition in found.values()),
        "leaderless": len(found) - len(held),
        "retention": retention and format_retention(retention),
        "retention_ms": retention and int(retention),
        "records": sum(sizes),
        # The largest partition over the mean: 1 is even.
        "skew": round(max(sizes) * len(sizes) / sum(sizes), 2) if any(sizes) else 1.0,
    }
