"""Questions to a Kafka cluster, each with a deadline and an error that names the cause."""

import socket
import ssl
import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata, OffsetSpec

from ..errors import ClickstreamError, Unavailable, suggest
from ..settings import Settings
from .properties import client_properties, denial, error_of, open_client

T = TypeVar("T")

_NO_ANSWER = {KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN}
_UNSEEN = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED}
# What a cluster can answer while a broker dies or returns, or a leader, coordinator or controller moves.
_PASSING = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._DESTROY,  # Another thread has replaced the client.
    KafkaError._DESTROY_BROKER,  # The client has dropped a broker that left the metadata.
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._WAIT_COORD,
    KafkaError._NOENT,  # No partition has a leader yet.
}
# The client's words for a failed connection, what they mean, and what to check. The first match counts.
_FAULTS = (
    ("invalid credentials", "refused the user name or password", "sasl.username and sasl.password"),
    ("Invalid username or password", "refused the user name or password", "sasl.username and sasl.password"),
    ("Unsupported SASL mechanism", "does not offer this SASL mechanism", "sasl.mechanism"),
    ("not valid in current SASL state", "does not expect SASL", "security.protocol"),
    ("SASL authentication error", "refused to sign this client in", "the sasl properties or oauth_cb"),
    ("certificate verify failed", "has a certificate that is not trusted for this address", "ssl.ca.location"),
    ("SSL_HANDSHAKE", "did not complete a TLS handshake", "security.protocol and the ssl properties"),
)


class UnknownTopic(ClickstreamError):
    pass


class Refused(ClickstreamError):
    """Kafka understood the request, this user may make it, and the answer is no."""

    def __init__(self, error: KafkaError) -> None:
        super().__init__(f"Kafka refused the request: {error.str()}")
        self.code = error.code()


class Topic(NamedTuple):
    name: str
    id: str
    partitions: range


class Cluster:
    def __init__(self, settings: Settings, timeout: float = 5) -> None:
        self.settings = settings
        self.timeout = timeout
        properties = client_properties(settings)
        self.address: str = properties["bootstrap.servers"]
        causes: dict[int, str] = {}
        self._causes = causes
        # The callback must not hold `self`: a client that only the collector can free blocks it.
        properties["error_cb"] = lambda error: causes.update({error.code(): error.str()})
        self._properties = properties
        self.admin = open_client(AdminClient, properties)

    def metadata(self) -> ClusterMetadata:
        try:
            return self.admin.list_topics(timeout=self.timeout)
        except KafkaException as error:
            raise self.explain(error_of(error)) from None

    def topic(self, name: str) -> Topic:
        self.admin.poll(0)  # Or a long-lived client's errors and log lines would pile up.
        try:
            found = self._describe(name)
        except KafkaException as error:
            if error_of(error).code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                needs = f"Describe on topic {name!r}, which Read and Write each include"
                raise self.explain(error_of(error), needs) from None
            way_out = suggest(name, (other for other in self.metadata().topics if other[:2] != "__"))
            # A bridge reads with settings that name its topic, which is not ours to make.
            is_bridged = not self.settings.topic.manage and any(each.topic == name for each in self.settings.bridges)
            if name in (self.settings.topic.name, self.settings.dead_letter_topic) and not is_bridged:
                way_out += " `clickstream topics apply` creates it. If it was lost, run `clickstream recover`."
            raise UnknownTopic(f"Kafka at {self.address} has no topic {name!r}.{way_out}") from None
        return Topic(name, str(found.topic_id), range(len(found.partitions)))

    def why_unseen(self, name: str) -> int | None:
        """Kafka's code, if the topic does not exist or this user may not see it."""
        try:
            self._describe(name)
        except KafkaException as error:
            if (code := error_of(error).code()) not in _UNSEEN:
                raise self.explain(error_of(error)) from None
            return code
        return None

    def first_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.earliest())

    def end_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.latest())

    def offsets_at(self, topic: str, partitions: Collection[int], instant: int) -> dict[int, int]:
        """The first offset sent at or after `instant`, or the end where no record is that late."""
        ends = self.end_offsets(topic, partitions)  # Asked first, so that it lies before any record that arrives now.
        found = self._offsets(topic, partitions, OffsetSpec.for_timestamp(max(instant, 0)), lowest=-1)
        return {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}

    def held(self, topic: str, partitions: Collection[int]) -> dict[int, range]:
        """The offsets that Kafka holds in each partition."""
        firsts, ends = self.first_offsets(topic, partitions), self.end_offsets(topic, partitions)
        return {partition: range(firsts[partition], ends[partition]) for partition in partitions}

    def leader_epochs(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """Each rises whenever its partition gets a leader, and records carry the one that they were written in."""
        return {p: end.leader_epoch or 0 for p, end in self._ask(topic, partitions, OffsetSpec.latest()).items()}

    def _describe(self, name: str) -> Any:
        return self._answer(self.admin.describe_topics(TopicCollection([name]), request_timeout=self.timeout)[name])

    def _offsets(self, topic: str, partitions: Iterable[int], spec: Any, lowest: int = 0) -> dict[int, int]:
        return {p: answer.offset for p, answer in self._ask(topic, partitions, spec, lowest).items()}

    def _ask(self, topic: str, partitions: Iterable[int], spec: Any, lowest: int = 0) -> dict[int, Any]:
        wanted = {TopicPartition(topic, partition): spec for partition in partitions}
        deadline = time.monotonic() + self.timeout
        while wanted:
            futures = self.admin.list_offsets(
                wanted, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=self.timeout
            )
            try:
                found = {key.partition: self.result(future) for key, future in futures.items()}
                # While brokers are down, the client can report success with an offset of -1001, which means none.
                if min(answer.offset for answer in found.values()) < lowest:
                    raise self.explain(KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
                return found
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
                self.metadata()  # Or the client would keep its outdated answer for minutes.
                with suppress(UnknownTopic, Unavailable):
                    self.topic(topic)  # A topic that this user may not see only seems to have no leaders.
        return {}

    def result(self, future: "Future[T]", needs: str | None = None) -> T:
        try:
            return self._answer(future)
        except KafkaException as error:
            raise self.explain(error_of(error), needs) from None

    def _answer(self, future: "Future[T]") -> T:
        try:
            return future.result(self.timeout + 5)  # In case the client misses its own deadline.
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def explain(self, error: KafkaError, needs: str | None = None) -> ClickstreamError:
        """`needs` is the ACL to name if the request was denied."""
        if denied := denial(error, needs):
            return ClickstreamError(denied)
        if error.code() in _PASSING:
            return Unavailable(f"Kafka at {self.address} is not ready: {error.str()}. Try again shortly.")
        if error.code() not in _NO_ANSWER:
            return Refused(error)
        unreachable = Unavailable(self._why_unreachable())
        # A client that was once told of no brokers, as by an only broker that is fenced, may never connect again.
        self.admin = open_client(AdminClient, self._properties)
        return unreachable

    def _why_unreachable(self) -> str:
        # Every way of failing to connect raises alike. The cause reaches `error_cb`, on a poll.
        self.admin.poll(0)
        causes = self._causes.copy()
        self._causes.clear()
        if not self.settings.kafka.bootstrap_servers:
            way_out = "Start it with `clickstream kafka start` or `clickstream up`."
            return f"Kafka is unreachable at {self.address}.\n{way_out}"
        codes = (KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError._RESOLVE, KafkaError._TRANSPORT)
        cause = next((causes[code] for code in codes if code in causes), "")
        for words, meaning, properties in _FAULTS:
            if words in cause:
                return f"Kafka at {self.address} {meaning}: {cause}.\nCheck {properties} in kafka.client."
        # A broker that is spoken to in the wrong protocol hangs up, and the client reports no cause for that.
        protocol = str(self.settings.kafka.client.get("security.protocol", "plaintext")).upper()
        hung_up = KafkaError._ALL_BROKERS_DOWN in causes and (not cause or "Disconnected" in cause)
        if hung_up and protocol != "SASL_SSL" and _speaks_tls(self.address.split(",")[0]):
            expected, right = ("SASL", "SASL_SSL") if protocol == "SSL" else ("TLS", "SSL or SASL_SSL")
            return (
                f"Kafka at {self.address} seems to expect {expected}, and this client speaks {protocol}.\n"
                f"Set security.protocol to {right} in kafka.client."
            )
        return (
            f"Kafka is unreachable at {self.address}{f': {cause}' if cause else ''}.\n"
            "Check kafka.bootstrap_servers, and security.protocol in kafka.client."
        )


def _speaks_tls(address: str) -> bool:
    """Only a handshake is tried. Nothing is sent over it, so the certificate does not matter."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with suppress(OSError, ValueError):
        url = urlsplit(f"//{address.strip().rpartition('://')[2]}")
        with socket.create_connection((url.hostname, url.port or 9092), timeout=2) as connection:
            context.wrap_socket(connection, server_hostname=url.hostname).close()
            return True
    return False
