"""The ways in which an event can fail to be stored."""

from confluent_kafka import KafkaError

from ...common.errors import ClickstreamError
from ...common.kafka.properties import denial

GIVEN_UP = "The client gave up before Kafka answered. The event may still be stored."
_NO_TOPIC = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC}
_PURGED = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}


class DeliveryError(ClickstreamError):
    """Kafka did not acknowledge an event. Sending the same event again is safe: it counts once."""


class DeliveryTimeout(DeliveryError, TimeoutError):
    """A deadline passed before Kafka answered. The event may still be stored."""


class QueueFull(DeliveryError):
    """Too many events are waiting for Kafka. This one was not sent."""


class BadEvent(DeliveryError, TypeError, ValueError):
    """What was given to send is no `ClickEvent`, or one that was changed after its checks."""


def cannot_connect(error: Exception) -> DeliveryError:
    """No client could be made, as when the settings name no Kafka."""
    return DeliveryError(
        str(error) if isinstance(error, ClickstreamError) else f"Kafka's client did not start: {error}."
    )


def refusal(error: KafkaError, topic: str | None) -> DeliveryError:
    if error.code() in _NO_TOPIC:
        return DeliveryError(
            f"Kafka has no topic {topic!r}. `clickstream topics apply` creates it, if the settings name it "
            "under [topic] or [[topics]]."
        )
    if error.code() in _PURGED:
        return DeliveryTimeout(GIVEN_UP)
    return DeliveryError(denial(error, f"Write on topic {topic!r}") or f"Kafka refused the event: {error.str()}.")
