"""The properties of every Kafka client, in one place."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from ..errors import ClickstreamError, Unavailable
from ..settings import Settings
from .oauth import token_source

Client = TypeVar("Client")

# librdkafka logs every failed connection. What matters of that reaches `error_cb` too.
_CLIENT_LOG = logging.getLogger("clickstream.librdkafka")
_CLIENT_LOG.setLevel(logging.CRITICAL)

# Kafka says only which kind of resource it denied.
_ACLS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "an ACL on the topic, such as Create, DescribeConfigs or AlterConfigs",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "an ACL on the group: Describe to look at it, or Read to move it",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "an ACL on the cluster",
}


def local_cluster_file(data_dir: Path) -> Path:
    return data_dir / "kafka" / "cluster.json"


def local_ports(data_dir: Path) -> list[int]:
    """Of the local cluster's brokers, if there is one."""
    file = local_cluster_file(data_dir)
    return [broker["port"] for broker in json.loads(file.read_text())["brokers"]] if file.exists() else []


def bootstrap_servers(settings: Settings) -> str:
    if settings.kafka.bootstrap_servers:
        return settings.kafka.bootstrap_servers
    if not (ports := local_ports(settings.data_dir)):
        raise ClickstreamError(
            f"Kafka is not set up: there is no local cluster in {settings.data_dir}.\n"
            "Run `clickstream up` or `clickstream kafka start`, or set kafka.bootstrap_servers."
        )
    return ",".join(f"127.0.0.1:{port}" for port in ports)


def client_properties(settings: Settings) -> dict[str, Any]:
    given = settings.kafka.client
    return {
        "bootstrap.servers": bootstrap_servers(settings),
        "client.id": "clickstream",
        # With no logger, it writes to standard error at once. A logger hears nothing until the client is polled.
        **({} if given.keys() & {"log_level", "debug"} else {"logger": _CLIENT_LOG}),
        "reconnect.backoff.max.ms": 1000,
        "socket.keepalive.enable": True,
        **given,
        **({"oauth_cb": token_source(given["oauth_cb"])} if "oauth_cb" in given else {}),
    }


def producer_properties(settings: Settings) -> dict[str, Any]:
    return {
        "enable.idempotence": True,
        "acks": "all",
        "partitioner": "murmur2_random",
        # After a timeout the client resends what was already acknowledged, so deadlines are the caller's.
        "message.timeout.ms": 0,
        # With more in flight, a new partition's first batch can be lost and still reported as stored.
        "max.in.flight.requests.per.connection": 1,
        "compression.type": settings.kafka.compression,
        "topic.metadata.propagation.max.ms": 5000,
        **client_properties(settings),
    }


def consumer_properties(settings: Settings, group: str) -> dict[str, Any]:
    properties = {
        "group.id": group,
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        # Transaction markers take offsets, so only this event tells that the end has been reached.
        "enable.partition.eof": True,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 100,
        # The client unpacks a whole fetch before it looks at its queue's size, and events can shrink 4,000 to 1.
        "fetch.max.bytes": 128 << 10,
        "queued.max.messages.kbytes": 32 << 10,
        "topic.metadata.refresh.interval.ms": 10_000,
    }
    # Under KIP-848 the broker decides these, and the client refuses them.
    if settings.kafka.client.get("group.protocol") != "consumer":
        properties |= {
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 1000,
        }
    properties |= client_properties(settings)
    # A producer's limit, which the client refuses to have above the fetch's. A larger batch is fetched all the same.
    return properties | {"message.max.bytes": 1000}


def open_client(kind: Callable[[dict[str, Any]], Client], properties: dict[str, Any]) -> Client:
    try:
        return kind(properties)
    except KafkaException as error:
        if error_of(error).code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise Unavailable(f"kafka.client.oauth_cb gave no token: {error_of(error).str()}.") from None
        raise ClickstreamError(f"Kafka's client refuses kafka.client: {error_of(error).str()}.") from None


def error_of(exception: KafkaException) -> KafkaError:
    error = exception.args[0]
    # Kafka gives a producer its id if it may write to any topic. Its refusal blames the cluster's ACLs instead.
    if "idempotence PID" in error.str() and "Cluster authorization failed" in error.str():
        return KafkaError(error.code(), "this user needs Write on the topic", error.fatal())
    return error


def denial(error: KafkaError, needs: str | None = None) -> str | None:
    """The message for an error that a missing ACL causes. `needs` names that ACL, as in "Read on group 'g'"."""
    if error.code() not in _ACLS:
        return None
    return f"Kafka denied the request: this user needs {needs or _ACLS[error.code()]}."
