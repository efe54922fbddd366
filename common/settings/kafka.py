"""The cluster, its topics and its registry."""

import re
from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import (
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from .sources import flatten
from .values import Duration, KafkaName, Section

_UNDERSCORED = re.compile(r"\w+_cb|log_level|enabled_events|ssl_(key|certificate|ca)")
# librdkafka properties that a guarantee rests on, and what would break.
_FIXED_PROPERTIES = {
    "acks": "acknowledged events could be lost",
    "request.required.acks": "acknowledged events could be lost",
    "delivery.report.only.error": "receipts would never complete",
    "enable.idempotence": "retries could reorder or repeat events",
    "message.timeout.ms": "a timed-out batch is written twice",
    "delivery.timeout.ms": "a timed-out batch is written twice",
    "retries": "a batch that runs out of retries leaves a gap",
    "message.send.max.retries": "a batch that runs out of retries leaves a gap",
    "partitioner": "one user's events would land in several partitions",
    "transactional.id": "sends outside a transaction would fail",
    "enable.auto.commit": "offsets belong in the store",
    "auto.offset.reset": "records lost to retention would be skipped in silence",
    "enable.partition.eof": "workers would not see where a partition ends",
    "isolation.level": "aborted events would be counted",
    "partition.assignment.strategy": "workers rebalance cooperatively",
    "group.id": "groups are named by group_prefix",
    "bootstrap.servers": "it is set by kafka.bootstrap_servers",
    "metadata.broker.list": "it is set by kafka.bootstrap_servers",
}


class KafkaSettings(Section):
    bootstrap_servers: str | None = None
    """Brokers as host:port, separated by commas. By default, the local cluster in data_dir."""
    compression: Literal["zstd", "gzip", "lz4", "snappy", "none"] = "zstd"
    """How producers compress."""
    client: dict[str, Any] = Field(default={}, repr=False)
    """Further librdkafka properties, such as those for TLS and SASL."""

    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _join(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("client")
    @classmethod
    def _keep_guarantees(cls, client: dict[str, Any]) -> dict[str, Any]:
        # A variable's name cannot hold dots, and few of librdkafka's properties have underscores.
        flat = {key if _UNDERSCORED.fullmatch(key) else key.replace("_", "."): v for key, v in flatten(client)}
        for key in flat:
            if reason := _FIXED_PROPERTIES.get(key.removeprefix("topic.")):
                raise ValueError(f"{key} cannot be set: {reason}")
        return flat


class DeclaredTopic(Section):
    name: KafkaName
    partitions: int = Field(default=12, ge=1, le=10_000)
    """The most workers that one group can use."""
    replication_factor: int = Field(default=3, ge=1)
    """Copies of each partition. Lowered for a local cluster of one broker."""
    min_insync_replicas: int = Field(default=2, ge=1)
    """Copies that must hold an event before it is acknowledged."""
    retention: Duration = timedelta(days=7)
    """How long Kafka keeps an event, from the time of sending."""
    config: dict[str, Any] = Field(default={})
    """Further topic properties, such as "segment.bytes"."""

    @field_validator("config")
    @classmethod
    def _as_kafka_writes_it(cls, config: dict[str, Any]) -> dict[str, str]:
        flat = {key.replace("_", "."): str(v).lower() if isinstance(v, bool) else str(v) for key, v in flatten(config)}
        for key, setting in (("retention.ms", "retention"), ("min.insync.replicas", "min_insync_replicas")):
            if key in flat:
                raise ValueError(f"{key} is set by {setting}")
        for key, value in flat.items():
            if key.endswith((".bytes", ".ms")) and not re.fullmatch(r"-?[0-9]+", value):
                raise ValueError(f"{key} must be a whole number, not {value!r}")
        return flat

    @model_validator(mode="after")
    def _writable(self) -> Self:
        if self.min_insync_replicas > self.replication_factor:
            raise ValueError("min_insync_replicas is more than replication_factor, so no write could succeed")
        return self


class TopicSettings(DeclaredTopic):
    name: KafkaName = "website-clicks"  # pyright: ignore[reportGeneralTypeIssues]
    """The topic that holds the events."""
    dead_letters: KafkaName | None = None
    """The topic for records that cannot be read. By default, <name>.dlq."""
    manage: bool = True
    """false where the cluster's owners create the topics."""
    epoch: int = Field(default=0, ge=0)
    """Raise by one after the topic has been deleted and made again."""

    @model_validator(mode="after")
    def _keeps_every_event(self) -> Self:
        if self.config.get("cleanup.policy", "delete") != "delete":
            raise ValueError("cleanup.policy cannot be set: compaction would keep only each user's last event")
        return self


class SchemaRegistrySettings(Section):
    url: SecretStr | None = None
    """A Confluent-compatible registry, as https://USER:PASSWORD@HOST. Events are then written in its framing."""
