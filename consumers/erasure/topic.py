"""The list's own topic, which every reader of events can reach and no restore of a store takes back.

It is compacted. An erasure's hashes come first, in parts, and then its record, which is sent again as it proceeds.
"""

import json
import threading
from collections import defaultdict
from contextlib import suppress

from confluent_kafka import KafkaError

from ...common.errors import RECOVER, ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.reading import read_records
from ...common.kafka.topics import create_topic, topic_config, wait_until
from ...common.settings import DeclaredTopic, Settings
from ...producers.client.bulk import BulkSender
from .entries import Erasure
from .filter import Erased

_PART_BYTES = 256 << 10


def list_topic(settings: Settings) -> str:
    return f"{settings.topic.name}.erasures"


def read_erasures(cluster: Cluster) -> list[Erasure]:
    """None where the topic does not exist or may not be seen, as before the first erasure."""
    if cluster.why_unseen(name := list_topic(cluster.settings)):
        return []
    held = cluster.held(name, cluster.topic(name).partitions)
    records, parts = dict[str, bytes](), defaultdict[str, dict[str, bytes]](dict)
    for message in read_records(cluster.settings, name, held):
        at, _, part = (message.key() or b"").decode(errors="replace").partition(".")
        (parts[at] if part else records)[part or at] = message.value() or b""
    erasures = []
    for at, record in records.items():
        hashes = b"".join(part for _, part in sorted(parts[at].items()))
        erasures.append(Erasure.read(record[:-1] + b',"hashes":' + hashes + b"}"))
    return sorted(erasures, key=lambda erasure: erasure.at)


def read_list(cluster: Cluster, at_least: int = 0) -> Erased:
    """`at_least` is how many erasures a store or the archive knows of."""
    settings, erasures = cluster.settings, read_erasures(cluster)
    if len(erasures) < at_least:
        if not wait_until(lambda: len(read_erasures(cluster)) >= at_least):
            if cluster.why_unseen(list_topic(settings)) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise ClickstreamError(
                    f"Kafka denied the request: this user needs Read on topic {list_topic(settings)!r}.\n"
                    "People have been erased, and that topic has the list which keeps their events out."
                )
            raise ClickstreamError(f"Kafka has lost the list of erasures in {list_topic(settings)}.\n{RECOVER}")
        erasures = read_erasures(cluster)
    return Erased(settings, erasures)


def make_list_topic(cluster: Cluster) -> None:
    settings, name = cluster.settings, list_topic(cluster.settings)
    if cluster.why_unseen(name) and not settings.topic.manage:
        raise ClickstreamError(
            f"The list of erasures needs the topic {name}, and topic.manage is false.\n"
            "Ask the cluster's owners to create it with one partition and cleanup.policy=compact, to give Read on it "
            f"to all who read {settings.topic.name}, and Read and Write to this user."
        )
    if settings.topic.manage:
        copies = settings.topic.model_dump(include={"replication_factor", "min_insync_replicas"})
        create_topic(cluster, DeclaredTopic(name=name, partitions=1, config={"cleanup.policy": "compact"}, **copies))
    config = {}
    with suppress(ClickstreamError):  # This user may not be allowed to look.
        config = topic_config(cluster, name)
    if "delete" in config.get("cleanup.policy", "") and config.get("retention.ms") != "-1":
        raise ClickstreamError(f"Retention would delete the list of erasures.\nGive {name} cleanup.policy=compact.")


def publish(settings: Settings, erasure: Erasure, *, with_hashes: bool = False) -> None:
    with BulkSender(settings, list_topic(settings), verbatim=True) as sender:
        hashes = json.dumps(erasure.hashes, separators=(",", ":")).encode() if with_hashes else b""
        for number, start in enumerate(range(0, len(hashes), _PART_BYTES)):
            sender.send(f"{erasure.at}.{number:06}".encode(), hashes[start : start + _PART_BYTES], [], 0)
        sender.flush()
        sender.send(str(erasure.at).encode(), erasure.model_dump_json(exclude={"hashes"}).encode(), [], 0)


class Watched:
    """The list for a reader that commits nothing. It is read again only when its topic has changed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._seen: object = None
        self._erased = Erased(settings)

    def now(self, cluster: Cluster) -> Erased:
        name = list_topic(self._settings)
        with self._lock:
            unseen = cluster.why_unseen(name)
            if (seen := unseen or (cluster.topic(name).id, cluster.end_offsets(name, [0]))) != self._seen:
                is_denied = unseen == KafkaError.TOPIC_AUTHORIZATION_FAILED
                self._erased, self._seen = read_list(cluster, self._stored() if is_denied else 0), seen
            return self._erased

    def _stored(self) -> int:
        """Kafka does not say whether a topic that may not be seen exists, so the store is asked."""
        from ..store import Store
        from .store import count_erasures

        with (
            suppress(ClickstreamError, OSError),
            Store(self._settings, migrate=False) as store,
            store.snapshot() as connection,
        ):
            return count_erasures(self._settings, connection)
        return 0
